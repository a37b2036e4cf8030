"""Finding the graph that a function or Runnable calls, so that x-ray and `get_state` show it."""

import functools
import inspect
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from langchain_core.runnables import RunnableLambda
from langgraph.pregel import Pregel
from langgraph.pregel.protocol import PregelProtocol

from agentpatterns._base.code import closure_of, names_in
from agentpatterns._core.steps.spec import PatternSpec, spec_of

# A function that has none of these names, and calls no helper, only mentions its graphs.
_RUNS = re.compile("invoke|stream|batch")
_MAX_DEPTH = 4
_MAX_WIDTH = 64  # a closure may hold a whole data set


def find_graph(step: object) -> PregelProtocol[Any, Any, Any, Any] | None:
    """The nearest graph that `step` refers to. LangGraph shows one subgraph a node."""
    return next(_graphs_of(step), None)


def keeps_checkpoints(step: object) -> bool:
    """Whether any graph that `step` refers to may save some, or holds one that may."""
    return any(
        not isinstance(graph, Pregel)
        or graph.checkpointer is not False
        or any(graph.get_subgraphs())
        for graph in _graphs_of(step)
    )


def _graphs_of(step: object) -> Iterator[PregelProtocol[Any, Any, Any, Any]]:
    queue: deque[tuple[object, int]] = deque([(step, 0)])
    seen: set[int] = set()
    while queue:
        candidate, depth = queue.popleft()
        if isinstance(candidate, PregelProtocol):
            yield candidate
        elif id(candidate) not in seen and depth < _MAX_DEPTH:
            seen.add(id(candidate))
            queue.extend((part, depth + 1) for part in islice(parts_of(candidate), _MAX_WIDTH))


def patterns_in(graph: object) -> Iterator[tuple[list[str], PatternSpec]]:
    """Each pattern that x-ray shows in `graph`, itself included, and the nodes that lead to it."""
    if isinstance(graph, Pregel):
        for path, below in [("", graph), *graph.get_subgraphs(recurse=True)]:
            if spec := spec_of(below):
                yield path.split("|") if path else [], spec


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
    referred = [*(function.__defaults__ or ()), *closure_of(function).values()]
    referred.extend(function.__globals__.get(name) for name in function.__code__.co_names)
    may_run = _RUNS.search(" ".join(names_in(function.__code__))) or any(map(callable, referred))
    # Not the functions that it calls: they may use a graph on a thread of its own.
    return [
        value
        for value in referred
        if not inspect.isfunction(value) and (may_run or not isinstance(value, PregelProtocol))
    ]
