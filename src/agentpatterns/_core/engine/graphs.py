"""How LangGraph addresses tasks, reads state, streams and runs tools."""

import copy
import os
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias, TypeVar

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import ToolCall
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.channels import BaseChannel
from langgraph.checkpoint.base import Checkpoint
from langgraph.constants import CONFIG_KEY_CHECKPOINTER, END, START, TASKS
from langgraph.prebuilt import ToolNode, ToolRuntime
from langgraph.pregel import Pregel
from langgraph.pregel._messages import StreamMessagesHandler
from langgraph.store.base import Item
from langgraph.store.memory import InMemoryStore
from langgraph.types import Overwrite, Send

from agentpatterns._core.config import current_config

GraphT = TypeVar("GraphT", bound=Pregel[Any, Any, Any, Any])
Path: TypeAlias = tuple[str, ...]  # a namespace, as `stream(subgraphs=True)` reports it

_TASK_ID = "__pregel_task_id"
_READ = "__pregel_read"
_RESUMING = "__pregel_resuming"
_SENT = "__pregel_push"
_TRIGGER = "branch:to:"
_OVERWRITE = "__overwrite__"
_COORDINATES = ("thread_id", "checkpoint_ns", "checkpoint_id", "checkpoint_map")
_RESERVED_WORDS = {START, END, "configurable", *_COORDINATES[1:]}
_SYNC_REFUSALS = (
    "No synchronous function provided",
    "Cannot invoke a coroutine function synchronously",
    "does not support sync invocation",
)


class DefaultLimit(int):
    """A recursion limit that nobody chose."""


# Spelled out for children, because a RunnableLambda or a tool fills an empty one in with 25.
DEFAULT_RECURSION_LIMIT = DefaultLimit(os.getenv("LANGGRAPH_DEFAULT_RECURSION_LIMIT", "10007"))


def effective_config(*configs: RunnableConfig | None) -> dict[str, Any]:
    """What a graph makes of the ambient config and `configs`. Callbacks and tags are not merged."""
    ambient = current_config()
    given = [config for config in configs if config]
    # Naming a thread or a checkpoint starts a run of its own, even inside a node.
    detached = any(c.get("configurable", {}).get(key) for c in given for key in _COORDINATES)
    merged: dict[str, Any] = {**ambient, "configurable": {}} if detached else {**ambient}
    for config in given:
        for key, value in config.items():
            if key in ("configurable", "metadata") and isinstance(value, Mapping):
                merged[key] = {**merged.get(key, {}), **value}
            elif key not in RunnableConfig.__annotations__:
                merged["configurable"] = {**merged.get("configurable", {}), key: value}
            elif value is not None:
                merged[key] = value
    return merged


def calling_node(config: Mapping[str, Any] | None) -> str | None:
    """The node whose task this config belongs to, or None outside a graph."""
    if not config or _TASK_ID not in config.get("configurable", {}):
        return None
    namespace: str = config["configurable"]["checkpoint_ns"]
    return namespace.rpartition("|")[2].partition(":")[0]


def task_path(metadata: Mapping[str, Any]) -> Path:
    """The path of the task in which a callback with this metadata is called; `()` outside any."""
    namespace = metadata.get("langgraph_checkpoint_ns")
    return started_by(tuple(namespace.split("|"))) if namespace else ()


def started_by(graph_path: Path) -> Path:
    """The path of the task that runs a graph. A task's later graphs have a number added to it."""
    return tuple(part for part in graph_path if not part.isdigit())


def is_subgraph_node(root: object, graph_path: Path) -> bool:
    """Whether the graph at this path is `root`, or was given to `add_node` all the way up to it."""
    graph = root
    for part in graph_path:
        node = graph.nodes.get(part.partition(":")[0]) if isinstance(graph, Pregel) else None
        graph = node and node.bound
    return isinstance(graph, Pregel)


def checkpointer_of(config: RunnableConfig) -> Any:
    """The saver that a node's run writes to, or None."""
    return config.get("configurable", {}).get(CONFIG_KEY_CHECKPOINTER)


def task_origin(config: RunnableConfig) -> tuple[RunnableConfig, str]:
    """The checkpoint that a task started from, and the task's id. A resume has the same two."""
    conf = config["configurable"]
    namespace = conf["checkpoint_ns"].rpartition("|")[0]
    checkpoint = {
        "thread_id": str(conf["thread_id"]),
        "checkpoint_ns": namespace,
        "checkpoint_id": conf["checkpoint_map"][namespace],
    }
    return {"configurable": {**conf, **checkpoint}}, conf[_TASK_ID]


