"""Which gate a request belongs to, so that a decision runs no other after a deploy or a resume."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from types import CodeType
from typing import Any

from langgraph.constants import START
from langgraph.pregel import Pregel

from agentpatterns._core.steps.spec import spec_of
from agentpatterns._core.turns.attempts import digest
from agentpatterns._langgraph.tools import tools_of

_NO_NAME = "action"
_MAX_DEPTH = 8


@dataclass(frozen=True)
class GateIdentity:
    """A gate's name and, if it was not given one, the marks that its action is known by.

    The first mark is of the action's code. A function with a name of its own has a second, of
    that name, so its body can be corrected while requests wait.
    """

    name: str
    code: list[str]

    @staticmethod
    def of(action: Any, given_name: str | None) -> "GateIdentity":
        if given_name:
            return GateIdentity(given_name, [])
        name = getattr(action, "name", None) or getattr(action, "__name__", None)
        if not (isinstance(name, str) and name.isidentifier()):
            return GateIdentity(_NO_NAME, [digest(_traits(action))])
        if isinstance(action, Pregel):
            spec = spec_of(action)
            is_named = name != (spec.kind if spec else "LangGraph")
            return GateIdentity(name, [] if is_named else [digest(_traits(action))])
        by_name = digest(getattr(action, "__qualname__", name), _traits(_bound_in(action)))
        return GateIdentity(name, [digest(_traits(action)), by_name])

    def made(self, request: Mapping[str, Any]) -> bool:
        """Where either side has no marks, the name decides."""
        code = request.get("code")
        is_other_code = code and self.code and not set(code) & set(self.code)
        return request["name"] == self.name and not is_other_code


def _traits(value: Any, depth: int = 0) -> object:
    """What is the same in every process that runs this code, wherever it stands in its file."""
    if value is None or isinstance(value, str | bytes | int | float):
        return value
    if depth > _MAX_DEPTH:
        return None
    inner = partial(_traits, depth=depth + 1)
    if isinstance(value, tuple):
        return list(map(inner, value))
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, value.co_freevars, inner(value.co_consts)]
    if isinstance(value, partial):
        return inner((value.func, *value.args, *sorted(value.keywords.items())))
    if code := getattr(value, "__code__", None):
        return inner((code, _bound_in(value)))
    if spec := spec_of(value):
        return [spec.kind, {node: inner(child.step) for node, child in spec.children.items()}]
    if isinstance(value, Pregel):
        nodes = {name: inner(node.bound) for name, node in value.nodes.items() if name != START}
        return [nodes, [tool.name for tool in tools_of(value)]]
    wrapped = getattr(value, "func", None) or getattr(value, "afunc", None)  # a node, a Runnable
    return inner(wrapped) if inspect.isroutine(wrapped) else type(value).__qualname__


def _bound_in(function: Any) -> tuple[object, ...]:
    """Its defaults and what it closes over, but for objects and flags, which change."""
    values = [*(getattr(function, "__defaults__", None) or ())]
    values += (getattr(function, "__kwdefaults__", None) or {}).values()
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # a variable that is assigned later
            if not isinstance(cell.cell_contents, bool):
                values.append(cell.cell_contents)
    return tuple(value for value in values if _is_constant(value))


def _is_constant(value: object) -> bool:
    return isinstance(value, str | bytes | int | float | partial) or inspect.isroutine(value)
