"""Comparing, copying and reading the values that users keep in a state."""

import dataclasses
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pydantic import BaseModel
from typing_extensions import TypedDict  # Pydantic refuses the one in Python 3.11


def same(left: Any, right: Any) -> bool:
    if left is right:
        return True
    try:
        return type(left) is type(right) and bool(left == right)
    except (TypeError, ValueError, RuntimeError):  # arrays and tensors have no single truth value
        return False


def same_objects(left: Sequence[object], right: Sequence[object]) -> bool:
    """Whether both hold the very same members, which costs far less than to read them."""
    return len(left) == len(right) and all(map(operator.is_, left, right))


def own_copy(value: Any) -> Any:
    """A container that can be changed without changing the state; any other value as it is."""
    return value.copy() if type(value) in (list, dict, set) else value


def is_lazy(value: object) -> bool:
    """Whether it makes its members on demand, as a generator does, so that no saver can keep it."""
    holds_them = hasattr(value, "__getitem__") or isinstance(value, set | frozenset | BaseModel)
    return isinstance(value, range) or (isinstance(value, Iterable) and not holds_them)


def fields_of(state: object) -> dict[str, Any] | None:
    """A state's values by key, whichever kind of schema it has; None if it is no state."""
    if isinstance(state, Mapping):
        return dict(state)
    if isinstance(state, BaseModel):
        return {key: getattr(state, key) for key in type(state).model_fields}
    if dataclasses.is_dataclass(state):
        return {field.name: getattr(state, field.name) for field in dataclasses.fields(state)}
    return None


def typed_dict(name: str, hints: Mapping[str, Any]) -> Any:
    return TypedDict(name, dict(hints), total=False)  # type: ignore[operator]
