"""The signal by which an enclosing limit ends everything below it."""

from collections.abc import Mapping
from contextlib import AbstractContextManager

from langgraph.errors import GraphBubbleUp

from agentpatterns._base.scope import ScopeKey, current_config
from agentpatterns._langgraph.tasks import graph_namespace, may_be_resumed, task_namespace

_FLAGS: "ScopeKey[tuple[StopFlag, ...]]" = ScopeKey(())


class Stop(GraphBubbleUp):
    """A limit was reached. Each pattern on the way up ends `exhausted` and keeps finished writes.

    It is a `GraphBubbleUp` so that `ToolNode` and `RetryPolicy` let it through.
    """

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class StopFlag:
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
        task = task_namespace()
        self.first_stop = self.first_stop or {"reason": self.reason, "task": task}
        return Stop(self.reason)

    def reason_here(self) -> str | None:
        if self.reason or not self.first_stop or may_be_resumed(config := current_config()):
            return self.reason
        own_graph = graph_namespace(config)
        return self.first_stop["reason"] if self.first_stop["task"].startswith(own_graph) else None

    def guarding(self) -> AbstractContextManager[None]:
        """Once the flag is tripped, no further step starts inside this block."""
        return _FLAGS.set((*_FLAGS.get(), self))


def can_be_stopped() -> bool:
    return bool(_FLAGS.get())


def stop_reason() -> str | None:
    """The enclosing limit that has been reached, if one has."""
    for stop_flag in _FLAGS.get():
        if reason := stop_flag.reason_here():
            return reason
    return None


def raise_if_stopped() -> None:
    if reason := stop_reason():
        raise Stop(reason)
