"""Leaving out the parts of LangGraph's work that nobody would see.

A pattern has more to do than a plain graph, and these pay for it.
"""

import asyncio
import copy
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextvars import Context, copy_context
from typing import Any, TypeVar

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.constants import START
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel._io import map_output_values
from langgraph.pregel._loop import SyncPregelLoop
from langgraph.pregel._read import PregelNode

from agentpatterns._langgraph.levels import loops_around
from agentpatterns._langgraph.savers import class_name

GraphT = TypeVar("GraphT", bound=CompiledStateGraph[Any, Any, Any, Any])

# Their writes wait for no server, so a thread would cost more than it hides.
_LOCAL_SAVERS = {
    "langgraph.checkpoint.memory.InMemorySaver",
    "langgraph.checkpoint.sqlite.SqliteSaver",
}
_PREPARED = "_agentpatterns_prepared"


def take_shortcuts(graph: CompiledStateGraph[Any, Any, Any, Any]) -> None:
    """A pattern has no conditional edges, unless a user added some to its builder."""
    if graph.builder.branches:
        return
    for name, node in graph.nodes.items():
        vars(node)["node"] = _Task(node, is_start=name == START)


def without_start(graph: GraphT) -> GraphT:
    """A copy that writes its input straight to its channels, which saves a superstep.

    It has no checkpoint from before the input, and no chunk of `values` until its first node runs.
    Its input must come from `entering`.
    """
    if graph.builder.branches:
        return graph
    twin = copy.copy(graph)
    twin.input_channels = list(graph.channels)
    return twin


def entering(graph: CompiledStateGraph[Any, Any, Any, Any], input: Any) -> Any:
    """`input`, with the writes that start the first nodes if the graph is `without_start`."""
    if graph.input_channels == START:
        return input
    first = [target for source, target in graph.builder.edges if source == START]
    return {**input, **{graph.nodes[node].triggers[0]: None for node in first}}


class _Task:
    """Runs a node and its writes, as a traced run only if some handler would hear of it."""

    def __init__(self, node: PregelNode, *, is_start: bool) -> None:
        self._traced: Any = node.node
        self._action = node.bound
        self._is_start = is_start
        [writer] = node.flat_writers
        self._write: Callable[[Any, RunnableConfig], Any] = writer._write  # type: ignore[attr-defined]

    def invoke(self, input: Any, config: RunnableConfig) -> Any:
        _prepare_run(config)
        if self._is_start:
            return self._write(input, config)
        if _is_traced(config):
            return self._traced.invoke(input, config)
        own, context = _for_action(config)
        return self._write(context.run(self._action.invoke, input, own), config)

    async def ainvoke(self, input: Any, config: RunnableConfig) -> Any:
        _prepare_run(config)
        if self._is_start:
            return self._write(input, config)
        if _is_traced(config):
            return await self._traced.ainvoke(input, config)
        own, context = _for_action(config)
        output = await asyncio.create_task(self._action.ainvoke(input, own), context=context)
        return self._write(output, config)

    def astream(self, input: Any, config: RunnableConfig) -> Any:
        _prepare_run(config)
        return self._traced.astream(input, config)


def _is_traced(config: Any) -> bool:
    return not all(handler.ignore_chain for handler in config["callbacks"].handlers)


def _for_action(config: RunnableConfig) -> tuple[RunnableConfig, Context]:
    config, context = config.copy(), copy_context()
    config.pop("run_name", None)  # or whatever the node calls would take the node's name
    context.run(var_child_runnable_config.set, config)
    return config, context


def _prepare_run(config: RunnableConfig) -> None:
    """LangGraph's loop cannot be reached until its first task starts."""
    loop = next(loops_around(config))
    if _PREPARED in vars(loop):
        return
    vars(loop)[_PREPARED] = True
    if isinstance(loop, SyncPregelLoop) and class_name(loop.checkpointer) in _LOCAL_SAVERS:
        saving = copy.copy(loop.submit.__self__)  # type: ignore[attr-defined]
        saving.executor = _InPlace()
        loop.submit = saving.submit  # the loop's tasks keep the original
    is_new = loop.checkpoint["id"] != loop.checkpoint_id_saved
    if is_new and loop.input_keys != START and loop.checkpoint_metadata["source"] == "input":
        loop._emit("values", map_output_values, loop.output_keys, True, loop.channels)


class _InPlace(Executor):
    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        done: Future[Any] = Future()
        try:
            done.set_result(function(*args, **kwargs))
        except KeyboardInterrupt:
            function(*args, **kwargs)  # or half of a task's writes would pass for all of them
            raise
        except Exception as error:
            done.set_exception(error)
        return done
