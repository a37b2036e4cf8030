"""Which gate a request belongs to, so that a decision runs no other after a deploy or a resume."""

import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum
from functools import partial
from types import CodeType
from typing import Any

from langgraph.constants import START
from langgraph.pregel import Pregel

from agentpatterns._base.code import closure_of
from agentpatterns._core.steps.spec import spec_of
from agentpatterns._core.turns.attempts import digest
from agentpatterns._langgraph.tools import tools_of

_NO_NAME = "action"
_MAX_DEPTH = 12
_CONSTANTS = (str, bytes, int, float, tuple, frozenset, Enum, type, partial)


@dataclass(frozen=True)
class GateIdentity:
    """A gate's name and, if it was not given one, the marks that its action is known by.

    The first mark is of the action's code. A function with a name of its own has a second, of
    that name, so its body can be corrected while requests wait. Bytecode changes with Python, so
    a last mark, which counts only under another version, is of the code's names and constants.
    """

    name: str
    code: list[str]

    @staticmethod
    def of(action: Any, given_name: str | None) -> "GateIdentity":
        if given_name:
            return GateIdentity(given_name, [])
        name = getattr(action, "name", None) or getattr(action, "__name__", None)
        if not (isinstance(name, str) and name.isidentifier()):
            return GateIdentity(_NO_NAME, _marks(action))
        if isinstance(action, Pregel):
            spec = spec_of(action)
            is_named = name != (spec.kind if spec else "LangGraph")
            return GateIdentity(name, [] if is_named else _marks(action))
        by_name = digest(
            getattr(action, "__qualname__", name), _traits(_bound_in(action), _bytecode)
        )
        return GateIdentity(name, _marks(action, by_name))

    def made(self, request: Mapping[str, Any]) -> bool:
        """Where either side has no marks, the name decides."""
        code = request.get("code")
        is_other_code = code and self.code and not _have_a_match(code, self.code)
        return request["name"] == self.name and not is_other_code


def _marks(action: Any, *more: str) -> list[str]:
    portable = digest(_traits(action, _names_and_constants))
    return [digest(_traits(action, _bytecode)), *more, f"{sys.implementation.cache_tag}:{portable}"]


def _have_a_match(stored: list[str], own: list[str]) -> bool:
    python, _, portable = stored[-1].partition(":")
    own_python, _, own_portable = own[-1].partition(":")
    return bool({*stored[:-1]} & {*own[:-1]}) or (python != own_python and portable == own_portable)


def _bytecode(code: CodeType) -> tuple[object, ...]:
    return code.co_code, code.co_names, code.co_freevars, code.co_consts


def _names_and_constants(code: CodeType) -> tuple[str, ...]:
    """With those of the code inside it, as some versions inline a comprehension."""
    found = {*code.co_names, *(repr(c) for c in code.co_consts if isinstance(c, str | int | float))}
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            found.update(_names_and_constants(inner))
    return tuple(sorted(found))


def _traits(value: Any, read: Callable[[CodeType], object], depth: int = 0) -> object:
    """What is the same in every process that runs this code, wherever it stands in its file."""
    if value is None or isinstance(value, str | bytes | int | float):
        return value
    if depth > _MAX_DEPTH:
        return None
    inner = partial(_traits, read=read, depth=depth + 1)
    if isinstance(value, tuple | frozenset):
        items = list(map(inner, value))
        return items if isinstance(value, tuple) else sorted(items, key=repr)
    if isinstance(value, Enum):
        return inner((type(value), value.name))
    if isinstance(value, CodeType):
        return inner(read(value))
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
    kind = value if isinstance(value, type) else type(value)
    return inner(wrapped) if inspect.isroutine(wrapped) else kind.__qualname__


def _bound_in(function: Any) -> tuple[object, ...]:
    """Its defaults, its object's class and what it closes over. Objects and flags would change."""
    values = [*(getattr(function, "__defaults__", None) or ())]
    values += (getattr(function, "__kwdefaults__", None) or {}).values()
    if inspect.ismethod(function):
        owner = function.__self__
        values.append(owner if isinstance(owner, type) else type(owner))
    values += (value for value in closure_of(function).values() if not isinstance(value, bool))
    return tuple(value for value in values if _is_constant(value))


def _is_constant(value: object) -> bool:
    return isinstance(value, _CONSTANTS) or inspect.isroutine(value)
