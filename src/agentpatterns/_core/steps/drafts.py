"""The words in a step's result, and what is left of the result without them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from agentpatterns._core.messages.calls import close_open_calls, pair_results
from agentpatterns._core.messages.portable import portable_reply, standard
from agentpatterns._core.messages.replies import reply_text
from agentpatterns._core.steps.result import Result

MessageT = TypeVar("MessageT", bound=BaseMessage)

_NOT_RUN = "This call was not run."
_INLINE_THINKING = re.compile(r"\A\s*<think(?:ing)?>|</think(?:ing)?>", re.IGNORECASE)


def spoken_text(message: BaseMessage) -> str:
    """The words of a reply as they go out. One that merely mentions `<think>` loses nothing."""
    return reply_text(message) if _INLINE_THINKING.search(message.text) else message.text.strip()


def words_in(result: Result, history: Sequence[BaseMessage]) -> list[str]:
    """The text of each assistant message that the step added or rewrote, the latest last."""
    before = {message.id: _words(message) for message in history} if result.edits else {}
    changed = (m for m in (*result.edits, *result.messages) if before.get(m.id) != _words(m))
    return [text for message in changed if (text := _words(message))]


def without_inline_thinking(result: Result) -> Result:
    """Checks do not read `<think>` blocks, so none may go out."""

    def cleaned(message: BaseMessage) -> BaseMessage:
        has_thinking = _is_assistant(message) and _INLINE_THINKING.search(message.text)
        return with_text(message, reply_text(message)) if has_thinking else message

    return replace(
        result, messages=[*map(cleaned, result.messages)], edits=[*map(cleaned, result.edits)]
    )


def tool_records(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """The calls that were answered and their results, without a word of the assistant's."""
    answered = {position for position, _ in pair_results(messages)[0]}
    records: list[BaseMessage] = []
    for position, message in enumerate(messages):
        if isinstance(message, ToolMessage):
            records.append(message)
        elif isinstance(message, AIMessage) and position in answered:
            records.append(with_text(portable_reply(message, keep_calls=True), ""))
    return [*records, *close_open_calls(records, _NOT_RUN)]


def with_text(message: MessageT, text: str) -> MessageT:
    """A copy that says `text`. Its other blocks stay."""
    if isinstance(message.content, str):
        return message.model_copy(update={"content": text})
    others = [b for b in message.content if isinstance(b, Mapping) and b.get("type") != "text"]
    words = [{"type": "text", "text": text}] if text else []
    return message.model_copy(update={"content": [*others, *words] if others else text})


def _words(message: BaseMessage) -> str:
    return spoken_text(message) if _is_assistant(message) else ""


def _is_assistant(message: BaseMessage) -> bool:
    return isinstance(standard(message), AIMessage)
