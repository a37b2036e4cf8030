"""The record of a nested run's writes, from which it hands back only what it changed.

The journal is a checkpointed channel, so it survives a pause. To stay small it holds values only
for keys with a reducer. For messages and plain keys, the final state has them.
"""

import operator
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from langchain_core.messages import BaseMessage, RemoveMessage
from langgraph.channels import BinaryOperatorAggregate
from langgraph.graph.message import REMOVE_ALL_MESSAGES, add_messages
from langgraph.types import Command

from agentpatterns._base.errors import MisuseError
from agentpatterns._base.outcome import may_hold_outcomes, merge_outcomes, under
from agentpatterns._core.state.keys import Keys
from agentpatterns._core.state.message_changes import by_id
from agentpatterns._core.state.parsed import keep_intact
from agentpatterns._core.state.reducers import Write, clearing, fold, invert, reducer_of
from agentpatterns._core.state.replacements import (
    carrying_replacements,
    is_replacement,
    only_appends,
)
from agentpatterns._langgraph.graphs import overwritten
from agentpatterns._langgraph.tasks import read_state


class JournalTap(BinaryOperatorAggregate[list[Any]]):
    """Lets one run's caller read the journal. As an output key it would show in every stream."""

    def __init__(self, *_: Any) -> None:
        super().__init__(list, operator.add)
        self._live: BinaryOperatorAggregate[list[Any]] = self

    def from_checkpoint(self, checkpoint: Any) -> Self:
        channel = super().from_checkpoint(checkpoint)
        if self._live is self:  # the run's is the first; a node's `get_state` would make another
            self._live = channel
        return channel

    @property
    def entries(self) -> list[Any]:
        return self._live.get()


def entries_for(writes: Iterable[Write], keys: Keys, history: Sequence[BaseMessage]) -> list[Any]:
    entries: list[Any] = []
    for key, write in writes:
        if key == "messages":
            entries.append([key, _touched(write, history)])
        elif key in keys.reducers:
            entries.append([key, write if keys.reducers[key] else None])
    return entries


def entries_for_parents(key: str, writes: list[Any], keys: Keys) -> list[Any]:
    """For writes to the parent's key. An untyped one only delivers, so its entry holds them."""
    if keys.hints[key] is Any:
        return [[key, writes]]
    return entries_for(((key, write) for write in writes), keys, ())


def _touched(write: Any, history: Sequence[BaseMessage]) -> dict[str, bool]:
    """The ids that a write touches, and whether each was in the history."""
    if overwritten(write)[0]:
        return {REMOVE_ALL_MESSAGES: False}
    known = by_id(history)
    return {message.id: message.id in known for message in write}


@dataclass(frozen=True)
class Receiver:
    """The graph that a nested pattern hands its changes to.

    Attributes:
        node: Its node that ran the pattern.
        given: The values that it gave the pattern.
        config: That of the node's task.
        is_function: Whether a function invoked the pattern, and may read what it returns.
        only_read: Is told of the keys that such a function gets although they did not change.
    """

    node: str
    channels: Mapping[str, Any]
    given: Mapping[str, Any]
    config: Any
    is_function: bool
    only_read: set[str]

    def shares(self, key: str) -> bool:
        """Whether the key is passed in as state, and comes back as its change."""
        return not self.is_function or key in self.channels

    def get(self, key: str, default: Any) -> Any:
        if key in self.given:
            return self.given[key]
        return read_state(self.config, self.channels.keys() & {key}).get(key, default)

    def has_own(self, key: str) -> bool:
        """Whether it uses `outcome` or `outcomes` for something else than ours."""
        if key not in self.channels or reducer_of(self.channels[key]) is merge_outcomes:
            return False
        value = self.get(key, None) or {}
        if not (may_hold_outcomes(self.channels[key].ValueType) and isinstance(value, dict)):
            return True
        held = value.values() if key == "outcomes" else filter(None, [value])
        return not all(isinstance(ended, dict) and "status" in ended for ended in held)


