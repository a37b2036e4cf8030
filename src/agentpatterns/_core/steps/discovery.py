"""Finding the graph that a function or Runnable calls, so that x-ray and `get_state` show it."""

import functools
import inspect
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from langchain_core.runnables import RunnableLambda
from langgraph.pregel.protocol import PregelProtocol

_MAX_DEPTH = 4
_MAX_WIDTH = 64  # a closure may hold a whole data set


def find_graph(step: object) -> PregelProtocol[Any, Any, Any, Any] | None:
    """The nearest graph that `step` refers to. LangGraph shows one subgraph a node."""
    queue: deque[tuple[object, int]] = deque([(step, 0)])
    seen: set[int] = set()
    while queue:
        candidate, depth = queue.popleft()
        if isinstance(candidate, PregelProtocol):
            return candidate
        if id(candidate) not in seen and depth < _MAX_DEPTH:
            seen.add(id(candidate))
            queue.extend((part, depth + 1) for part in islice(parts_of(candidate), _MAX_WIDTH))
    return None


def parts_of(value: object) -> Iterable[object]:
    """The objects that `value` holds or refers to."""
    if isinstance(value, functools.partial):
        return [*value.args, *value.keywords.values(), value.func]
    if isinstance(value, RunnableLambda):
        return [getattr(value, "func", None) or value.afunc]
    if inspect.ismethod(value):
        return [value.__self__, value.__func__]
    if inspect.isfunction(value):
        return _referred_to_by(value)
    if isinstance(value, Mapping):
        return value.values() if isinstance(value, dict) else ()
    if isinstance(value, list | tuple):
        return value
    if inspect.isclass(value) or inspect.ismodule(value):
        return ()
    return list(getattr(value, "__dict__", {}).values())


def _referred_to_by(function: Any) -> list[object]:
    referred = list(function.__defaults__ or ())
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # a variable that is assigned later
            referred.append(cell.cell_contents)
    referred.extend(function.__globals__.get(name) for name in function.__code__.co_names)
    # Not the functions that it calls: they may use a graph on a thread of its own.
    return [value for value in referred if not inspect.isfunction(value)]
