"""What a model is shown of a conversation. Nothing here changes its input."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import count
from typing import Any, TypeGuard

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from agentpatterns._base.stored import FEEDBACK_ID, SYNTHETIC_ID
from agentpatterns._core.messages.calls import (
    calls_of,
    error_result,
    pair_results,
    with_distinct_call_ids,
)
from agentpatterns._core.messages.names import DistinctNames
from agentpatterns._core.messages.plain import is_plain
from agentpatterns._core.messages.portable import (
    calls_as_text,
    portable_reply,
    result_as_text,
    results_as_text,
    standard,
    with_valid_name,
    without_media,
)
from agentpatterns._core.messages.reading import (
    author_of,
    is_blank,
    join_contents,
    text_of,
)
from agentpatterns._core.messages.replies import reply_text
from agentpatterns._langgraph.clients import native_provider

OPENING_PROMPT = "(The conversation begins.)"
CLOSING_PROMPT = "Continue with your part, given the conversation so far."
NO_REPLY = "(No reply yet.)"
FEEDBACK_OPENING = "That reply was not sent, because of these problems:"  # stored in paused runs
NO_RESULT = "No result was recorded for this call. It may or may not have run."

_ELLIPSIS = " … "
_SHORTEST_EXCERPT = 40


def prepare_history(
    messages: Sequence[BaseMessage], *, system: str | None, tools_bound: bool, model: object = None
) -> list[BaseMessage]:
    """Repair any history into a request that providers accept.

    The request has one system message at most, and a user message after it. A user message never
    follows another, or a result, and the assistant's is never last. Each call has its own id and
    one result straight after it; without `tools_bound`, calls and results become text. Reasoning is
    left out, since providers tie it to the request that it came from. Other blocks of a provider's
    own stay only if `model` is that provider's. The same history always gives the same request.
    """
    dialogue: Iterable[BaseMessage]
    if is_plain(messages):
        history = messages
        dialogue = _plain_dialogue(history, tools_bound=tools_bound)
    else:
        history = [standard(message) for message in messages]
        dialogue = _dialogue(history, tools_bound=tools_bound, provider=native_provider(model))
    names = DistinctNames()
    request: list[BaseMessage] = []
    last: type = AIMessage
    for message in dialogue:
        kind = _kind_of(type(message))
        if kind is HumanMessage and last is not AIMessage:
            request.append(AIMessage(NO_REPLY))  # or Mistral and many chat templates refuse it
        if kind is not ToolMessage and message.name:
            message = with_valid_name(message, names.__getitem__)
        request.append(message)
        last = kind
    if not request or isinstance(request[0], AIMessage):
        request.insert(0, HumanMessage(OPENING_PROMPT))
    if isinstance(request[-1], AIMessage):
        request.append(HumanMessage(CLOSING_PROMPT))
    return [*_system_message(history, system), *request]


@cache
def _kind_of(message_class: type) -> type:
    """`isinstance` is slow on messages."""
    kinds = (HumanMessage, AIMessage, ToolMessage, SystemMessage, object)
    return next(kind for kind in kinds if issubclass(message_class, kind))


def _plain_dialogue(history: Sequence[Any], *, tools_bound: bool) -> list[BaseMessage]:
    """What `_dialogue` gives, for a history that `is_plain`."""
    if tools_bound:
        return [message for message in history if type(message) is not SystemMessage]
    dialogue: list[BaseMessage] = []
    for position, message in enumerate(history, 1):
        kind = type(message)
        if kind is AIMessage and (calls := message.tool_calls):
            dialogue.append(calls_as_text(message, message.content, calls))
            dialogue.append(results_as_text(history[position : position + len(calls)], calls))
        elif kind is not ToolMessage and kind is not SystemMessage:
            dialogue.append(message)
    return dialogue


def _dialogue(
    history: Sequence[BaseMessage], *, tools_bound: bool, provider: str | None
) -> Iterator[BaseMessage]:
    results, orphans = pair_results(history)
    taken: set[str] = set()
    spare_ids = (f"call_repaired_{number}" for number in count(1))
    for position, message in enumerate(history):
        if isinstance(message, HumanMessage):
            if not is_blank(message):
                yield message
        elif isinstance(message, AIMessage):
            found = [results.get((position, n)) for n in range(len(calls_of(message)))]
            if found:
                message = with_distinct_call_ids(message, taken, spare_ids)
                taken.update(call["id"] or "" for call in calls_of(message))
            native = provider == message.response_metadata.get("model_provider", "")
            reply = message if native else without_media(message)
            reply = portable_reply(reply, keep_calls=tools_bound, native=native)
            if found or not is_blank(reply):
                yield reply
            if found:
                yield from _results(message, found, tools_bound=tools_bound)
        elif position in orphans and isinstance(message, ToolMessage):
            yield result_as_text(message, message.name)


def _results(
    reply: AIMessage, found: list[ToolMessage | None], *, tools_bound: bool
) -> Iterator[BaseMessage]:
    """One result for each of a reply's calls, or else one message that tells of them all."""
    pairs = [
        (call, result or error_result(call, NO_RESULT))
        for call, result in zip(calls_of(reply), found, strict=True)
    ]
    if not tools_bound:
        yield results_as_text([result for _, result in pairs], calls_of(reply))
        return
    for call, result in pairs:
        has_id = result.tool_call_id == call["id"]
        yield result if has_id else result.model_copy(update={"tool_call_id": call["id"]})


