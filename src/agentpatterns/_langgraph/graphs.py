"""What is inside a compiled graph: its channels, its nodes and its limits."""

import copy
import os
from contextlib import suppress
from typing import Any, TypeAlias, TypeVar, get_type_hints

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import run_in_executor
from langgraph._internal._serde import build_serde_allowlist
from langgraph.channels import BaseChannel
from langgraph.constants import END, START
from langgraph.graph import StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel import Pregel
from langgraph.runtime import Runtime
from langgraph.store.base import BaseStore
from langgraph.types import Overwrite

from agentpatterns._base.values import typed_dict
from agentpatterns._langgraph.levels import outermost_loop
from agentpatterns._langgraph.tasks import RUNTIME, Path

AnyGraph: TypeAlias = Pregel[Any, Any, Any, Any]
GraphT = TypeVar("GraphT", bound=AnyGraph)

_OVERWRITE = "__overwrite__"
_RESERVED_WORDS = {START, END, "configurable", "checkpoint_ns", "checkpoint_id", "checkpoint_map"}


class DefaultLimit(int):
    """A recursion limit that nobody chose."""


# Spelled out for children, because a RunnableLambda or a tool fills an empty one in with 25.
DEFAULT_RECURSION_LIMIT = DefaultLimit(os.getenv("LANGGRAPH_DEFAULT_RECURSION_LIMIT", "10007"))


def runtime_setting(runtime: Runtime[Any]) -> dict[str, object]:
    """The entry of `configurable` in which `get_runtime` finds `runtime`, outside any graph."""
    return {RUNTIME: runtime}


def is_subgraph_node(root: object, graph_path: Path) -> bool:
    """Whether the graph at this path is `root`, or was given to `add_node` all the way up to it."""
    graph = root
    for part in graph_path:
        node = graph.nodes.get(part.partition(":")[0]) if isinstance(graph, Pregel) else None
        graph = node and node.bound
    return isinstance(graph, Pregel)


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


def is_langchain_agent(graph: object) -> bool:
    """Whether `create_agent` built it, so that it sends its `messages` to a model as they are."""
    metadata = (graph.config or {}).get("metadata", {}) if isinstance(graph, Pregel) else {}
    return bool(metadata.get("ls_integration") in ("langchain_create_agent", "deepagents"))


def may_take_a_thread(graph: Any, node: str) -> bool:
    """Whether an async run gives a node, or one of the graph that it is, to the loop's threads."""
    action = graph.nodes[node].bound if node in graph.nodes else None
    if type(action) is CompiledStateGraph:
        return any(may_take_a_thread(action, below) for below in action.nodes)
    return getattr(getattr(action, "afunc", None), "func", None) is run_in_executor


def graphs_of_root() -> list[Any]:
    """The graphs that x-ray shows for the nodes of the outermost running graph."""
    return [graph for node in outermost_loop().nodes.values() for graph in node.subgraphs]


def is_reserved_node_name(name: str) -> bool:
    return name in _RESERVED_WORDS or name.startswith("__")


def saver_of(graph: Any, config: RunnableConfig) -> Any:
    """The saver that a root graph would run with, which knows the types of its state."""
    return None if graph.checkpointer is True else graph._resolve_checkpointer(config)


def saver_for_all_of(graph: Any, config: RunnableConfig) -> Any:
    """`saver_of`, which under a strict serializer also knows the types of the graphs inside."""
    saver = saver_of(graph, config)
    if saver and graph._serde_allowlist is not None:
        for _, below in graph.get_subgraphs(recurse=True):
            if isinstance(below, Pregel):
                saver = below._apply_checkpointer_allowlist(saver)
    return saver


def allow_results_of(graph: GraphT, *workers: object) -> GraphT:
    """Have a strict serializer rebuild what these graphs hold, or these functions say they give."""
    if graph._serde_allowlist is not None:
        for worker in workers:
            graph._serde_allowlist |= getattr(worker, "_serde_allowlist", None) or set()
            with suppress(NameError, TypeError):  # it has no annotations, or none that resolve
                declared = getattr(worker, "OutputType", None)
                returned = declared or get_type_hints(worker).get("return")
                graph._serde_allowlist |= build_serde_allowlist(schemas=[returned or object])
    return graph


def store_of(graph: Any, config: Any) -> BaseStore | None:
    """The store that a graph would run with: its caller's, as on a graph server, or its own."""
    runtime = config.get("configurable", {}).get(RUNTIME)
    store: BaseStore | None = (runtime and runtime.store) or graph.store
    return store


def with_detached_node(graph: Any, name: str) -> Any:
    """A copy of a graph with one more node, as which an update triggers and routes nothing."""
    builder = StateGraph(typed_dict("State", dict.fromkeys(graph.builder.channels, Any)))
    builder.add_node(name, lambda state: None).add_edge(START, name)
    twin = copy.copy(graph)
    twin.nodes = {**graph.nodes, name: builder.compile().nodes[name].copy({"triggers": []})}
    return twin
