"""Turning changes of state into the writes that repeat them under a key's reducer."""

import copy
import functools
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

from langgraph.channels import BinaryOperatorAggregate, DeltaChannel, Topic
from langgraph.channels.transcript import TranscriptChannel
from langgraph.graph import add_messages

from agentpatterns._base.values import own_copy, same
from agentpatterns._langgraph.graphs import overwrite, overwritten
from agentpatterns._langgraph.runs import runs_alone

Reducer: TypeAlias = Callable[[Any, Any], Any]
Write: TypeAlias = tuple[str, Any]


def latest(old: Any, new: Any) -> Any:
    """The reducer of a key that several may write in one superstep, where the last write wins."""
    return new


_ASSOCIATIVE = (operator.add, operator.concat, operator.or_, latest)


def reducer_of(channel: object) -> Reducer | None:
    if isinstance(channel, BinaryOperatorAggregate):
        return channel.operator
    if isinstance(channel, DeltaChannel):
        return _OneAtATime(channel.reducer)
    if isinstance(channel, TranscriptChannel):
        return add_messages
    return _publish if isinstance(channel, Topic) else None


@dataclass(frozen=True)
class _OneAtATime:
    """A `DeltaChannel`'s reducer, which takes a batch of writes. Equal for equal reducers."""

    reducer: Reducer

    def __call__(self, value: Any, write: Any) -> Any:
        return self.reducer(value, [write])


def _publish(topic: Sequence[Any], write: Any) -> list[Any]:
    return [*topic, *write] if isinstance(write, list) else [*topic, write]


def clearing(reducer: Reducer | None, value: Any) -> list[Any]:
    """The write, if any, that says "no result" to a key. One that gathers keeps what it has."""
    # An Overwrite would undo what a parallel task writes, and its result is as good as ours.
    if reducer and value is not None and _only_replaces(reducer, value) and runs_alone():
        return [overwrite(None)]  # as the reducer may refuse None, or pass over it
    try:
        reduce(reducer, value, [None])
    except Exception:
        return []
    return [None]


def _only_replaces(reducer: Reducer, value: Any) -> bool:
    """Whether the reducer makes no use of `value` when it is given a result."""
    try:
        if isinstance(value, str):
            return same(reducer(value, "new"), reducer(None, "new"))
        new = copy.copy(value)
        return reducer(copy.copy(value), new) is new and reducer(None, new) is new
    except Exception:
        return False


def seed(channel: object, value: Any) -> Any:
    """The write that sets a channel to `value`, whatever its reducer would make of it."""
    # A channel with no initial value stores its first write as it is, even an Overwrite.
    reduces = isinstance(channel, DeltaChannel) or (
        isinstance(channel, BinaryOperatorAggregate) and channel.is_available()
    )
    return overwrite(own_copy(value)) if reduces else value


def reduce(reducer: Reducer | None, value: Any, writes: Iterable[Any]) -> Any:
    """The value after `writes`. The one given is left alone, even by a reducer that mutates."""
    value = own_copy(value)
    for write in writes:
        replaces, carried = overwritten(write)
        value = own_copy(carried) if replaces or reducer is None else reducer(value, write)
    return value


def value_after(
    reducer: Reducer | None, values: Mapping[str, Any], key: str, writes: Sequence[Any]
) -> Any:
    """That of `key` after `writes`. A key with no value takes the first as it is."""
    if key in values:
        return reduce(reducer, values[key], writes)
    return reduce(reducer, overwritten(writes[0])[1], writes[1:])


def fold(reducer: Reducer, writes: Sequence[Any], final: Any) -> list[Any]:
    """As few writes as have the effect of `writes`, which led to the value `final`."""
    if any(overwritten(write)[0] for write in writes):
        return [overwrite(final)]
    if reducer in _ASSOCIATIVE:
        return [functools.reduce(reducer, writes)]
    return list(writes)


def settle(writes: Iterable[Write], channels: Mapping[str, object]) -> list[Write]:
    """Successive writes as one superstep takes them: one a plain key, none after an Overwrite."""
    by_key: dict[str, list[Any]] = {}
    for key, write in writes:
        by_key.setdefault(key, []).append(write)
        by_key[key] = by_key.pop(key)  # in the order of their last writes, for `hand_back`
    return [(key, w) for key, many in by_key.items() for w in _settled(channels[key], many)]


def _settled(channel: object, writes: list[Any]) -> list[Any]:
    if len(writes) == 1 and not overwritten(writes[0])[0]:  # as most are
        return writes
    reducer = reducer_of(channel)
    if reducer is None:
        return [overwritten(writes[-1])[1]]
    if restarts := [i for i, write in enumerate(writes) if overwritten(write)[0]]:
        return [overwrite(reduce(reducer, None, writes[restarts[-1] :]))]
    if reducer is add_messages:
        return [[message for write in writes for message in write]]
    return writes


def invert(reducer: Reducer | None, before: Any, after: Any) -> list[Any]:
    """The writes that take `before` to `after`. Each guess is checked by running the reducer."""
    if same(before, after):
        return []
    if reducer is None:
        return [after]
    guesses: tuple[Callable[[], list[Any]], ...] = (
        lambda: [after[len(before) :]],
        lambda: list(after[len(before) :]),
        lambda: [_changed_entries(before, after)],
        lambda: [[item for item in after if item not in before]],
        lambda: [after - before],
        lambda: [after],
    )
    for guess in guesses:
        with suppress(Exception):  # a guess that does not fit the type, or that the reducer refuses
            writes = guess()
            if _close(reduce(reducer, before, writes), after):
                return writes
    return [overwrite(after)]


def _changed_entries(before: dict[Any, Any], after: dict[Any, Any]) -> dict[Any, Any]:
    return {k: v for k, v in after.items() if k not in before or not same(before[k], v)}


def _close(left: Any, right: Any) -> bool:
    return same(left, right) or (isinstance(left, float) and math.isclose(left, right))
