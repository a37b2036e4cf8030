"""Which of the text that a run produces is meant for the customer, and when it may be shown."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from langchain_core.messages import AIMessage, BaseMessage
from langgraph.config import get_stream_writer

from agentpatterns._base.scope import ScopeKey, configured, current_config
from agentpatterns._langgraph.callbacks import feeds_messages_stream, mark_as_streamed

VISIBILITY = "agentpatterns_voice"  # in metadata: unset, "speaking", "muted" or one of the next two
GUARDED, GUARDED_SPEAKING = "guarded", "guarded speaking"  # as the first two, but heard by a guard
AUDIBLE = (None, "speaking")
# Tells a listening reader of a reply that was added before the graph began to run.
ANNOUNCE_EARLY = ScopeKey[Callable[[BaseMessage], object] | None](None)
LISTENING = ScopeKey(False)  # whether to announce replies
SPOKEN = "agentpatterns_spoken"  # on the custom stream: ids that are not to be announced
GIVEN_UP = "agentpatterns_given_up"  # on the custom stream: the id of a call that timed out
_ANNOUNCE_TO_GUARD = ScopeKey[Callable[[BaseMessage], None]](lambda message: None)


def _visibility() -> str | None:
    visibility: str | None = current_config().get("metadata", {}).get(VISIBILITY)
    return visibility


def is_muted() -> bool:
    return _visibility() not in AUDIBLE


def is_heard() -> bool:
    """Whether a reply that is made here goes straight to a user who is streaming it."""
    return LISTENING.get() and not is_muted()


def speaking() -> AbstractContextManager[None]:
    """Mark the tokens produced inside the block as the reply, unless an enclosing block mutes."""
    marked = {None: "speaking", GUARDED: GUARDED_SPEAKING}.get(_visibility())
    return configured(metadata={VISIBILITY: marked} if marked else None)


def muted() -> AbstractContextManager[None]:
    """Mark everything inside the block as work in progress. The `messages` stream still has it."""
    return configured(metadata={VISIBILITY: "muted"})


@contextmanager
def held() -> Iterator[None]:
    """Keep everything inside the block off the `messages` stream, foreign nodes' output too."""
    with muted(), configured(keep_callback=lambda handler: not feeds_messages_stream(handler)):
        yield


@contextmanager
def guarded(announce_to: Callable[[BaseMessage], None]) -> Iterator[None]:
    """Like `held`, but the block still marks and announces its replies, for a guard to pass on."""
    with held(), configured(metadata={VISIBILITY: GUARDED}), _ANNOUNCE_TO_GUARD.set(announce_to):
        yield


def keep_off_stream(value: object) -> None:
    """For data under a public key, whose messages the `messages` stream would take for replies."""
    handlers = getattr(current_config().get("callbacks"), "handlers", ())
    for handler in filter(feeds_messages_stream, handlers):
        parts = value if isinstance(value, list | tuple) else [value]
        for message in (part for part in parts if isinstance(part, BaseMessage)):
            message.id = message.id or str(uuid.uuid4())  # as the stream itself would
            mark_as_streamed(handler, [message.id])


def announce(messages: Sequence[BaseMessage]) -> None:
    """Report published replies: the `messages` stream omits one whose tokens it has carried."""
    if LISTENING.get() and _visibility() != "muted":
        for reply in (message for message in messages if isinstance(message, AIMessage)):
            if is_muted():
                _ANNOUNCE_TO_GUARD.get()(reply)
            else:
                get_stream_writer()({VISIBILITY: reply})


def announce_timeout(call_id: str | None) -> None:
    """Report a tool call that was cancelled or abandoned, as it never reports its own end."""
    if LISTENING.get():
        get_stream_writer()({GIVEN_UP: call_id})


def mark_spoken(messages: Sequence[BaseMessage]) -> None:
    """Report replies that streamed when they were made, which may be a run before this one."""
    if is_heard():
        get_stream_writer()({SPOKEN: [message.id for message in messages]})
