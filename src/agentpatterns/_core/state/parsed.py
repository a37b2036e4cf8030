"""Saving an object that was parsed from a reply, so that it is the same object after a pause.

A checkpointer rebuilds a Pydantic object as `cls(**obj.model_dump())`. That resets each field that
has an alias, runs validators a second time, and fails for a `RootModel` or a local class. So these
objects are saved as plain data, and put together again without validation.
"""

from typing import Any, Self, get_args
from weakref import WeakValueDictionary

from langgraph.channels import LastValue
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from pydantic import BaseModel

from agentpatterns._base.stored import PARSED_MARK

_PARSED = "structured_response"
# Only a class that a factory was given is rebuilt, so stored data never causes an import.
_CLASSES: WeakValueDictionary[str, type[BaseModel]] = WeakValueDictionary()


class PlainValue(LastValue[Any]):
    """The channel of a key that has no reducer, and so may be given a parsed object."""

    def checkpoint(self) -> Any:
        return to_stored(super().checkpoint())

    def from_checkpoint(self, checkpoint: Any) -> Self:
        return super().from_checkpoint(from_stored(checkpoint))


def register(hint: Any) -> None:
    """Have objects of the Pydantic classes in `hint`, at any depth, saved as plain data."""
    inner = get_args(hint)
    if isinstance(hint, type) and issubclass(hint, BaseModel) and not _is_registered(hint):
        if hint.__private_attributes__:  # only its validators can set those again
            return
        _CLASSES[_name_of(hint)] = hint
        inner = tuple(field.annotation for field in hint.model_fields.values())
    for part in inner:
        register(part)


def to_stored(value: Any) -> Any:
    """`value` as plain data if it is a parsed object, or a graph's state that has one."""
    if type(value) is dict and (parsed := value.get(_PARSED)) is not None:
        return {**value, _PARSED: to_stored(parsed)}
    if not _is_registered(type(value)):
        return value
    data = _as_data(value)
    try:
        JsonPlusSerializer().dumps_typed(data)
    except TypeError:  # a field of a type that only the class's own serializer can write
        return value
    return data


def from_stored(value: Any) -> Any:
    if type(value) is not dict:
        return value
    if _PARSED in value:
        return {**value, _PARSED: from_stored(value[_PARSED])}
    return _rebuilt(value) if PARSED_MARK in value else value


def _as_data(value: Any) -> Any:
    if _is_registered(type(value)):
        fields = _as_data({**vars(value), **(value.model_extra or {})})
        given = sorted(value.model_fields_set)
        return {PARSED_MARK: _name_of(type(value)), "fields": fields, "given": given}
    if type(value) is tuple:  # which would come back as a list
        return {PARSED_MARK: "tuple", "fields": _as_data(list(value))}
    if type(value) is dict:
        return {key: _as_data(item) for key, item in value.items()}
    return [_as_data(item) for item in value] if type(value) is list else value


def _rebuilt(data: Any) -> Any:
    if not isinstance(data, dict):
        return [_rebuilt(item) for item in data] if type(data) is list else data
    if PARSED_MARK not in data:
        return {key: _rebuilt(item) for key, item in data.items()}
    fields = _rebuilt(data["fields"])
    if data[PARSED_MARK] == "tuple":
        return tuple(fields)
    schema = _CLASSES.get(data[PARSED_MARK])  # LangGraph too gives a dict if the class is gone
    return schema.model_construct(_fields_set=set(data["given"]), **fields) if schema else fields


def _is_registered(cls: type) -> bool:
    return BaseModel in cls.__mro__ and _CLASSES.get(_name_of(cls)) is cls


def _name_of(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"
