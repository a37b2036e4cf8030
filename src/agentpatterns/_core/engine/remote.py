"""How a node can stand for a graph on a server.

tests/patterns/remote fails when an upgrade changes any of it.
"""

from collections.abc import Mapping
from typing import Any

from langchain_core.runnables import RunnableConfig

from agentpatterns._core.config import setting

_RESUME_MAP = "__pregel_resume_map"
_STREAM = "__pregel_stream"


def answers_by_id() -> Mapping[str, Any]:
    """The resume map that this run was started with. It may name any interrupt that was raised."""
    return setting(_RESUME_MAP) or {}


def modes_streamed_from_subgraphs() -> set[str]:
    """What the caller asked for with `stream(subgraphs=True)`."""
    stream = setting(_STREAM)
    return set(stream.modes) if stream else set()


def stream_from_subgraph(path: tuple[str, ...], mode: str, data: Any) -> None:
    """Emit a chunk as a graph that this task runs would, from `path` inside that graph."""
    setting(_STREAM)(((*setting("checkpoint_ns").split("|"), *path), mode, data))


def graph_around(config: RunnableConfig) -> RunnableConfig:
    """From the config that `get_state` gives a subgraph, the address of the graph that holds it."""
    conf = config["configurable"]
    namespace = conf["checkpoint_ns"].rpartition("|")[0]
    return {"configurable": {"thread_id": conf["thread_id"], "checkpoint_ns": namespace}}
