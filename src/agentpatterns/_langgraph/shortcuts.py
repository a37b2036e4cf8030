"""Leaving out the parts of LangGraph's work that nobody would see.

A pattern has more to do than a plain graph, and these pay for it.
"""

import asyncio
import copy
import threading
import weakref
from collections.abc import Callable, Sequence
from contextvars import Context, copy_context
from functools import partial
from typing import Any, TypeVar

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.channels import BinaryOperatorAggregate, DeltaChannel
from langgraph.constants import START
from langgraph.errors import GraphBubbleUp
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel._io import map_output_values
from langgraph.pregel._read import PregelNode

from agentpatterns._langgraph.levels import loops_around
from agentpatterns._langgraph.runs import is_on_graph_server
from agentpatterns._langgraph.save_queue import save_in_place

GraphT = TypeVar("GraphT", bound=CompiledStateGraph[Any, Any, Any, Any])

_PREPARED = "_agentpatterns_prepared"


def take_shortcuts(graph: CompiledStateGraph[Any, Any, Any, Any]) -> None:
    """For each node that has no conditional edge, which would have to run after it."""
    for name, node in graph.nodes.items():
        if name not in graph.builder.branches:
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
            return self._start(input, config)
        if _is_traced(config):
            return self._traced.invoke(input, config)
        own, context = _for_action(config)
        return self._write(context.run(self._action.invoke, input, own), config)

    async def ainvoke(self, input: Any, config: RunnableConfig) -> Any:
        _prepare_run(config)
        if self._is_start:
            return self._start(input, config)
        if _is_traced(config):
            return await self._traced.ainvoke(input, config)
        own, context = _for_action(config)
        output = await asyncio.create_task(self._action.ainvoke(input, own), context=context)
        return self._write(output, config)

    def astream(self, input: Any, config: RunnableConfig) -> Any:
        _prepare_run(config)
        return self._traced.astream(input, config)

    def _start(self, input: Any, config: RunnableConfig) -> Any:
        """Write the input. Messages that nothing saves go straight to their channel.

        As a write they would be checked for ids a second time. The input's other keys then bring on
        the first chunk of `values`, so the stream must have all of them.
        """
        loop = next(loops_around(config))
        channel = loop.channels.get("messages")
        if (
            loop.checkpointer is None
            and loop.output_keys == loop.stream_keys
            and type(input) is dict
            and "messages" in input
            and isinstance(channel, BinaryOperatorAggregate)
        ):
            input = input.copy()
            channel.update([input.pop("messages")])
        return self._write(input, config)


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
    is_running = bool(loop.stack._exit_callbacks)  # a queued task may start after a cancel
    save_in_place(loop, config, may_wait=is_running and not _is_traced(config))
    if loop.checkpointer and loop.durability != "exit" and is_running:
        loop.submit = _Sparing(loop)
    is_new = loop.checkpoint["id"] != loop.checkpoint_id_saved
    if is_new and loop.input_keys != START and loop.checkpoint_metadata["source"] == "input":
        loop._emit("values", map_output_values, loop.output_keys, True, loop.channels)


class _Sparing:
    """A loop's `submit`, which leaves out the writes that the next checkpoint repeats at once.

    They are saved after all if the run ends before that checkpoint, as when its stream is closed,
    or with an error, which may be that of saving the checkpoint.
    """

    def __init__(self, loop: Any) -> None:
        self._submit = loop.submit
        self.__self__ = loop.submit.__self__  # the executor, as for the method that it replaces
        self._loop = weakref.proxy(loop)  # a cycle would keep the conversation until a collection
        self._lock = threading.Lock()
        self._held: tuple[str, Callable[[], Any]] | None = None  # by the id of their checkpoint
        self._has_ended = False
        loop.stack.push(self._end)

    def __call__(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if function is self._loop.checkpointer_put_writes and self._can_spare(*args[1:3]):
            with self._lock:
                at = self._loop.checkpoint["id"]
                # Tasks on threads may finish after the run, or at the same moment.
                if not (self._has_ended or (self._held and self._held[0] == at)):
                    self._held = at, partial(self._submit, function, *args)
                    return None
        return self._submit(function, *args, **kwargs)

    def _can_spare(self, writes: Sequence[tuple[str, Any]], task_id: str) -> bool:
        loop, written = self._loop, dict(writes)
        if task_id not in loop.tasks:
            return False
        # An error or a pause has no channel, and a `DeltaChannel` is rebuilt from its writes.
        if any(isinstance(loop.specs.get(key), DeltaChannel | None) for key in written):
            return False
        if loop.tasks[task_id].name == START:  # Studio shows the input from its writes
            return not is_on_graph_server(loop.config)
        is_nested_and_last = loop.is_nested and bool(written.get("outcome"))
        if not (is_nested_and_last or written.keys().isdisjoint(loop.stream_keys)):
            return False
        ended = {task for task, key, _ in loop.checkpoint_pending_writes if key in loop.specs}
        return ended.issuperset(loop.tasks)

    def _end(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self._lock:
            self._has_ended = True
        has_failed = isinstance(error, Exception) and not isinstance(error, GraphBubbleUp)
        if self._held and (has_failed or self._held[0] == self._loop.checkpoint["id"]):
            self._held[1]()