def may_be_resumed(config: RunnableConfig) -> bool:
    """False if this task is certainly running for the first time."""
    return bool(config["configurable"].get(_RESUMING))


def was_sent(config: RunnableConfig) -> bool:
    """Whether a `Send` started this task, so that its input is a payload and not the state."""
    return bool(config["metadata"]["langgraph_path"][0] == _SENT)


def read_state(config: RunnableConfig, keys: Iterable[str]) -> dict[str, Any]:
    """The state as it was when the task's superstep began."""
    return dict(config["configurable"][_READ](list(keys)))


def channels_of_caller(config: Mapping[str, Any]) -> Mapping[str, object]:
    """The channels of the graph whose task this config belongs to."""
    channels: Mapping[str, object] = config["configurable"][_READ].args[1]
    return channels


def waiting_tasks(checkpoint: Checkpoint) -> list[str | Send]:
    """The nodes and `Send`s that run next from a checkpoint."""
    values = checkpoint["channel_values"]
    nodes = [key.removeprefix(_TRIGGER) for key in values if key.startswith(_TRIGGER)]
    return [*nodes, *values.get(TASKS, ())]


def overwrite(value: Any) -> dict[str, Any]:
    """`Overwrite(value)` as plain data, which every saver can store."""
    return {_OVERWRITE: value}


def overwritten(write: Any) -> tuple[bool, Any]:
    """Whether a write bypasses its reducer, and the value that it carries."""
    if isinstance(write, Overwrite):
        return True, write.value
    if isinstance(write, dict) and len(write) == 1 and _OVERWRITE in write:
        return True, write[_OVERWRITE]
    return False, write


def with_channel(graph: GraphT, key: str, channel: BaseChannel[Any, Any, Any]) -> GraphT:
    """A cheap copy of a compiled graph, whose runs build the channel `key` from `channel`."""
    twin = copy.copy(graph)
    twin.channels = {**graph.channels, key: channel}
    return twin


def tools_of(graph: object) -> list[BaseTool]:
    """The tools in a compiled graph's own `ToolNode`s, as `create_agent`'s has one."""
    actions = [node.bound for node in graph.nodes.values()] if isinstance(graph, Pregel) else []
    return [tool for a in actions if isinstance(a, ToolNode) for tool in a.tools_by_name.values()]


def sees_state(node: ToolNode, tool: str) -> bool:
    """Whether a tool takes the state, a key of it, or a runtime that holds it."""
    injected = node._injected_args[tool]
    return bool(injected.state or injected.runtime)


def with_injected_arguments(
    node: ToolNode, call: ToolCall, runtime: ToolRuntime[Any, Any]
) -> ToolCall:
    """`call` with the state, store and runtime that its tool takes, and none that a model forged.

    Invoking the node would also start a thread for each call, and refuse a bare `Command`.
    """
    return node._inject_tool_args(call, runtime)


def is_langchain_agent(graph: object) -> bool:
    """Whether `create_agent` built it, so that it sends its `messages` to a model as they are."""
    metadata = (graph.config or {}).get("metadata", {}) if isinstance(graph, Pregel) else {}
    return bool(metadata.get("ls_integration") == "langchain_create_agent")


def feeds_messages_stream(handler: BaseCallbackHandler) -> bool:
    return isinstance(handler, StreamMessagesHandler)


def mark_as_streamed(handler: BaseCallbackHandler, ids: Iterable[str]) -> None:
    """Have the `messages` stream pass over these messages when a node returns them."""
    if isinstance(handler, StreamMessagesHandler):
        handler.seen.update(ids)


def refuses_sync_call(error: BaseException) -> bool:
    """Whether an async-only node, Runnable or tool raised this on being called synchronously."""
    return isinstance(error, TypeError | NotImplementedError) and (
        type(error).__module__ == "builtins" and any(text in str(error) for text in _SYNC_REFUSALS)
    )


def is_reserved_node_name(name: str) -> bool:
    return name in _RESERVED_WORDS or name.startswith("__")


def items_in_memory(store: InMemoryStore, namespace: tuple[str, ...]) -> list[Item]:
    """In one step. Its `search` walks every namespace, and raises if another thread adds one."""
    return list(store._data[namespace].values())
