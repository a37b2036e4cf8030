"""Calls and results as plain text, as providers refuse the records when no tools are bound."""

from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from agentpatterns._core.messages.dialogue import Fields, Reader
from agentpatterns._core.messages.portable import (
    call_note,
    portable_reply,
    result_as_text,
    result_note,
    with_well_formed_calls,
)
from agentpatterns._core.messages.reading import Content, join_contents, with_content
from agentpatterns._langgraph.messages import varied

_NO_WORDS = HumanMessage("", id=None)


class NoteReader(Reader):
    """Tells of each call in the user's turn, where a model will not take it for a way to reply.

    The note is added to the user's message, unless the assistant has spoken since. That halves the
    messages of a conversation with a call in every turn.
    """

    _at = -1  # the place in the dialogue of the message that the latest notes are for
    _said: list[Content]  # its content, and then those notes

    def read(self, history: Sequence[Any]) -> None:
        super().read(history)
        self._write_notes()

    def _take_calls(self, reply: Fields, position: int) -> int:
        history, end = self._history, position + 1
        if reply["content"]:
            self._take_repaired(history[position], position)
        if self._is_users_turn or self._at != len(self.dialogue) - 1:
            self._begin_notes()
        calls = reply["tool_calls"]
        if reply["invalid_tool_calls"]:
            calls = with_well_formed_calls(history[position]).tool_calls
        for number, call in enumerate(calls):
            is_in_order = position + 1 + number == end < len(history)
            result = history[end] if is_in_order else None
            if type(result) is ToolMessage and result.tool_call_id == call["id"]:
                end += 1
            else:
                result = self._result(call, (position, number))
            tool = f"{call['name']!r}, called with {call['args']!r}"
            self._said.append(result_note(result, tool))
        return end

    def _begin_notes(self) -> None:
        self._write_notes()
        if self._is_users_turn:
            self.dialogue.append(_NO_WORDS)
            self._is_users_turn = False
        self._at, self._said = len(self.dialogue) - 1, [self.dialogue[-1].content]

    def _write_notes(self) -> None:
        """Once for each message, as a long loop would otherwise copy its notes over and over."""
        if (at := self._at) >= 0:
            changes: Fields = {"content": join_contents(self._said, "\n")}
            if (message := self.dialogue[at]) is _NO_WORDS:  # no other run is to share these
                changes |= {"additional_kwargs": {}, "response_metadata": {}}
            self.dialogue[at], self._at = varied(message, changes), -1


def with_notes_in_place(request: Sequence[BaseMessage]) -> Iterator[BaseMessage]:
    """Give each record of a repaired request a note with its id, for a graph that edits by id."""
    messages = iter(request)
    for message in messages:
        if not (isinstance(message, AIMessage) and message.tool_calls):
            yield message
            continue
        words = portable_reply(message, keep_calls=False)
        for call in message.tool_calls:
            yield with_content(words, join_contents([words.content, call_note(call)], "\n"))
            yield result_as_text(next(messages), call["name"])
            words = AIMessage("")
