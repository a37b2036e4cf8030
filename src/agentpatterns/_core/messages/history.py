"""What a model is shown of a conversation. Nothing here changes its input."""

from collections.abc import Sequence
from typing import TypeGuard

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from agentpatterns._base.stored import FEEDBACK_ID, SYNTHETIC_ID
from agentpatterns._base.values import same_objects
from agentpatterns._core.messages.dialogue import Reader, RecordReader
from agentpatterns._core.messages.portable import standard, with_valid_name
from agentpatterns._core.messages.reading import author_of, is_blank, join_contents, text_of
from agentpatterns._core.messages.replies import reply_text
from agentpatterns._core.messages.tool_notes import NoteReader
from agentpatterns._langgraph.clients import native_provider

OPENING_PROMPT = "(The conversation begins.)"
CLOSING_PROMPT = "Continue with your part, given the conversation so far."
FEEDBACK_OPENING = "That reply was not sent, because of these problems:"  # stored in paused runs

_USUAL = frozenset({HumanMessage, AIMessage, ToolMessage, SystemMessage})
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
    return _request(_read(messages, native_provider(model), tools_bound=tools_bound), system)


class GrowingHistory:
    """Prepares requests with no tools. If one only adds words to the last, it reads only those."""

    _last: tuple[Sequence[BaseMessage], Reader] | None = None

    def prepare(
        self, messages: Sequence[BaseMessage], *, system: str, model: object
    ) -> list[BaseMessage]:
        """What `prepare_history` gives, unless a message has been changed in place."""
        provider = native_provider(model)
        earlier, reader = self._last or ((), None)
        if not (
            reader
            and reader.provider == provider
            and same_objects(earlier, messages[: len(earlier)])
            and reader.read_on(messages[len(earlier) :])
        ):
            reader = _read(messages, provider, tools_bound=False)
        self._last = messages, reader
        return _request(reader, system)


def _read(messages: Sequence[BaseMessage], provider: str | None, *, tools_bound: bool) -> Reader:
    if not _USUAL.issuperset(map(type, messages)):
        messages = [standard(message) for message in messages]
    reader = RecordReader(provider) if tools_bound else NoteReader(provider)
    reader.read(messages)
    return reader


def _request(reader: Reader, system: str | None) -> list[BaseMessage]:
    own = [SystemMessage(system)] if system else []
    request = _as_one([*own, *reader.instructions])
    if not reader.dialogue or isinstance(reader.dialogue[0], AIMessage):
        request.append(HumanMessage(OPENING_PROMPT))
    request += reader.dialogue
    if isinstance(request[-1], AIMessage):
        request.append(HumanMessage(CLOSING_PROMPT))
    return request


def _as_one(instructions: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Each of the system messages once, as one message or none."""
    distinct = list({str(m.content): m for m in instructions if not is_blank(m)}.values())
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


def split_turn(messages: list[BaseMessage]) -> tuple[list[BaseMessage], list[BaseMessage]]:
    """Earlier turns, and the current one: from the last user message on, or else all."""
    positions = reversed(range(len(messages)))
    start = next((n for n in positions if _is_from_user(messages[n])), 0)
    return messages[:start], messages[start:]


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
