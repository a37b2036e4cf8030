"""Matching the keys that a model wrote with the fields of a Pydantic class.

Pydantic ignores a key that it does not know and fills in the default, so `{"Allergens": ["nut"]}`
would say that there are no allergens.
"""

import dataclasses
from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any

from pydantic import AliasChoices, AliasPath, BaseModel, RootModel

from agentpatterns._base.values import fields_of

# What models wrap an object in, besides the name of its class.
_WRAPPERS = ("properties", "arguments", "result", "response", "output", "answer", "data", "json")


def as_meant(schema: type[BaseModel], value: Any) -> Any:
    """`value` out of its wrapper, with its keys spelled as the class spells them."""
    if not isinstance(value, dict):
        return value
    keys = [_keys_of(schema, name)[0] for name in schema.model_fields]
    spellings = {_folded(key): key for key in keys}
    if len(value) == 1:
        [(key, inner)] = value.items()
        wrappers = {_folded(schema.__name__), *_WRAPPERS} - spellings.keys()
        if _folded(key) in wrappers and isinstance(inner, dict | list):
            value = inner
    if not isinstance(value, dict) or len(spellings) < len(keys):
        return value
    respelled = {spellings.get(_folded(key), key): item for key, item in value.items()}
    return respelled if len(respelled) == len(value) else value


def unread_keys(parsed: object, given: object, path: str = "") -> Iterator[str]:
    """A problem for each key in `given` that a default in `parsed` may have taken the place of."""
    if isinstance(parsed, RootModel):
        yield from unread_keys(parsed.root, given, path)
    elif isinstance(parsed, BaseModel) and isinstance(given, dict):
        yield from _unread_fields(parsed, parsed.model_fields_set, given, path)
    elif dataclasses.is_dataclass(parsed) and isinstance(given, dict):
        yield from _unread_fields(parsed, _fields_set(parsed, given), given, path)
    elif isinstance(parsed, list | tuple) and isinstance(given, list) and len(parsed) == len(given):
        for index, pair in enumerate(zip(parsed, given, strict=True)):
            yield from unread_keys(*pair, f"{path}{index}.")
    elif isinstance(parsed, dict) and isinstance(given, dict):
        for key, item in parsed.items():
            yield from unread_keys(item, given.get(key), f"{path}{key}.")


def _fields_set(parsed: Any, given: dict[str, Any]) -> set[str]:
    """A dataclass does not note which of its fields were given."""
    return {
        field.name
        for field in dataclasses.fields(parsed)
        if given.keys() & _keys_of(type(parsed), field.name)
        or getattr(parsed, field.name)
        != (field.default_factory() if callable(field.default_factory) else field.default)
    }


def _unread_fields(
    parsed: object, fields_set: set[str], given: dict[str, Any], path: str
) -> Iterator[str]:
    keys = {name: _keys_of(type(parsed), name) for name in fields_of(parsed) or ()}
    unknown, defaults = dict(given), []
    for name, accepted in keys.items():
        if name not in fields_set:
            defaults.append(accepted[0])
        elif key := next((key for key in (*accepted, name) if key in given), None):
            unknown.pop(key, None)
            yield from unread_keys(getattr(parsed, name), given[key], f"{path}{key}.")
    for key, value in unknown.items() if defaults else ():
        # A remark beside the fields is harmless, unless it is all that there is.
        if not fields_set or _stands_for(key, value, defaults):
            fields = ", ".join(accepted[0] for accepted in keys.values())
            yield f"{path}{key}: There is no such field. The fields are: {fields}."


def _stands_for(key: str, value: object, fields: list[str]) -> bool:
    """Whether a key is a slip for one of `fields`, or wraps one."""
    folded = [_folded(field) for field in fields]
    if isinstance(value, dict) and any(_folded(inner) in folded for inner in value):
        return True
    return bool(get_close_matches(_folded(key), folded, cutoff=0.75))


def _keys_of(schema: type, name: str) -> list[str]:
    """The keys that a field is read from. The first is the one in the JSON Schema."""
    field = getattr(schema, "__pydantic_fields__", {}).get(name)
    alias = (field and field.validation_alias) or name
    choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
    return [str(choice.path[0]) if isinstance(choice, AliasPath) else choice for choice in choices]


def _folded(key: str) -> str:
    return "".join(filter(str.isalnum, key.casefold()))
