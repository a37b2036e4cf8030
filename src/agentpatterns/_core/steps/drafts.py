"""The words in a step's result, and what is left of the result without them."""

from collections.abc import Sequence
from dataclasses import replace

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from agentpatterns._core.messages.calls import close_open_calls, pair_results
from agentpatterns._core.messages.portable import portable_reply
from agentpatterns._core.messages.reading import author_of, text_of, with_text
from agentpatterns._core.messages.replies import spoken_text, without_thinking
from agentpatterns._core.steps.result import Result

_NOT_RUN = "This call was not run."


def words_in(result: Result, history: Sequence[BaseMessage]) -> list[str]:
    """The text of each assistant message that the step added or rewrote, the latest last."""
    before = {message.id: _words(message) for message in history} if result.edits else {}
    changed = (m for m in (*result.edits, *result.messages) if before.get(m.id) != _words(m))
    return [text for message in changed if (text := _words(message))]


def without_inline_thinking(result: Result) -> Result:
    """Checks do not read `<think>` blocks, so none may go out."""

    def cleaned(message: BaseMessage) -> BaseMessage:
        text = text_of(message)
        has_thinking = _is_assistant(message) and without_thinking(text) != text
        return with_text(message, spoken_text(message)) if has_thinking else message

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


def _words(message: BaseMessage) -> str:
    return spoken_text(message) if _is_assistant(message) else ""


def _is_assistant(message: BaseMessage) -> bool:
    return author_of(message) == "assistant"
