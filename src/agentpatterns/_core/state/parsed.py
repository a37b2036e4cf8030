"""Saving an object that was parsed from a reply, so that it is the same object after a pause.

A checkpointer rebuilds a Pydantic object as `cls(**obj.model_dump())`. That resets each field that
has an alias, runs validators a second time, and fails for a `RootModel` or a local class. So these
objects are saved as plain data, and put together again without validation. Where LangGraph's
own channels would save one and change it, it is refused.
"""

from collections.abc import Iterable, Sequence
from typing import Any, Self, get_args
from weakref import WeakValueDictionary

from langgraph.channels import LastValue
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from pydantic import BaseModel

from agentpatterns._base.errors import MisuseError
from agentpatterns._base.stored import PARSED_MARK
from agentpatterns._base.values import same
from agentpatterns._core.state.reducers import Write
from agentpatterns._langgraph.levels import innermost_level
from agentpatterns._langgraph.runs import save_writes_as
from agentpatterns._langgraph.tasks import channels_of_caller

_PARSED = "structured_response"
# Only a class that a factory was given is rebuilt, so stored data never causes an import.
_CLASSES: WeakValueDictionary[str, type[BaseModel]] = WeakValueDictionary()


class PlainValue(LastValue[Any]):
    """The channel of a key that has no reducer, and so may be given a parsed object."""

    def checkpoint(self) -> Any:
        return to_stored(super().checkpoint())

    def from_checkpoint(self, checkpoint: Any) -> Self:
        return super().from_checkpoint(from_stored(checkpoint))

    def update(self, values: Sequence[Any]) -> bool:
        return bool(values) and super().update([from_stored(value) for value in values])


def keep_intact(writes: Iterable[Write], config: Any) -> None:
    """Before a task's writes are saved: see that a resume finds the parsed objects unchanged."""
    for key, value in writes:
        if not (_is_registered(type(value)) and innermost_level(config).is_checkpointed):
            continue
        channel = channels_of_caller(config).get(key)
        if isinstance(channel, PlainValue):
            save_writes_as(_as_saved, config)
        elif channel and (changed := _changed_by_saving(value)):
            raise MisuseError(
                f"The checkpointer would change {changed[0]!r} in the {type(value).__name__} under "
                f"{key!r}, because it builds the object again from its fields' names. If the field "
                "has an alias, give its class model_config = ConfigDict(validate_by_name=True). If "
                "it has a validator, make that leave a valid value as it is."
            )


def _as_saved(channel: object, write: Any) -> Any:
    return to_stored(write) if isinstance(channel, PlainValue) else write


def _changed_by_saving(parsed: BaseModel) -> list[str]:
    try:
        after = type(parsed)(**parsed.model_dump()).model_dump(round_trip=True)
    except Exception:  # the checkpointer then keeps the data as it is
        return []
    before = parsed.model_dump(round_trip=True)
    return [name for name in before if not same(before[name], after.get(name))]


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
