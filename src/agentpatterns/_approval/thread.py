"""The thread that a running gate or tool call belongs to."""

from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver

from agentpatterns._approval.ledger import Page
from agentpatterns._core.config import current_config, setting
from agentpatterns._core.engine.graphs import checkpointer_of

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

    def adopt(self, config: RunnableConfig) -> RunnableConfig:
        """Have a run that is not checkpointed keep its records with this thread."""
        return {**config, "configurable": {**config.get("configurable", {}), _THREAD: self}}
