"""How a node can stand for a graph on a server.

tests/patterns/remote fails when an upgrade changes any of it.
"""

import copy
from collections.abc import Mapping
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.pregel.remote import RemoteGraph

from agentpatterns._base.flow import Flow, method
from agentpatterns._base.scope import setting
from agentpatterns._langgraph.tasks import (
    RESUME_MAP,
    checkpointer_of,
    graph_namespace,
    task_namespace,
)

_STREAM = "__pregel_stream"


def answers_by_id() -> Mapping[str, Any]:
    """The resume map that this run was started with. It may name any interrupt that was raised."""
    return setting(RESUME_MAP) or {}


def modes_streamed_from_subgraphs() -> set[str]:
    """What the caller asked for with `stream(subgraphs=True)`."""
    stream = setting(_STREAM)
    return set(stream.modes) if stream else set()


def stream_from_subgraph(path: tuple[str, ...], mode: str, data: Any) -> None:
    """Emit a chunk as a graph that this task runs would, from `path` inside that graph."""
    setting(_STREAM)(((*task_namespace().split("|"), *path), mode, data))


def for_one_run(graph: RemoteGraph, exact_settings: Mapping[str, Any]) -> RemoteGraph:
    """A copy whose stream has the run's id, and which sends `exact_settings` as they are.

    A `RemoteGraph` drops the `metadata` event, and from its settings every `None` and object.
    """
    view: Any = copy.copy(graph)

    def stream_modes(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
        sent, yielded, *rest = graph._get_stream_modes(*args, **kwargs)
        return sent, [*yielded, "metadata"], *rest

    def sanitize(config: RunnableConfig) -> RunnableConfig:
        sent = graph._sanitize_config(config)
        settings = sent["configurable"]
        sent["configurable"] = {**settings, **exact_settings, "thread_id": settings["thread_id"]}
        return sent

    view._get_stream_modes, view._sanitize_config = stream_modes, sanitize
    return cast(RemoteGraph, view)


def saved_value(config: RunnableConfig, key: str) -> Flow[Any]:
    """From the config that `get_state` gives a subgraph, a key of the graph that holds it."""
    thread_id = config["configurable"]["thread_id"]
    around = {"configurable": {"thread_id": thread_id, "checkpoint_ns": graph_namespace(config)}}
    saved = yield from method(checkpointer_of(config), "get_tuple", around)
    return saved and saved.checkpoint["channel_values"].get(key)
