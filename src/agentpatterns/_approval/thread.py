"""The thread that a running gate or tool call belongs to."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver

from agentpatterns._approval.ledger import Page
from agentpatterns._core.config import configured, current_config, setting
from agentpatterns._core.engine import checkpointer_of

_THREAD = "__agentpatterns_thread"


@dataclass(frozen=True)
class Thread:
    saver: BaseCheckpointSaver[Any]
    id: str

    @staticmethod
    def current() -> "Thread | None":
        """None if the run has no checkpointer."""
        saver = checkpointer_of(current_config())
        return Thread(saver, str(setting("thread_id"))) if saver else setting(_THREAD)

    def page(self, title: str) -> Page:
        return Page(self.saver, self.id, title)

    def adopting(self) -> AbstractContextManager[None]:
        """Have work that is not checkpointed keep its records with this thread."""
        return configured(configurable={_THREAD: self})
