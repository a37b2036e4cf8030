"""Listening to a run's model and tool calls, and reporting them on its custom stream.

The `messages` stream has the tokens too, but says neither when a call ends nor whether a tool made
it.
"""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage
from langchain_core.outputs import LLMResult
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.config import get_stream_writer
from langgraph.constants import TAG_NOSTREAM
from langgraph.errors import GraphInterrupt

from agentpatterns._core.limits.visibility import LISTENING, VISIBILITY
from agentpatterns._core.messages.reading import blocks_of, phase_of, text_of
from agentpatterns._langgraph.callbacks import TokenRequest
from agentpatterns._langgraph.tasks import Path, effective_config, task_path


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


class ToolChanged(NamedTuple):
    """A tool call is now in this state. One that `raised` may yet be tried again."""

    id: str
    name: str
    state: Literal["started", "paused", "raised", "success", "error"]


class VisibilityTracker(BaseCallbackHandler):
    """Knows which runs are inside a tool or a retriever, as a foreign agent does not mute them."""

    run_inline = True

    def __init__(self) -> None:
        self._in_tools: set[UUID | None] = set()

    def on_tool_start(self, *_: Any, run_id: UUID, **kwargs: Any) -> None:
        self._in_tools.add(run_id)

    def on_retriever_start(self, *_: Any, run_id: UUID, **kwargs: Any) -> None:
        self._in_tools.add(run_id)

    def on_chain_start(
        self, *_: Any, run_id: UUID, parent_run_id: UUID | None = None, **kwargs: Any
    ) -> None:
        if parent_run_id in self._in_tools:
            self._in_tools.add(run_id)

    def visibility(self, callback: Mapping[str, Any]) -> str | None:
        """That of the run which a callback with these arguments starts."""
        if callback.get("parent_run_id") in self._in_tools:
            return "muted"
        return (callback.get("metadata") or {}).get(VISIBILITY)

    def call_visibility(self, callback: Mapping[str, Any]) -> str | None:
        is_kept_off = TAG_NOSTREAM in (callback.get("tags") or ())
        return "muted" if is_kept_off else self.visibility(callback)


class Listener(VisibilityTracker):
    """Listens to one run for its answering calls."""

    def __init__(self) -> None:
        super().__init__()
        self._visibilities: dict[Path, str | None] = {}
        self._speaking: dict[UUID, str | None] = {}  # each call, and the phase of its reply

    def on_chain_start(self, *_: Any, **kwargs: Any) -> None:
        super().on_chain_start(**kwargs)
        path, visibility = task_path(kwargs.get("metadata") or {}), self.visibility(kwargs)
        if path and visibility != self._visibilities.get(path):
            self._visibilities[path] = visibility
            get_stream_writer()(VisibilityChanged(path, visibility))

    def on_chat_model_start(self, *_: Any, run_id: UUID, **kwargs: Any) -> None:
        if self.call_visibility(kwargs) == "speaking":
            self._speaking[run_id] = None

    def on_llm_new_token(self, *_: Any, run_id: UUID, chunk: Any = None, **kwargs: Any) -> None:
        if run_id not in self._speaking or not chunk:
            return
        text, phase = text_of(chunk.message), self._speaking[run_id]
        self._speaking[run_id] = next(filter(None, map(phase_of, blocks_of(chunk.message))), phase)
        if phase and phase != self._speaking[run_id]:  # a new paragraph, as in the whole reply
            text = f"\n\n{text}"
        if text:
            get_stream_writer()(Token(run_id, text))

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        self._end(run_id, reply_in(response))

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        self._end(run_id, None)

    def _end(self, call: UUID, reply: BaseMessage | None) -> None:
        if call in self._speaking:
            del self._speaking[call]
            get_stream_writer()(CallEnded(call, reply))


class ToolListener(BaseCallbackHandler):
    """Listens to one run for its tool calls. The `tools` stream would quote their errors."""

    run_inline = True
    ignore_llm = ignore_chat_model = ignore_chain = ignore_retriever = True

    def __init__(self) -> None:
        self._running: dict[UUID, ToolChanged] = {}

    def on_tool_start(self, serialized: Any, *_: Any, run_id: UUID, **kwargs: Any) -> None:
        if TAG_NOSTREAM not in (kwargs.get("tags") or ()):
            id = str(kwargs.get("tool_call_id") or run_id)
            self._running[run_id] = ToolChanged(id, serialized["name"], "started")
            get_stream_writer()(self._running[run_id])

    def on_tool_end(self, output: Any, *, run_id: UUID, **kwargs: Any) -> None:
        self._end(run_id, "error" if getattr(output, "status", None) == "error" else "success")

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        self._end(run_id, "paused" if isinstance(error, GraphInterrupt) else "raised")

    def _end(self, run_id: UUID, state: Literal["paused", "raised", "success", "error"]) -> None:
        if call := self._running.pop(run_id, None):
            get_stream_writer()(call._replace(state=state))


def reply_in(response: LLMResult) -> BaseMessage | None:
    return getattr(response.generations[0][0], "message", None)


def listening(config: RunnableConfig | None, *more: BaseCallbackHandler) -> RunnableConfig:
    """`config` with what makes a run report its replies. A full merge would set other defaults."""
    scope = LISTENING.setting(True, effective_config(config))
    handlers = [Listener(), TokenRequest(), *more]
    merged = merge_configs(config, {"callbacks": handlers, "configurable": scope})
    return {
        **(config or {}),
        "callbacks": merged["callbacks"],
        "configurable": merged["configurable"],
    }
