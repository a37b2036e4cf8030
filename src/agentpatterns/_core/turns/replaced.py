"""A guard's replacements of the root's messages, which must hold if the turn is cut short.

A root that can edit its messages is left a write, which it makes only in that case. One that only
appends cannot be. For it the work log has the replacements, and each later pattern makes them in
its own input, for as long as no message of the thread carries them.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import TypeAlias

from langchain_core.messages import BaseMessage

from agentpatterns._base.flow import Flow
from agentpatterns._base.slots import Slots
from agentpatterns._base.stored import WHOLE_MESSAGE
from agentpatterns._core.messages.reading import author_of
from agentpatterns._core.state.message_changes import with_id
from agentpatterns._core.state.reducers import reducer_of
from agentpatterns._core.state.replacements import (
    Replacement,
    content_digest,
    edits_for,
    only_appends,
    with_replacements_made,
)
from agentpatterns._core.turns.finished_work import Record, identified_by_position
from agentpatterns._langgraph.runs import RootRun

# By the id of a root's message: a digest of its content, and the content that takes its place.
_Contents: TypeAlias = Record


class Replaced:
    """Those of one run of the root, and those that earlier runs left."""

    def __init__(self) -> None:
        self._contents: _Contents = {}
        self._left: _Contents = {}
        self._adding = Slots(1)  # as the guards of two routes may each replace a part

    def add(self, replacement: Replacement, save: Callable[[_Contents], Flow[None]]) -> Flow[None]:
        return self._adding.holding(self._add(replacement, save))

    def take_over(self, left: _Contents, root: RootRun) -> _Contents:
        """Keep and give those of an earlier run's that this or another branch may still lack."""
        due = (m.id for m in _user_messages(root) if _is_due(m, left))
        self._left = {id: left[id] for id in due if id}
        # Some are in the thread but no longer due, as a later message carries them.
        here = {m.id for m in identified_by_position(root.messages) if _is_due(m, left)}
        self._contents = {id: it for id, it in left.items() if id not in here} | self._left
        return dict(self._contents)

    @property
    def were_left(self) -> bool:
        return bool(self._left)

    def made_in(self, messages: list[BaseMessage], root: RootRun) -> list[BaseMessage]:
        """A pattern's `messages`, with what earlier runs left.

        The root's may have no ids, so equal messages are paired from the latest backwards.
        """
        alike = defaultdict(list)
        for original in _user_messages(root):
            alike[content_digest(original)].append(original)

        def made(message: BaseMessage) -> BaseMessage:
            originals = alike[content_digest(message)] if author_of(message) == "user" else None
            if originals and _is_due(original := originals.pop(), self._left):
                return _with_content_for(message, original, self._left)
            return message

        return [made(message) for message in reversed(messages)][::-1]

    def _add(self, replacement: Replacement, save: Callable[[_Contents], Flow[None]]) -> Flow[None]:
        root = RootRun()
        if (reducer := reducer_of(root.channel("messages"))) is None:
            return
        appends = only_appends(reducer)
        # What the guard saw may be the outcome of an earlier replacement, such as a redaction.
        originals = {message.id: message for message in _user_messages(root)}
        now = [
            _with_content_for(m, m, self._contents) if _is_due(m, self._contents) else m
            for m in originals.values()
        ]
        if (seen := _source_of(replacement.old, now, by_content=appends)) is None:
            return
        original = originals[seen.id]
        replacement = replacement._replace(old=with_id(replacement.old, seen.id))
        for edit in edits_for([replacement], [seen]) or edits_for([replacement], [original]):
            self._contents[str(edit.id)] = [content_digest(original), edit.content]
            if appends:
                yield from save(dict(self._contents))
            else:
                root.write_if_cut_short("messages", [edit])


def _user_messages(root: RootRun) -> list[BaseMessage]:
    messages = with_replacements_made(identified_by_position(root.messages))
    return [message for message in messages if author_of(message) == "user"]


def _is_due(message: BaseMessage, contents: _Contents) -> bool:
    return message.id in contents and contents[message.id][0] == content_digest(message)


def _with_content_for(
    message: BaseMessage, original: BaseMessage, contents: _Contents
) -> BaseMessage:
    new = message.model_copy(update={"content": contents[str(original.id)][1]})
    return Replacement.of(message, new).new


def _source_of(
    seen: BaseMessage, messages: list[BaseMessage], *, by_content: bool
) -> BaseMessage | None:
    """The root's message that a guard has `seen`, or a router's part of which it has."""
    found = [message for message in messages if message.id == seen.id]
    if by_content and not found:
        is_part = WHOLE_MESSAGE in seen.response_metadata
        found = [message for message in messages if is_part or message.content == seen.content]
    return found[-1] if found else None
