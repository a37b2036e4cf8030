"""The signal by which an enclosing limit ends everything below it."""

from contextlib import AbstractContextManager

from langgraph.errors import GraphBubbleUp

from agentpatterns._core.config import configured, setting

_LATCHES = "__agentpatterns_latches"


class Stop(GraphBubbleUp):
    """A limit was reached. Each pattern on the way up ends `exhausted` and keeps finished writes.

    It is a `GraphBubbleUp` so that `ToolNode` and `RetryPolicy` let it through.
    """

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class Latch:
    """Remembers a stop, so that it holds even where foreign code swallows the exception."""

    def __init__(self) -> None:
        self.reason: str | None = None

    def trip(self, reason: str) -> Stop:
        self.reason = self.reason or reason
        return Stop(self.reason)

    def guarding(self) -> AbstractContextManager[None]:
        """Once the latch is tripped, no further step starts inside this block."""
        return configured(configurable={_LATCHES: (*setting(_LATCHES, ()), self)})


def can_be_stopped() -> bool:
    return bool(setting(_LATCHES))


def stop_reason() -> str | None:
    """The enclosing limit that has been reached, if one has."""
    return next((latch.reason for latch in setting(_LATCHES, ()) if latch.reason), None)


def raise_if_stopped() -> None:
    if reason := stop_reason():
        raise Stop(reason)
