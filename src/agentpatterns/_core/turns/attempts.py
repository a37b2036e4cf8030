"""Recognising a call when the work around it is started afresh.

Nothing of a failed attempt is resumed, so its task ids are of no use. The nth call of one kind in
an attempt is taken to be the nth of that kind in the attempt before.
"""

import json
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from itertools import pairwise
from operator import itemgetter
from typing import Any, Generic, NamedTuple, TypeVar

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import RetryPolicy

from agentpatterns._base.flow import Flow
from agentpatterns._base.scope import ScopeKey, current_config, setting
from agentpatterns._base.stored import ATTEMPTS_CHANNEL
from agentpatterns._base.values import fields_of
from agentpatterns._core.models.transient import retrying
from agentpatterns._langgraph.fan_out import GRAPHS_PER_TRY, next_graph_number, numbering_afresh
from agentpatterns._langgraph.levels import Level, enclosing_levels, innermost_level
from agentpatterns._langgraph.records import Claims, TaskLog, Thread
from agentpatterns._langgraph.tasks import (
    checkpointer_of,
    may_be_resumed,
    node_path,
    task_namespace,
)

T = TypeVar("T")

_ATTEMPTS: "ScopeKey[tuple[_Attempt, ...]]" = ScopeKey(())


_PLACE: "ScopeKey[_Place | None]" = ScopeKey(None)


class _Place(NamedTuple):
    """A task whose work is the same however often it is started. `depth` counts its graphs."""

    identity: str
    depth: int
    key: str | None = None  # of a step that keeps it on later turns, as a form's `then` does

    def way_down(self) -> list[object]:
        """How the current graph is reached from this task, in a way that each try repeats."""
        levels = enclosing_levels()[self.depth - 1 :]
        # This task has another superstep in each try. A `@task` that it calls takes its level.
        way: list[object] = [levels[0].position if levels[0].action is None else None]
        for outer, inner in pairwise(levels):
            way.append(0 if _is_attempt(outer, inner) else inner.number % GRAPHS_PER_TRY)
        return [*way, *((level.step, level.position) for level in levels[1:-1])]


def _is_attempt(outer: Level, inner: Level) -> bool:
    """Whether `inner` is itself a retried node. A function's graphs tell no attempt by number."""
    return outer.is_retried and inner.is_run_of(outer.action)


@dataclass(frozen=True)
class _Attempt:
    series: str
    number: int | str
    path: list[str]
    is_action: bool = False
    # Without a checkpointer nothing pauses, so the attempt can count its calls in memory.
    in_memory: Thread = field(default_factory=lambda: Thread(InMemorySaver(), ""))


def digest(*parts: object) -> str:
    """A UUID that depends only on `parts`. Payment services take one as an idempotency key."""
    try:
        text = json.dumps(parts, sort_keys=True, default=_as_json)
    except TypeError:  # keys that JSON cannot write or sort
        text = ascii(parts)
    return str(uuid.uuid5(uuid.NAMESPACE_OID, text))


def _as_json(value: object) -> object:
    """The same before and after a checkpoint, which reorders sets and turns tuples into lists."""
    if isinstance(value, set | frozenset):
        return sorted(map(digest, value))
    fields = None if isinstance(value, type) else fields_of(value)
    return [type(value).__name__, fields] if fields else repr(value)


@contextmanager
def attempt(series: str, number: int) -> Iterator[None]:
    """Mark the block as one try at work that is started afresh when it fails.

    A request that was decided in an earlier try keeps its decision, and a call its key.

    Args:
        series: The same for every try at this work, and different for any other work.
        number: Different for each try, and the same when a paused try is resumed.
    """
    this = _Attempt(series, number, node_path())
    place = place_of_graph() or digest(str(setting("thread_id")), series)
    with _ATTEMPTS.set((*_ATTEMPTS.get(), this)), at_place(place, key_from_step()):
        yield


def in_attempts(policy: RetryPolicy | None, work: Callable[[], Flow[T]]) -> Flow[T]:
    """`retrying`, for work that may hold a gate or a graph. A checkpointed task may do one such."""
    if policy is None:
        return (yield from retrying(None, work))
    return (yield from retrying(policy, _Tries(work).next))


class _Tries(Generic[T]):
    """The tries at some work within one task.

    Each numbers its graphs and tasks apart from the others', so that none is handed another's
    checkpoint or result. A resume carries on with the try that was running.
    """

    def __init__(self, work: Callable[[], Flow[T]]) -> None:
        self._work = work
        self._log = TaskLog(current_config()) if checkpointer_of(current_config()) else None
        self._series = task_namespace() if self._log else uuid.uuid4().hex
        self._number: int | None = None

    def next(self) -> Flow[T]:
        if self._number is None:
            self._number = yield from self._number_reached()
        else:
            self._number += 1
            if self._log:
                yield from self._log.append(ATTEMPTS_CHANNEL, [self._log.task, self._number])
        with attempt(self._series, self._number), numbering_afresh(self._number):
            return (yield from self._work())

    def _number_reached(self) -> Flow[int]:
        if not (self._log and may_be_resumed(current_config())):
            return 0
        return max((yield from _begun(self._log)), default=0)


