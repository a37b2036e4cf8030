"""Calls and results as plain text, as providers refuse the records when no tools are bound."""

from collections.abc import Iterator, Sequence

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from agentpatterns._core.messages.calls import UNKNOWN_TOOL
from agentpatterns._core.messages.dialogue import Fields, Reader
from agentpatterns._core.messages.portable import (
    call_note,
    portable_reply,
    result_as_text,
    result_note,
)
from agentpatterns._core.messages.reading import is_blank, join_contents, with_content
from agentpatterns._langgraph.messages import varied

_NO_WORDS = HumanMessage("", id=None)


class NoteReader(Reader):
    """Tells of each call in the user's turn, where a model will not take it for a way to reply.

    The note is added to the user's message, unless the assistant has spoken since. That halves the
    messages of a conversation with a call in every turn.
    """

    def _take_calls(self, reply: Fields, position: int) -> int:
        """It takes the replies that follow too, for as long as they have calls and no words."""
        history, dialogue = self._history, self.dialogue
        if reply["content"] and (words := self._words(position)):
            dialogue.append(words)
            self._is_users_turn = True
        asked = _NO_WORDS if self._is_users_turn else dialogue.pop()
        said = [asked.content]
        while True:
            asked_at, position = position, position + 1
            for number, call in enumerate(reply["tool_calls"] + reply["invalid_tool_calls"]):
                result = history[position] if position < len(history) else None
                if type(result) is ToolMessage and result.tool_call_id == call["id"]:
                    position += 1
                else:
                    result = self._result(call, (asked_at, number))
                tool = f"{call['name'] or UNKNOWN_TOOL!r}, called with {call['args']!r}"
                said.append(result_note(result, tool))
            reply = history[position].__dict__ if position < len(history) else {}
            if not reply.get("tool_calls") or (reply["content"] and self._words(position)):
                break
        dialogue.append(varied(asked, {"content": join_contents(said, "\n")}))
        self._is_users_turn = False
        return position

    def _words(self, position: int) -> BaseMessage | None:
        words = self._portable(self._history[position], keep_calls=False)
        return None if is_blank(words) else words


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
