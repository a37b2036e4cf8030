"""Reading a run's streams for the text that the user is to see."""

from collections.abc import Hashable, Iterator
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableConfig

from agentpatterns._base.flow import Flow
from agentpatterns._base.values import fields_of
from agentpatterns._core.limits.visibility import ANNOUNCE_EARLY, AUDIBLE, SPOKEN, VISIBILITY
from agentpatterns._core.messages.portable import standard
from agentpatterns._core.messages.reading import text_of
from agentpatterns._core.turns.turn import SHOWN_WORDS
from agentpatterns._langgraph.graphs import is_subgraph_node, overwritten
from agentpatterns._langgraph.tasks import Path, is_resume, started_by
from agentpatterns._streaming.listener import CallEnded, Token, VisibilityChanged, listening
from agentpatterns._streaming.reply_queue import ReplyQueue
from agentpatterns._streaming.sentences import Released


class Reader:
    """Lets text in from four places, and from nowhere else.

    They are the tokens of answering calls, the sentences that a guard releases, the replies that
    patterns announce, and the `messages` of the graphs that hold the conversation: the root, its
    subgraph nodes, and steps.

    Attributes:
        config: What to run the graph with.
    """

    def __init__(
        self, graph: object, input: Any, config: RunnableConfig | None, *more: BaseCallbackHandler
    ) -> None:
        self._graph = graph
        self._is_resume = is_resume(input)
        self._queue = ReplyQueue()
        self.config = listening(config, *more)
        self.config["configurable"].update(SHOWN_WORDS.setting(self._queue.shown, self.config))
        self.config["configurable"].update(ANNOUNCE_EARLY.setting(self._queue.publish, self.config))
        self._visibilities: dict[Path, str | None] = {}
        self._begun: set[Path] = set()

    def read(self, path: Path, mode: str, chunk: Any) -> Iterator[str]:
        if mode == "custom":
            self._read_event(path, chunk)
        elif mode == "values":
            self._read_state(path, chunk)
        elif mode == "updates" and chunk.get("__metadata__", {}).get("cached"):
            for update in chunk.values():  # of a node that finished before the pause
                if self._is_resume and self._was_heard(path, update):
                    self._skip(path, update)
        return self._queue.speak()

    def rest(self) -> Flow[list[str]]:
        yield from ()
        return list(self._queue.speak(to_the_end=True))

    def is_audible(self, path: Path) -> bool:
        """Whether the graph at `path` works for the user, and not for a tool or a guard."""
        return self._visibility(path) in AUDIBLE

    def _read_event(self, path: Path, event: Any) -> None:
        if isinstance(event, Token):
            self._queue.token(*event)
        elif isinstance(event, CallEnded):
            self._queue.end_call(*event)
        elif isinstance(event, VisibilityChanged):
            self._visibilities[event.path] = event.visibility
        elif isinstance(event, Released) and self.is_audible(path):
            self._queue.release(*event)
        elif isinstance(event, dict) and self.is_audible(path):
            self._queue.skip(*event.get(SPOKEN, ()))
            if VISIBILITY in event:
                self._queue.publish(event[VISIBILITY])

    def _read_state(self, path: Path, state: Any) -> None:
        if path not in self._begun:  # the history, and what was said before a pause
            self._begun.add(path)
            if self._was_heard(path, state):
                self._skip(path, state)
        elif self._is_heard(path):
            for message, place in _replies(path, state):
                self._queue.publish(message, place)

    def _skip(self, path: Path, state: Any) -> None:
        self._queue.skip(*(message.id or place for message, place in _replies(path, state)))

    def _is_heard(self, path: Path) -> bool:
        return self._visibility(path) == "speaking" or is_subgraph_node(self._graph, path)

    def _was_heard(self, path: Path, state: Any) -> bool:
        is_pattern = isinstance(state, dict) and "outcome" in state
        has_announced = self._is_resume and is_pattern and self.is_audible(path)
        return has_announced or self._is_heard(path)

    def _visibility(self, path: Path) -> str | None:
        return self._visibilities.get(started_by(path))


def _replies(path: Path, state: Any) -> Iterator[tuple[BaseMessage, Hashable]]:
    """The assistant messages of a state or an update, each with its place."""
    messages = overwritten((fields_of(state) or {}).get("messages") or [])[1]
    for position, entry in enumerate(messages if isinstance(messages, list) else [messages]):
        if isinstance(message := standard(entry), AIMessage):
            yield message, (path, position, text_of(message))
