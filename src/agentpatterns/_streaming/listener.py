"""The callback that puts a run's customer-facing tokens on its `custom` stream, in order.

The `messages` stream has the tokens too, but says neither when a call ends nor whether a tool made
it.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage
from langchain_core.outputs import LLMResult
from langgraph.config import get_stream_writer
from langgraph.constants import TAG_NOSTREAM

from agentpatterns._core.engine.graphs import Path, task_path
from agentpatterns._core.voice import VOICE


class Token(NamedTuple):
    call: UUID
    text: str


class CallEnded(NamedTuple):
    """`reply` is None if the call broke off."""

    call: UUID
    reply: BaseMessage | None


class VoiceChanged(NamedTuple):
    """From now on, a graph that the task at `path` runs has this voice."""

    path: Path
    voice: str | None


class Listener(BaseCallbackHandler):
    """Listens to one run."""

    run_inline = True

    def __init__(self) -> None:
        self._voices: dict[Path, str | None] = {}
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
        path, voice = task_path(metadata), self._voice(parent_run_id, metadata)
        if path and voice != self._voices.get(path):
            self._voices[path] = voice
            get_stream_writer()(VoiceChanged(path, voice))

    def on_chat_model_start(
        self, *_: Any, run_id: UUID, parent_run_id: UUID | None = None, **kwargs: Any
    ) -> None:
        is_private = TAG_NOSTREAM in (kwargs.get("tags") or ())
        if not is_private and self._voice(parent_run_id, kwargs["metadata"]) == "speaking":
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

    def _voice(self, parent: UUID | None, metadata: Mapping[str, Any]) -> str | None:
        return "muted" if parent in self._in_tools else metadata.get(VOICE)