def hand_back(entries: Iterable[Any], keys: Keys, final: Mapping[str, Any], to: Receiver) -> Any:
    """The update that repeats the run's changes in the receiving graph.

    Keys come in the order of their last change, which tells a caller what followed the reply.
    """
    by_key: defaultdict[str, list[Any]] = defaultdict(list)
    for key, entry in entries:
        by_key[key].append(entry)
        if key != "messages" or not all(entry.values()):  # an edit is no new reply
            by_key[key] = by_key.pop(key)
    writes: list[Write] = [(key, value) for key, value in final.items() if not to.shares(key)]
    to.only_read.update(key for key, _ in writes if key not in by_key)
    for key, recorded in by_key.items():
        if not to.shares(key):
            continue
        if key == "messages":
            writes.append((key, _messages_for(to, recorded, final[key])))
        else:
            writes.extend((key, w) for w in _writes_for(to, key, keys, recorded, final[key]))
    if to.is_function and to.shares("outcome") and not to.has_own("outcome"):
        writes.append(("outcome", final["outcome"]))
    if to.shares("outcomes") and not to.has_own("outcomes"):
        below = under(to.node, final["outcomes"])
        writes.append(("outcomes", {to.node: final["outcome"], **below}))
    if "structured_response" in keys.hints and not to.is_function:
        keep_intact(writes, to.config)
    first, *more = as_updates(writes)
    return [Command(update=update) for update in (first, *more)] if more else first


def _writes_for(to: Receiver, key: str, keys: Keys, recorded: list[Any], final: Any) -> list[Any]:
    ours = keys.reducers[key]
    theirs = reducer_of(to.channels[key]) if key in to.channels else ours
    if theirs is None:
        return [final]
    if ours == theirs or (ours and key not in to.given):
        return fold(theirs, recorded, final)
    # An untyped key, such as an `output_key`, only delivers a value for their reducer to take.
    if keys.hints[key] is Any or key not in to.given:
        for_theirs = [write for entry in recorded for write in entry or ()]
        if all(recorded) or (for_theirs and final is None):
            return for_theirs
        return clearing(theirs, to.get(key, None)) if final is None else [*for_theirs, final]
    writes = invert(theirs, to.given[key], final)
    was_replaced = not ours and any(overwritten(write)[0] for write in writes)
    return [final] if was_replaced else writes


def _messages_for(
    to: Receiver, recorded: Sequence[Mapping[str, bool]], final: Sequence[BaseMessage]
) -> list[BaseMessage]:
    reducer = reducer_of(to.channels["messages"]) if "messages" in to.channels else add_messages
    if reducer is None:
        return list(final)
    was_given = {id: known for touched in reversed(recorded) for id, known in touched.items()}
    edited = {id for id, known in was_given.items() if known}
    last = list(final[len(final) - len(was_given) :])
    if not edited and was_given.keys() == {message.id for message in last}:  # it only added
        return last
    replaced = {m.id for m in final if m.id in edited and is_replacement(m)} if edited else edited
    if (
        edited
        and edited == replaced
        and REMOVE_ALL_MESSAGES not in was_given
        and only_appends(reducer)
    ):
        given = to.given.get("messages", [])
        return carrying_replacements(given, final, was_given.keys() - edited, replaced)
    if reducer is operator.add and (edited or REMOVE_ALL_MESSAGES in was_given):
        raise MisuseError(
            f"Node {to.node!r} edited or removed a message, but its graph only appends them. "
            "Give 'messages' the add_messages reducer."
        )
    if REMOVE_ALL_MESSAGES in was_given:
        return [RemoveMessage(id=REMOVE_ALL_MESSAGES), *final]
    remaining = {message.id for message in final}
    removed = [RemoveMessage(id=id) for id in was_given if was_given[id] and id not in remaining]
    return [*removed, *(message for message in final if message.id in was_given)]


def as_updates(writes: Iterable[Write]) -> list[dict[str, Any]]:
    """Writes as one dict, followed by more only where a key is written again."""
    updates: list[dict[str, Any]] = [{}]
    times_written: defaultdict[str, int] = defaultdict(int)
    for key, write in writes:
        if times_written[key] == len(updates):
            updates.append({})
        updates[times_written[key]][key] = write
        times_written[key] += 1
    return updates
