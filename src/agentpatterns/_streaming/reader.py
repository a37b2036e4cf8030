"""Reading a run's streams for what the customer is to see.

The `messages` stream has the tokens too, but says neither when a call ends nor whether a tool made
it.
"""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import LLMResult
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.config import get_stream_writer
from langgraph.constants import TAG_NOSTREAM
from langgraph.types import Command

from agentpatterns._base.values import fields_of
from agentpatterns._core.limits.visibility import LISTENING, SPOKEN, VISIBILITY
from agentpatterns._core.messages.portable import standard
from agentpatterns._langgraph.graphs import is_subgraph_node, overwritten
from agentpatterns._langgraph.tasks import Path, effective_config, started_by, task_path
from agentpatterns._streaming.reply_queue import ReplyQueue

STREAM_OPTIONS: dict[str, Any] = {
    "stream_mode": ["custom", "values", "updates", "messages"],  # the last only makes models stream
    "subgraphs": True,
    "version": "v1",
}


class Token(NamedTuple):
    call: UUID
    text: str


class CallEnded(NamedTuple):
    """`reply` is None if the call broke off."""

    call: UUID
    reply: BaseMessage | None


class VisibilityChanged(NamedTuple):
    """From now on, a graph that the task at `path` runs has this visibility."""

    path: Path
    visibility: str | None


class Listener(BaseCallbackHandler):
    """Listens to one run."""

    run_inline = True

    def __init__(self) -> None:
        self._visibilities: dict[Path, str | None] = {}
        self._in_tools: set[UUID | None] = set()  # a foreign agent does not mute its tools
        self._speaking: dict[UUID, UUID | None] = {}  # each answering call, and what made it

    def on_tool_start(self, *_: Any, run_id: UUID, **kwargs: Any) -> None:
        self._in_tools.add(run_id)

    def on_retriever_start(self, *_: Any, run_id: UUID, **kwargs: Any) -> None:
        self._in_tools.add(run_id)

    def on_chain_start(
        self, *_: Any, run_id: UUID, parent_run_id: UUID | None = None, **kwargs: Any
    ) -> None:
        metadata = kwargs.get("metadata") or {}
        if parent_run_id in self._in_tools:
            self._in_tools.add(run_id)
        path, visibility = task_path(metadata), self._visibility(parent_run_id, metadata)
        if path and visibility != self._visibilities.get(path):
            self._visibilities[path] = visibility
            get_stream_writer()(VisibilityChanged(path, visibility))

    def on_chat_model_start(
        self, *_: Any, run_id: UUID, parent_run_id: UUID | None = None, **kwargs: Any
    ) -> None:
        is_private = TAG_NOSTREAM in (kwargs.get("tags") or ())
        if not is_private and self._visibility(parent_run_id, kwargs["metadata"]) == "speaking":
            self._speaking[run_id] = parent_run_id

    def on_llm_new_token(self, *_: Any, run_id: UUID, chunk: Any = None, **kwargs: Any) -> None:
        if run_id in self._speaking and chunk and chunk.message.text:
            get_stream_writer()(Token(run_id, str(chunk.message.text)))

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        self._end(run_id, getattr(response.generations[0][0], "message", None))

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        self._end(run_id, None)

    def _end(self, call: UUID, reply: BaseMessage | None) -> None:
        if call in self._speaking:
            del self._speaking[call]
            get_stream_writer()(CallEnded(call, reply))

    def _visibility(self, parent: UUID | None, metadata: Mapping[str, Any]) -> str | None:
        return "muted" if parent in self._in_tools else metadata.get(VISIBILITY)


class Reader:
    """Lets text in from three places, and from nowhere else.

    They are the tokens of answering calls, the replies that patterns announce, and the `messages`
    of the graphs that hold the conversation: the root, its subgraph nodes, and steps.
    """

    def __init__(self, graph: object, input: Any) -> None:
        self._graph = graph
        self._is_resume = input is None or isinstance(input, Command)
        self._queue = ReplyQueue()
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

    def rest(self) -> Iterator[str]:
        return self._queue.speak(to_the_end=True)

    def _read_event(self, path: Path, event: Any) -> None:
        if isinstance(event, Token):
            self._queue.token(*event)
        elif isinstance(event, CallEnded):
            self._queue.end_call(*event)
        elif isinstance(event, VisibilityChanged):
            self._visibilities[event.path] = event.visibility
        elif isinstance(event, dict) and self._visibility(path) != "muted":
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
        has_announced = self._is_resume and is_pattern and self._visibility(path) != "muted"
        return has_announced or self._is_heard(path)

    def _visibility(self, path: Path) -> str | None:
        return self._visibilities.get(started_by(path))


def listening(config: RunnableConfig | None) -> RunnableConfig:
    """`config` with what makes a run report its replies. A full merge would set other defaults."""
    scope = LISTENING.setting(True, effective_config(config))
    merged = merge_configs(config, {"callbacks": [Listener()], "configurable": scope})
    return {
        **(config or {}),
        "callbacks": merged["callbacks"],
        "configurable": merged["configurable"],
    }


def _replies(path: Path, state: Any) -> Iterator[tuple[BaseMessage, Hashable]]:
    """The assistant messages of a state or an update, each with its place."""
    messages = overwritten((fields_of(state) or {}).get("messages") or [])[1]
    for position, entry in enumerate(messages if isinstance(messages, list) else [messages]):
        if isinstance(message := standard(entry), AIMessage):
            yield message, (path, position, str(message.text))
