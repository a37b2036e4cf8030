"""A guard's replacement of a user's message, which must hold where an ordinary edit would not.

An enclosing pattern may drop a step's edits, so each one is told of the replacement and makes it
itself. A parent that only appends cannot make it at all. There the next message carries it, and a
pattern that is given those messages makes it before anything reads them.
"""

import hashlib
import json
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple, Self

from langchain_core.messages import BaseMessage, HumanMessage
from langgraph.graph import add_messages

from agentpatterns._base.stored import REPLACEMENT_MARK, REPLACES_MARK
from agentpatterns._core.state.message_changes import identified, with_id
from agentpatterns._core.state.reducers import Reducer


class Replacement(NamedTuple):
    old: BaseMessage
    new: BaseMessage

    @classmethod
    def of(cls, old: BaseMessage, new: BaseMessage) -> Self:
        return cls(old, _with_mark(new, REPLACEMENT_MARK, True))

    def made_in(self, message: BaseMessage) -> BaseMessage:
        """`message` afterwards. Under a router, the guard may have been shown only a part of it."""
        whole, part, new = message.content, self.old.content, self.new.content
        if message.id != self.old.id:
            return message
        if whole != part and isinstance(whole, str) and isinstance(part, str):
            if part in whole and isinstance(new, str):
                is_made = part in new and new in whole
                new = whole if is_made else whole.replace(part, new)
            elif is_replacement(message) or not set(part.split()) <= set(whole.split()):
                return message  # it has been changed since
        elif whole != part and is_replacement(message):
            return message
        return _with_mark(message.model_copy(update={"content": new}), REPLACEMENT_MARK, True)


class Unchecked(dict[tuple[str | None, str], Replacement]):
    """The messages that a guard began on and never passed, by their ids and contents.

    A pattern replaces them only when it ends, as it may try the guard again until then.
    """


def is_replacement(message: BaseMessage) -> bool:
    return REPLACEMENT_MARK in message.response_metadata


def edits_for(replacements: Sequence[Replacement], history: Iterable[BaseMessage]) -> list[Any]:
    """The edits that make those of `replacements` that `history` does not have yet."""
    edits = []
    for message in history:
        after = message
        for replacement in replacements:
            after = replacement.made_in(after)
        if after.content != message.content:
            edits.append(after)
    return edits


def only_appends(reducer: Reducer) -> bool:
    message = HumanMessage("", id="probe")
    return reducer is not add_messages and len(reducer([message], [message])) > 1


def carrying_replacements(
    given: Any,
    final: Sequence[BaseMessage],
    added: Collection[str | None],
    replaced: Collection[Any],
) -> list[BaseMessage]:
    """The `added` messages of `final`, of which the first says what has been `replaced`.

    The parent's messages may have no ids, so an original is known by a digest of its content.
    """
    new = [message for message in final if message.id in added]
    kept = [message for message in final if message.id not in added]
    pairs = zip(reversed(identified(given)), reversed(kept), strict=False)
    changes = [(content_digest(old), now) for old, now in pairs if now.id in replaced][::-1]
    if new:
        mark: list[Any] = [[digest, now.content] for digest, now in changes]
    else:  # so the replacements are appended, and the originals are left out
        new, mark = [with_id(now) for _, now in changes], [[digest, None] for digest, _ in changes]
    return [_with_mark(new[0], REPLACES_MARK, mark), *new[1:]] if new else []


def with_replacements_made(messages: list[BaseMessage]) -> list[BaseMessage]:
    """`messages` as they would be if their graph could have made the replacements they carry."""
    if not [message for message in messages if REPLACES_MARK in message.response_metadata]:
        return messages
    due: dict[str, list[Any]] = {}
    newest_first: list[BaseMessage] = []
    for message in reversed(messages):
        metadata = dict(message.response_metadata)
        carried = metadata.pop(REPLACES_MARK, ())
        digest = content_digest(message) if due and message.type in ("human", "chat") else ""
        content = due[digest].pop() if digest in due else message.content
        if digest in due and not due[digest]:
            del due[digest]
        if carried or content is not message.content:
            message = message.model_copy(update={"content": content, "response_metadata": metadata})
        if content is not None:
            newest_first.append(message)
        for digest, content in carried:
            due.setdefault(digest, []).append(content)
    return newest_first[::-1]


def content_digest(message: BaseMessage) -> str:
    # Of the sorted JSON, as a saver need not keep the order of a block's keys.
    return hashlib.sha256(
        json.dumps(message.content, sort_keys=True, default=str).encode()
    ).hexdigest()


def _with_mark(message: BaseMessage, name: str, value: Any) -> BaseMessage:
    metadata = message.response_metadata
    if name == REPLACES_MARK:  # a guard further in may have left one already
        value = [*metadata.get(name, ()), *value]
    return message.model_copy(update={"response_metadata": {**metadata, name: value}})
