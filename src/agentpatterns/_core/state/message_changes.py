"""Telling new messages from edits and echoes of the history."""

import uuid
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    BaseMessageChunk,
    HumanMessage,
    RemoveMessage,
    SystemMessage,
    ToolMessage,
    convert_to_messages,
    message_chunk_to_message,
)
from langgraph.channels import BinaryOperatorAggregate
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from agentpatterns._base.scope import ScopeKey
from agentpatterns._base.values import fields_of, same, same_objects
from agentpatterns._langgraph.messages import MessageT, copied

_USUAL = frozenset({HumanMessage, AIMessage, ToolMessage, SystemMessage})  # need no converting


class Change(NamedTuple):
    """What a step did to the history: `edits` to apply with `add_messages`, then what it added."""

    edits: list[BaseMessage]
    added: list[BaseMessage]


class LastIndex:
    """The latest history that was indexed in a run. Each level of a nest asks about the same."""

    entry: tuple[Sequence[BaseMessage], Mapping[str | None, BaseMessage]] = ((), {})


LAST_INDEX: "ScopeKey[LastIndex | None]" = ScopeKey(None)


class MessagesChannel(BinaryOperatorAggregate[Any]):
    """`add_messages`, with a shortcut for a write that only adds, as most do."""

    _read: tuple[Any, int, set[str | None]] = ([], 0, set())  # a value, its length and its ids

    def update(self, values: Sequence[Any]) -> bool:
        if len(values) == 1 and (added := _distinct_ids(values[0])):
            value, length, ids = self._read
            is_known = value is self.value and length == len(self.value)
            taken = ids if is_known else _distinct_ids(self.value)
            if taken is not None and taken.isdisjoint(added):
                self.value = self.value + values[0]
                if taken:
                    taken |= added
                self._read = self.value, len(self.value), taken or added
                return True
        return super().update(values)


def _distinct_ids(messages: Any) -> set[str | None] | None:
    """The ids in a list of whole messages, if each has its own."""
    if type(messages) is not list or not _USUAL.issuperset(map(type, messages)):
        return None
    ids = {message.id for message in messages}
    return ids if len(ids) == len(messages) and None not in ids else None


def by_id(history: Sequence[BaseMessage]) -> Mapping[str | None, BaseMessage]:
    last = LAST_INDEX.get() or LastIndex()
    indexed, index = last.entry
    if not same_objects(indexed, history):
        last.entry = _, index = tuple(history), {message.id: message for message in history}
    return index


def with_id(message: MessageT, id: str | None = None) -> MessageT:
    """A copy under a new id. `add_messages` would write the id into the user's own object."""
    return copied(message, id=id or str(uuid.uuid4()))


def identified(value: Any) -> list[BaseMessage]:
    """`as_messages`, with an id set in each."""
    # `_has_set_id` is written out, as this runs over the whole history.
    return [
        m if m.id and "id" in m.__pydantic_fields_set__ else with_id(m, m.id)
        for m in as_messages(value)
    ]


def messages_in(state: object) -> list[BaseMessage]:
    """Those of a state, whichever kind of schema it has."""
    return identified((fields_of(state) or {}).get("messages", []))


def identified_for_replay(value: Any, real: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Give made-up messages with no chosen id one that is the same when a node runs again."""
    real_ids = by_id(real)
    messages: list[BaseMessage] = []
    for message in as_messages(value):
        if message.id not in real_ids and not _has_set_id(message):
            previous = messages[-1].id if messages else ""
            message = with_id(message, str(uuid.uuid5(uuid.NAMESPACE_OID, f"after {previous}")))
        messages.append(message)
    return messages


def _has_set_id(message: BaseMessage) -> bool:
    """Whether the id was chosen or stored, and is not just the one that the constructor made up."""
    return bool(message.id) and "id" in message.__pydantic_fields_set__


def _is_said_again(message: BaseMessage, known: Mapping[str | None, BaseMessage]) -> bool:
    """Whether this is a constant reply in a new turn. An echo or an edit would have a set id."""
    is_known = message.id in known and _has_set_id(known[message.id])
    return isinstance(message, AIMessage) and is_known and not _has_set_id(message)


def as_messages(value: Any) -> list[BaseMessage]:
    """Whatever `add_messages` accepts, as whole messages."""
    is_many = isinstance(value, list) or (
        isinstance(value, tuple) and not (value and isinstance(value[0], str))
    )
    if type(value) is list and _USUAL.issuperset(map(type, value)):
        return list(value)
    return [
        message_chunk_to_message(message) if isinstance(message, BaseMessageChunk) else message
        for message in convert_to_messages(value if is_many else [value])
    ]


def change_from_write(history: Sequence[BaseMessage], write: Any) -> Change:
    """Sort a write to `messages` into edits and additions, and drop what only echoes."""
    known = by_id(history)
    written = identified(
        [with_id(m) if _is_said_again(m, known) else m for m in as_messages(write)]
    )
    ids = [message.id for message in written]
    if REMOVE_ALL_MESSAGES in ids:
        return change_between(history, written[len(ids) - ids[::-1].index(REMOVE_ALL_MESSAGES) :])
    edits: list[BaseMessage] = []
    edited: set[str | None] = set()
    added: dict[str | None, BaseMessage] = {}
    for message in written:
        if isinstance(message, RemoveMessage) and message.id in added:
            del added[message.id]
        elif message.id not in known and not isinstance(message, RemoveMessage):
            added[message.id] = message
        elif message.id in edited or not same(known.get(message.id), message):
            edits.append(message)
            edited.add(message.id)
    return Change(edits, list(added.values()))


def change_between(before: Sequence[BaseMessage], after: Sequence[BaseMessage]) -> Change:
    known = {message.id: message for message in before}
    end = max((i + 1 for i, message in enumerate(after) if message.id in known), default=0)
    kept, added = after[:end], list(after[end:])
    kept_ids = {message.id for message in kept}
    if [message.id for message in kept] != [id for id in known if id in kept_ids]:
        # Something was inserted or moved, which only writing the history anew can say.
        return Change([RemoveMessage(id=REMOVE_ALL_MESSAGES), *kept], added)
    removed = [RemoveMessage(id=id) for id in known if id and id not in kept_ids]
    edited = [message for message in kept if not same(known[message.id], message)]
    return Change([*removed, *edited], added)
