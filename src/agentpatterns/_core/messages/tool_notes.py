"""Calls and results as plain text, as providers refuse the records when no tools are bound.

Both functions take a repaired request, which opens with the user's message, and in which each
reply's calls are followed by their results.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from agentpatterns._core.messages.portable import (
    call_note,
    portable_reply,
    result_as_text,
    result_note,
)
from agentpatterns._core.messages.reading import Content, is_blank, join_contents, with_content
from agentpatterns._langgraph.messages import saying


def with_notes_in_users_turns(request: Sequence[Any]) -> list[BaseMessage]:
    """Tell of each call in the user's turn, where a model will not take it for a way to reply.

    The note is added to the user's message, unless the assistant has spoken since. That halves the
    messages of a conversation with a call in every turn.
    """
    spoken: list[BaseMessage] = []
    said: list[Content] = []  # the content of the last of them, and then its notes
    messages = iter(request)
    for message in messages:
        fields = message.__dict__  # an attribute costs several times as much
        calls = fields.get("tool_calls")
        if not calls or (fields["content"] and not is_blank(message := _words_of(message))):
            if said:
                spoken[-1], said = saying(spoken[-1], join_contents(said, "\n")), []
            spoken.append(message)
        if calls:
            if not said:
                if not isinstance(spoken[-1], HumanMessage):
                    spoken.append(HumanMessage(""))
                said = [spoken[-1].content]
            for call in calls:
                tool = f"{call['name']!r}, called with {call['args']!r}"
                said.append(result_note(next(messages), tool))
    if said:
        spoken[-1] = saying(spoken[-1], join_contents(said, "\n"))
    return spoken


def with_notes_in_place(request: Sequence[BaseMessage]) -> Iterator[BaseMessage]:
    """Give each record a note with its id, for a graph that may edit or remove messages by id."""
    messages = iter(request)
    for message in messages:
        if not (isinstance(message, AIMessage) and message.tool_calls):
            yield message
            continue
        words = _words_of(message)
        for call in message.tool_calls:
            yield with_content(words, join_contents([words.content, call_note(call)], "\n"))
            yield result_as_text(next(messages), call["name"])
            words = AIMessage("")


def _words_of(reply: AIMessage) -> AIMessage:
    return portable_reply(reply, keep_calls=False)