def number_in_last_attempt(caller: Any) -> Flow[int | None]:
    """The number for the next graph of a node with LangGraph's own `RetryPolicy`.

    LangGraph numbers the graphs of all attempts in one row, and a resume starts that row again.
    It would carry on with the attempt that failed first, and not with the one that paused.
    """
    if not (may_be_resumed(caller) and checkpointer_of(caller)):
        return None
    level, marked = innermost_level(caller), _ATTEMPTS.get(caller)
    if not level.is_retried or any(each.series == level.namespace for each in marked):
        return None  # the tries within a task number their own graphs
    begun = yield from _begun(log := TaskLog(caller))
    # Graphs that start together may each have taken itself for the first of its attempt.
    reached, first_graph = max(sorted(begun), key=itemgetter(0), default=(1, 0))
    number = next_graph_number(caller)
    if number <= first_graph:
        level.count_as_attempt(reached)
    elif level.attempt > reached:
        yield from log.append(ATTEMPTS_CHANNEL, [log.task, [level.attempt, number]])
    while number < first_graph:
        number = next_graph_number(caller)
    return number


def _begun(log: TaskLog) -> Flow[list[Any]]:
    return [which for task, which in (yield from log.read())[ATTEMPTS_CHANNEL] if task == log.task]


def at_place(identity: str, key: str | None = None) -> AbstractContextManager[None]:
    """Have the agents that the block runs go by `identity`, and by their way down from here."""
    return _PLACE.set(_Place(identity, len(enclosing_levels()), key))


def _nearest_place() -> _Place | None:
    """The one that was set last, or else the outermost graph that a `RetryPolicy` starts afresh."""
    if place := _PLACE.get():
        return place
    for depth, (outer, inner) in enumerate(pairwise(enclosing_levels()), 1):
        if _is_attempt(outer, inner):
            return _Place(digest(str(setting("thread_id")), outer.namespace), depth)
    return None


def has_place() -> bool:
    return _nearest_place() is not None


def place_of_graph() -> str | None:
    """What this task's graph is in every try at the work around it. None if there is just one."""
    return digest(place.identity, place.way_down()) if (place := _nearest_place()) else None


def key_from_step(*own: object) -> str | None:
    """A key for this task's graph that lasts as long as that of the step around it, if any."""
    if not ((place := _PLACE.get()) and place.key):
        return None
    levels = pairwise(enclosing_levels()[place.depth :])
    if any(outer.is_retried and not _is_attempt(outer, inner) for outer, inner in levels):
        return None  # each attempt has another way down
    return digest(place.key, place.way_down(), own)


def attempt_at_action(key: str) -> AbstractContextManager[None]:
    """Mark the block as a run of the action that has this key, which alone identifies it."""
    this = _Attempt(key, task_namespace(), node_path(), is_action=True)
    return _ATTEMPTS.set((this,))


def may_start_afresh() -> bool:
    return bool(_enclosing_attempts())


def is_in_action() -> bool:
    return any(enclosing.is_action for enclosing in _ATTEMPTS.get())


def lasting_identity(kind: object, own: str) -> Flow[str]:
    """An identity that this call has in every attempt. `own` is the one that it has in this."""
    if not (attempts := _enclosing_attempts()):
        return own
    # An inner series is itself a call of the attempt around it.
    calls = [*((inner.path, inner.series) for inner in attempts[1:]), ([node_path(), kind], own)]
    identity = digest(str(setting("thread_id")), attempts[0].series)
    for enclosing, (what, which) in zip(attempts, calls, strict=True):
        thread = Thread.current() or enclosing.in_memory
        calls_so_far = thread.claims(digest(identity, what, enclosing.series, enclosing.number))
        place = yield from _place(calls_so_far, which)
        identity = digest(identity, what, place)
    return identity


def _enclosing_attempts() -> list[_Attempt]:
    """The marked ones and those of LangGraph's own `RetryPolicy`, from the outermost in."""
    marked = _ATTEMPTS.get()
    levels = enclosing_levels() if Thread.current() else []
    of_nodes = [
        _Attempt(level.namespace, level.attempt, node_path(level.namespace))
        for level in levels
        if level.is_retried
    ]
    attempts = sorted([*of_nodes, *marked], key=lambda attempt: len(attempt.path))
    return attempts[next((i for i, attempt in enumerate(attempts) if attempt.is_action), 0) :]


def _place(claims: Claims, call: str) -> Flow[int]:
    """How many calls claimed a place before this one."""
    taken = yield from claims.read()
    place = 0
    while (taken.get(str(place)) or (yield from claims.claim(str(place), call))) != call:
        place += 1
    return place
