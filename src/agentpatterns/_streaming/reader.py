"""Reading a run's streams for what the customer is to see."""

from collections.abc import Hashable, Iterator
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.types import Command

from agentpatterns._core.engine.graphs import Path, is_subgraph_node, overwritten, started_by
from agentpatterns._core.state.keys import fields_of
from agentpatterns._core.voice import LISTENING, SPOKEN, VOICE
from agentpatterns._models.portable import standard
from agentpatterns._streaming.listener import CallEnded, Listener, Token, VoiceChanged
from agentpatterns._streaming.narrator import Narrator

STREAM_OPTIONS: dict[str, Any] = {
    "stream_mode": ["custom", "values", "updates", "messages"],  # the last only makes models stream
    "subgraphs": True,
    "version": "v1",
}


class Reader:
    """Lets text in from three places, and from nowhere else.

    They are the tokens of answering calls, the replies that patterns announce, and the `messages`
    of the graphs that hold the conversation: the root, its subgraph nodes, and steps.
    """

    def __init__(self, graph: object, input: Any) -> None:
        self._graph = graph
        self._is_resume = input is None or isinstance(input, Command)
        self._narrator = Narrator()
        self._voices: dict[Path, str | None] = {}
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
        return self._narrator.speak()

    def rest(self) -> Iterator[str]:
        return self._narrator.speak(to_the_end=True)

    def _read_event(self, path: Path, event: Any) -> None:
        if isinstance(event, Token):
            self._narrator.token(*event)
        elif isinstance(event, CallEnded):
            self._narrator.end_call(*event)
        elif isinstance(event, VoiceChanged):
            self._voices[event.path] = event.voice
        elif isinstance(event, dict) and self._voice(path) != "muted":
            self._narrator.skip(*event.get(SPOKEN, ()))
            if VOICE in event:
                self._narrator.publish(event[VOICE])

    def _read_state(self, path: Path, state: Any) -> None:
        if path not in self._begun:  # the history, and what was said before a pause
            self._begun.add(path)
            if self._was_heard(path, state):
                self._skip(path, state)
        elif self._is_heard(path):
            for message, place in _replies(path, state):
                self._narrator.publish(message, place)

    def _skip(self, path: Path, state: Any) -> None:
        self._narrator.skip(*(message.id or place for message, place in _replies(path, state)))

    def _is_heard(self, path: Path) -> bool:
        return self._voice(path) == "speaking" or is_subgraph_node(self._graph, path)

    def _was_heard(self, path: Path, state: Any) -> bool:
        is_pattern = isinstance(state, dict) and "outcome" in state
        has_announced = self._is_resume and is_pattern and self._voice(path) != "muted"
        return has_announced or self._is_heard(path)

    def _voice(self, path: Path) -> str | None:
        return self._voices.get(started_by(path))


def listening(config: RunnableConfig | None) -> RunnableConfig:
    """`config` with what makes a run report its replies. A full merge would set other defaults."""
    merged = merge_configs(config, {"callbacks": [Listener()], "configurable": {LISTENING: True}})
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
