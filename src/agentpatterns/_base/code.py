"""Reading what a function refers to, without calling it."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType
from typing import Any


def closure_of(function: Any) -> dict[str, Any]:
    """The variables that it closes over. Anything that is no function has none."""
    variables = {}
    for number, cell in enumerate(getattr(function, "__closure__", None) or ()):
        with suppress(ValueError):  # a variable that is assigned later
            variables[function.__code__.co_freevars[number]] = cell.cell_contents
    return variables


def names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in filter(inspect.iscode, code.co_consts):
        yield from names_in(inner)
