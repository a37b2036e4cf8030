"""Checks of a factory's arguments. Each error names the argument and what it should be."""

import math
from collections.abc import Collection
from typing import Any

from pydantic import BaseModel


def require_instance(argument: str, value: object, kind: Any, expected: str) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{argument} must be {expected}, not {_shown(value)}.")


def require_count(argument: str, value: object, *, least: int = 1, optional: bool = False) -> None:
    if value is None and optional:
        return
    expected = f"a whole number, {least} or more{', or None' if optional else ''}"
    if isinstance(value, bool) or not isinstance(value, int):
        raise TypeError(f"{argument} must be {expected}, not {_shown(value)}.")
    if value < least:
        raise ValueError(f"{argument} must be {expected}, not {value}.")


def require_number(argument: str, value: object, *, above: float = -math.inf) -> None:
    """Check an optional finite number, such as a score or a time."""
    if value is None:
        return
    expected = "a finite number" + (f" above {above:g}" if math.isfinite(above) else "")
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{argument} must be {expected}, or None, not {_shown(value)}.")
    if not above < value < math.inf:
        raise ValueError(f"{argument} must be {expected}, or None, not {value}.")


def require_choice(argument: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        expected = " or ".join(map(repr, choices))
        raise ValueError(f"{argument} must be {expected}, not {_shown(value)}.")


def require_function(argument: str, value: object, shape: str, *, optional: bool = True) -> None:
    """`shape` says what the function takes and gives, such as `state -> bool`."""
    if not callable(value) and not (optional and value is None):
        raise TypeError(f"{argument} must be a function ({shape}), not {_shown(value)}.")


def require_pydantic(argument: str, value: object) -> None:
    if value is not None and not (isinstance(value, type) and issubclass(value, BaseModel)):
        raise TypeError(f"{argument} must be a Pydantic class or None, not {_shown(value)}.")


def require_state_key(argument: str, key: str, *, reserved: Collection[str] = ()) -> None:
    require_instance(argument, key, str, "the name of a state key")
    if key in ("", "outcome", "outcomes", *reserved) or key.startswith("__"):
        raise ValueError(
            f"{argument}={key!r} cannot name a state key: it is reserved. Choose another."
        )


def _shown(value: object) -> str:
    is_short = isinstance(value, str | int | float | type | None) and len(repr(value)) < 60
    return repr(value) if is_short else f"a {type(value).__name__}"
