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
from agentpatterns._core.messages.reading import join_contents, with_content
from agentpatterns._langgraph.messages import varied

_NO_WORDS = HumanMessage("", id=None)


class NoteReader(Reader):
    """Tells of each call in the user's turn, where a model will not take it for a way to reply.

    The note is added to the user's message, unless the assistant has spoken since. That halves the
    messages of a conversation with a call in every turn.
    """

    def __init__(self, provider: str | None) -> None:
        super().__init__(provider)
        self._at = -1  # the place in the dialogue of the message that the latest notes are for
        self._said: list[Any] = []  # its content, and then those notes

    def read(self, history: Sequence[Any]) -> None:
        super().read(history)
        self._write_notes()

    def _take_calls(self, reply: Fields, position: int) -> int:
        history, dialogue, calls = self._history, self.dialogue, reply["tool_calls"]
        if reply["content"]:
            self._take_repaired(history[position], position)
        if reply["invalid_tool_calls"]:
            calls = with_well_formed_calls(history[position]).tool_calls
        if self._is_users_turn:
            dialogue.append(_NO_WORDS)
            self._is_users_turn = False
        if (last := len(dialogue) - 1) != self._at:
            self._write_notes()
            self._at, self._said = last, [text] if (text := dialogue[last].content) else []
        end = due = position + 1  # they differ once a result is out of place
        for call in calls:
            result = history[end] if due == end < len(history) else None
            if type(result) is ToolMessage and result.tool_call_id == call["id"]:
                end += 1
            else:
                result = self._result(call, (position, due - position - 1))
            due += 1
            self._said.append(
                result_note(result, f"{call['name']!r}, called with {call['args']!r}")
            )
        return end

    def _write_notes(self) -> None:
        """Once for each message, as a long loop would otherwise copy its notes over and over."""
        if said := self._said:
            try:
                changes: Fields = {"content": "\n".join(said)}
            except TypeError:  # some are blocks
                changes = {"content": join_contents(said, "\n")}
            if (message := self.dialogue[self._at]) is _NO_WORDS:  # no other run is to share these
                changes |= {"additional_kwargs": {}, "response_metadata": {}}
            self.dialogue[self._at], self._said = varied(message, changes), []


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
