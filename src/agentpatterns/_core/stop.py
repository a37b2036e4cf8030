"""The signal by which an enclosing limit ends everything below it."""

from collections.abc import Mapping
from contextlib import AbstractContextManager

from langgraph.errors import GraphBubbleUp

from agentpatterns._core.config import configured, current_config, setting
from agentpatterns._core.engine.graphs import may_be_resumed, task_origin

_LATCHES = "__agentpatterns_latches"


class Stop(GraphBubbleUp):
    """A limit was reached. Each pattern on the way up ends `exhausted` and keeps finished writes.

    It is a `GraphBubbleUp` so that `ToolNode` and `RetryPolicy` let it through.
    """

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class Latch:
    """Remembers a stop, so that it holds even where foreign code swallows the exception.

    Attributes:
        first_stop: The `reason` of the turn's first stop, and the `task` that met it. One from
            before a pause lets the paused work finish, as a person may have approved it, but no
            new step starts in the graphs around that task.
    """

    def __init__(self, first_stop: Mapping[str, str] | None = None) -> None:
        self.reason: str | None = None
        self.first_stop = first_stop

    def trip(self, reason: str) -> Stop:
        self.reason = self.reason or reason
        task = setting("checkpoint_ns", "")
        self.first_stop = self.first_stop or {"reason": self.reason, "task": task}
        return Stop(self.reason)

    def reason_here(self) -> str | None:
        if self.reason or not self.first_stop or may_be_resumed(config := current_config()):
            return self.reason
        own_graph = task_origin(config)[0]["configurable"]["checkpoint_ns"]
        return self.first_stop["reason"] if self.first_stop["task"].startswith(own_graph) else None

    def guarding(self) -> AbstractContextManager[None]:
        """Once the latch is tripped, no further step starts inside this block."""
        return configured(configurable={_LATCHES: (*setting(_LATCHES, ()), self)})


def can_be_stopped() -> bool:
    return bool(setting(_LATCHES))


def stop_reason() -> str | None:
    """The enclosing limit that has been reached, if one has."""
    latches: tuple[Latch, ...] = setting(_LATCHES, ())
    for latch in latches:
        if reason := latch.reason_here():
            return reason
    return None


def raise_if_stopped() -> None:
    if reason := stop_reason():
        raise Stop(reason)
