"""How a node can stand for a graph on a server.

tests/patterns/remote fails when an upgrade changes any of it.
"""

from collections.abc import Mapping
from typing import Any

from langchain_core.runnables import RunnableConfig

from agentpatterns._base.flow import Flow, method
from agentpatterns._base.scope import setting
from agentpatterns._langgraph.tasks import checkpointer_of, graph_namespace, task_namespace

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
    setting(_STREAM)(((*task_namespace().split("|"), *path), mode, data))


def saved_value(config: RunnableConfig, key: str) -> Flow[Any]:
    """From the config that `get_state` gives a subgraph, a key of the graph that holds it."""
    thread_id = config["configurable"]["thread_id"]
    around = {"configurable": {"thread_id": thread_id, "checkpoint_ns": graph_namespace(config)}}
    saved = yield from method(checkpointer_of(config), "get_tuple", around)
    return saved and saved.checkpoint["channel_values"].get(key)