def _system_message(history: Sequence[BaseMessage], system: str | None) -> list[BaseMessage]:
    """The caller's instructions and the history's, each once, as one message or none."""
    kinds = {kind for kind in set(map(type, history)) if _kind_of(kind) is SystemMessage}
    found = [SystemMessage(system or ""), *[m for m in history if type(m) in kinds]]
    distinct = list({str(m.content): m for m in found if not is_blank(m)}.values())
    if len(distinct) > 1:
        return [SystemMessage(join_contents([message.content for message in distinct], "\n\n"))]
    return [with_valid_name(message) for message in distinct]


def without_feedback(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """The real conversation. A retried step is to route and search by that, as it did before."""
    return [message for message in messages if not _is_feedback(message)]


def _is_feedback(message: BaseMessage) -> bool:
    """The id alone does not tell, as a user's own message may have one like it."""
    return (message.id or "").startswith(FEEDBACK_ID) and (
        isinstance(message, AIMessage) or text_of(message).startswith(FEEDBACK_OPENING)
    )


def _is_from_user(message: BaseMessage) -> TypeGuard[HumanMessage]:
    is_made_up = _is_feedback(message) or (message.id or "").startswith(SYNTHETIC_ID)
    return isinstance(message, HumanMessage) and not is_made_up


def last_user_message(messages: Sequence[BaseMessage]) -> HumanMessage | None:
    return next(filter(_is_from_user, reversed(messages)), None)


def split_turn(messages: Sequence[BaseMessage]) -> tuple[list[BaseMessage], list[BaseMessage]]:
    """Earlier turns, and the current one: from the last user message on, or else all."""
    positions = reversed(range(len(messages)))
    start = next((n for n in positions if _is_from_user(messages[n])), 0)
    return list(messages[:start]), list(messages[start:])


def conversation_text(messages: Sequence[BaseMessage], *, max_messages: int, max_chars: int) -> str:
    """The latest user and assistant messages, oldest first, in at most `max_chars` characters.

    Each is put on one line, so that no text can start another speaker's. The oldest that is shown
    may lose its middle.
    """
    lines: list[str] = []
    room = max_chars
    for message in reversed(messages):
        if len(lines) >= max_messages or (lines and room < _SHORTEST_EXCERPT):
            break
        if not _is_feedback(message) and (line := _spoken_line(message)):
            lines.append(shorten(line, room))
            room -= len(line) + 1
    return "\n".join(reversed(lines))


def _spoken_line(message: BaseMessage) -> str | None:
    if author_of(message) == "user":
        speaker, words = "User:", text_of(message).split()
    elif author_of(message) == "assistant":
        speaker, words = "Assistant:", reply_text(message).split()
    else:
        return None
    return " ".join([speaker, *words]) if words else None


def shorten(line: str, length: int) -> str:
    """Keep both ends: a long message tends to put its question first or last."""
    if len(line) <= length or length < _SHORTEST_EXCERPT:
        return line[:length]
    half = (length - len(_ELLIPSIS)) // 2
    return line[:half] + _ELLIPSIS + line[-half:]
