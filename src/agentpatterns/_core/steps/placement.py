"""Where a pattern is called from, which decides what it takes and what it returns.

As a node or a step it returns its changes. Invoked by the function of one, it returns its whole
state, with changes under the keys that the graph has too. Anywhere else it runs as it does alone.
"""

from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

from agentpatterns._base.errors import MissingKeyError
from agentpatterns._base.scope import ScopeKey
from agentpatterns._base.values import fields_of
from agentpatterns._core.state.journal import Receiver
from agentpatterns._core.state.reducers import reducer_of
from agentpatterns._core.steps.spec import PatternSpec, spec_of
from agentpatterns._langgraph.levels import enclosing_levels, innermost_level
from agentpatterns._langgraph.tasks import calling_node, channels_of_caller, task_namespace
from agentpatterns._langgraph.tools import is_in_tool_run, running_tool_call


class Wrapping(NamedTuple):
    """A wrapper's graph and its mapping of keys. `round_trips` are those that it was given too."""

    graph: object
    from_child: Mapping[str, str]
    round_trips: Collection[str]


@dataclass(frozen=True)
class _Task:
    """A task of a pattern, and the step that it is running, if any.

    Attributes:
        only_read: Keys that patterns returned to the step's function, unchanged.
    """

    namespace: str
    step: object = None
    only_read: set[str] = field(default_factory=set)
    wrapped: Wrapping | None = None


_TASK = ScopeKey(_Task(""))


def running_step(step: object) -> AbstractContextManager[None]:
    """Inside the block, the current task is running `step`."""
    return _TASK.set(_Task(task_namespace(), step))


def whole_state() -> AbstractContextManager[None]:
    """Patterns that this task calls inside the block take and return state as they do alone."""
    return running_step(None)


def wrapping(wrapped: Wrapping) -> AbstractContextManager[None]:
    """Like `whole_state`, for the task of a wrapper."""
    return _TASK.set(_Task(task_namespace(), wrapped=wrapped))


def was_only_read(key: str) -> bool:
    """Whether the running step may have this key only because a pattern returned it."""
    return key in _TASK.get().only_read


def receiver_of(spec: PatternSpec, config: Any, input: Any) -> Receiver | None:
    """The graph that a pattern run with this effective config hands its changes to, if any."""
    if (node := calling_node(config)) is None:
        return None
    level, task = innermost_level(config), _TASK.get(config)
    if running_tool_call(config) != running_tool_call(level.config):
        return None
    is_step = task.namespace == task_namespace(config)
    caller = task.step if is_step else level.action
    if (is_step and caller is None) or (not is_step and level.is_choosing_an_edge):
        return None
    if (is_function := spec_of(caller) is not spec) and is_in_tool_run():
        return None
    receiver = Receiver(
        node,
        channels_of_caller(config),
        fields_of(input) or {},
        config,
        is_function=is_function,
        only_read=task.only_read if is_step else set(),
    )
    if not (is_step or receiver.is_function):
        _require_keys(spec, receiver)
    return receiver


class Destination(NamedTuple):
    """A key of the outermost graph that a task's write is handed up to.

    Attributes:
        reducer_at: If that key has no reducer and the task's graph has, the nodes that lead to
            that graph, followed by the key there.
    """

    key: str
    reducer_at: list[str] | None


def destinations(key: str, *, replaces: bool = False) -> list[Destination]:
    """Where this task's write to a key would end up, as far as that is known before it does.

    A write that `replaces` the value must not wipe out one that a wrapped graph was never given.
    """
    levels = enclosing_levels()
    if not (own := levels[-1].channel(key)):
        return []
    reducer = reducer_of(own)
    names = {key: True}  # at the level reached, and whether the task's graph began from that value
    for outer, inner in reversed([*pairwise(levels)]):
        task = _TASK.get(inner.config)
        step = task.step if task.namespace == outer.namespace else outer.action
        if task.namespace == outer.namespace and task.wrapped:
            step, from_child, round_trips = task.wrapped
            mapped = ((ours, theirs) for ours, theirs in from_child.items() if theirs in names)
            names = {ours: names[theirs] and ours in round_trips for ours, theirs in mapped}
        if not inner.is_run_of(step):
            return []  # a function or a tool decides what becomes of it
        for name in [*names]:
            theirs = reducer_of(channel := outer.channel(name))
            if not channel or theirs not in (reducer, None):
                del names[name]
    path = [*(level.node for level in levels[:-1]), key]
    found = []
    for name, began_from_it in names.items():
        is_alike = reducer_of(levels[0].channel(name)) == reducer
        if began_from_it or (is_alike and not (replaces and reducer)):
            found.append(Destination(name, None if is_alike else path))
    return found


def _require_keys(spec: PatternSpec, parent: Receiver) -> None:
    """Refuse a node that would have nothing to answer, or whose result would be dropped."""
    if missing := spec.needs - parent.channels.keys() - parent.given.keys():
        problem, option = f"reads {min(missing)!r}", "input_key="
    elif spec.gives and not spec.gives & parent.channels.keys():
        problem = f"puts its result in {' or '.join(map(repr, sorted(spec.gives)))}"
        option = "output_key= (for a wrapper, from_child=)"
    else:
        return
    own = sorted(key for key in parent.channels if key.isidentifier() and not key.startswith("__"))
    raise MissingKeyError(
        f"Node {parent.node!r} {problem}, but its graph's state has only {own}. Add that key to "
        f"the state, or name one of those with {option}."
    )
