"""How LangGraph addresses a task, and what the config of one holds."""

import dataclasses
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, TypeAlias

from langchain_core.runnables import RunnableConfig
from langgraph.types import Command

from agentpatterns._base.scope import current_config

Path: TypeAlias = tuple[str, ...]  # a namespace, as `stream(subgraphs=True)` reports it
NO_TASK = "00000000-0000-0000-0000-000000000000"  # the writer of a `Command`'s update
INTERRUPT = "__interrupt__"  # the channel of a pause, and its key in a result
_SENT = "__pregel_push"
_COORDINATES = ("thread_id", "checkpoint_ns", "checkpoint_id", "checkpoint_map")

# Keys of a task's `configurable`.
CHECKPOINTER = "__pregel_checkpointer"
CALL = "__pregel_call"
READ = "__pregel_read"
RESUME_MAP = "__pregel_resume_map"
RESUMING = "__pregel_resuming"
RUNTIME = "__pregel_runtime"
SCRATCHPAD = "__pregel_scratchpad"
TASK_ID = "__pregel_task_id"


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


def passed_on_to_tasks(config: RunnableConfig) -> RunnableConfig:
    """A copy of a node's config, under which a `@task` gets the config of the code that calls it.

    LangGraph gives it the one that the node began with, which has none of what a pattern has set.
    """
    conf = config["configurable"]
    call, node = conf[CALL], conf[CALL].args[0]
    own = partial(
        call.func, lambda: dataclasses.replace(node(), config=current_config()), **call.keywords
    )
    return {**config, "configurable": {**conf, CALL: own}}


def calling_node(config: Mapping[str, Any] | None) -> str | None:
    """The node whose task this config belongs to, or None outside a running graph.

    `update_state` follows a node's edges with a task's id, but runs no graph.
    """
    if not config or not {TASK_ID, CALL} <= config.get("configurable", {}).keys():
        return None
    return task_namespace(config).rpartition("|")[2].partition(":")[0]


def task_namespace(config: Mapping[str, Any] | None = None) -> str:
    """What no other task of the thread has, and this one has again when it is resumed."""
    settings = (current_config() if config is None else config).get("configurable", {})
    return str(settings.get("checkpoint_ns", ""))


def graph_namespace(config: Mapping[str, Any]) -> str:
    """How the namespaces of all the tasks in this task's graph begin."""
    return task_namespace(config).rpartition("|")[0]


def at_latest_checkpoint(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A `configurable` without the keys that name a place in the thread's history."""
    return {key: value for key, value in settings.items() if key not in _COORDINATES[1:]}


def node_path(namespace: str | None = None) -> list[str]:
    """The nodes that lead from the root to a task, by default the current one."""
    parts = (namespace or task_namespace()).split("|")
    return [part.partition(":")[0] for part in parts if ":" in part]


def task_path(metadata: Mapping[str, Any]) -> Path:
    """The path of the task in which a callback with this metadata is called; `()` outside any."""
    namespace = metadata.get("langgraph_checkpoint_ns")
    return started_by(tuple(namespace.split("|"))) if namespace else ()


def started_by(graph_path: Path) -> Path:
    """The path of the task that runs a graph. A task's later graphs have a number added to it."""
    return tuple(part for part in graph_path if not part.isdigit())


def checkpointer_of(config: Mapping[str, Any]) -> Any:
    """The saver that a node's run writes to, or None."""
    return config.get("configurable", {}).get(CHECKPOINTER)


def task_origin(config: RunnableConfig) -> tuple[RunnableConfig, str]:
    """The checkpoint that a task started from, and the task's id. A resume has the same two."""
    conf = config["configurable"]
    namespace = graph_namespace(config)
    checkpoint = {
        "thread_id": str(conf["thread_id"]),
        "checkpoint_ns": namespace,
        "checkpoint_id": conf["checkpoint_map"][namespace],
    }
    return {"configurable": {**conf, **checkpoint}}, conf[TASK_ID]


def may_be_resumed(config: RunnableConfig) -> bool:
    """False if this task is certainly running for the first time."""
    return bool(config["configurable"].get(RESUMING))


def was_sent(config: RunnableConfig) -> bool:
    """Whether a `Send` started this task, so that its input is a payload and not the state."""
    return bool(config["metadata"]["langgraph_path"][0] == _SENT)


def read_state(config: RunnableConfig, keys: Iterable[str]) -> dict[str, Any]:
    """The state as it was when the task's superstep began."""
    return dict(config["configurable"][READ](list(keys)))


def channels_of_caller(config: Mapping[str, Any]) -> Mapping[str, object]:
    """The channels of the graph whose task this config belongs to."""
    channels: Mapping[str, object] = config["configurable"][READ].args[1]
    return channels


def is_resume(input: object) -> bool:
    """Whether a graph that is given this carries on from its checkpoint, and starts nothing new."""
    return input is None or isinstance(input, Command)
