"""Running a graph that the library did not build, and keeping its work if a limit stops it."""

import copy
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import aclosing, closing, contextmanager
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.graph import add_messages
from langgraph.graph.state import CompiledStateGraph

from agentpatterns._base.flow import Flow, in_event_loop, perform
from agentpatterns._base.scope import current_config, using
from agentpatterns._base.values import fields_of
from agentpatterns._core.limits.deadline import count_as_running, has_deadline
from agentpatterns._core.limits.stop import Stop, can_be_stopped
from agentpatterns._core.state.message_changes import identified
from agentpatterns._core.state.reducers import invert, reduce, reducer_of
from agentpatterns._core.steps.spec import spec_of
from agentpatterns._langgraph.graphs import AnyGraph, DefaultLimit, may_take_a_thread, overwritten

Subgraph = CompiledStateGraph[Any, Any, Any, Any]


def _subgraph(graph: AnyGraph, node: str) -> Subgraph | None:
    """The node, if it is a graph that will write its state to this one's when it ends."""
    child = getattr(graph.nodes.get(node), "bound", None)
    is_shared = isinstance(child, CompiledStateGraph) and _has_keys(child) and _has_keys(graph)
    return child if is_shared else None


def _has_keys(graph: AnyGraph) -> bool:
    return isinstance(graph.output_channels, list)


def _converses(graph: AnyGraph) -> bool:
    has_key = "messages" in graph.output_channels
    return has_key and reducer_of(graph.channels["messages"]) is add_messages


@dataclass
class GraphRun:
    """How far a graph got: its output and, if a limit stopped it, why.

    Attributes:
        committed: The updates of its nodes in this call, in order.
    """

    graph: AnyGraph
    committed: list[Mapping[str, Any]] = field(default_factory=list)
    output: Any = None
    stopped: str | None = None
    _depth: int | None = None
    _uncommitted: list[Mapping[str, Any]] = field(default_factory=list)
    _running_below: dict[str, "_SubgraphRun"] = field(default_factory=dict)
    _on_threads: dict[str, Future[None] | None] = field(default_factory=dict)

    def observe(self, namespace: tuple[str, ...], mode: str, chunk: Any) -> bool:
        """Take a chunk of the stream, and say whether it is the state after a superstep."""
        if self._depth is None:
            self._depth = len(namespace)  # a graph reports its input before any node runs
        if self.stopped:
            return False  # from a thread that a deadline abandoned
        if len(namespace) > self._depth:
            if child := self._running_below.get(namespace[self._depth]):
                child.observe(namespace, mode, chunk)
        elif mode == "tasks":
            self._follow_subgraph_of(chunk)
            self._count_thread_of(chunk)
        elif mode == "updates":
            updates = (update for node, update in chunk.items() if node in self.graph.nodes)
            parts = (p for u in updates for p in (u if isinstance(u, list) else [u]))
            self._uncommitted.extend(part for part in parts if isinstance(part, dict))
        elif not (isinstance(chunk, dict) and "__interrupt__" in chunk):
            self.committed += self._uncommitted
            self.output, self._uncommitted, self._running_below = chunk, [], {}
            return True
        return False

    def keep_finished(self, reason: str) -> None:
        """Keep the writes of tasks that finished beside the one that was stopped, or inside it."""
        self.stopped = reason
        self.output = output = dict(self.output) if isinstance(self.output, dict) else {}
        for child in self._running_below.values():
            child.keep_finished(reason)
            self._uncommitted += child.updates_for(self.graph)
        self.committed += self._uncommitted
        for update in self._uncommitted:
            for key, write in update.items():
                reducer = reducer_of(self.graph.channels.get(key)) if key in output else None
                write = identified(write) if reducer is add_messages else write
                output[key] = reduce(reducer, output.get(key), [write])

    def transcripts_below(self) -> Iterator[list[BaseMessage]]:
        """After `keep_finished`, the messages that each stopped subgraph had yet to hand up."""
        for child in self._running_below.values():
            if _converses(self.graph) and _converses(child.graph):
                known = {message.id for message in self.output.get("messages", ())}
                yield [m for m in child.output.get("messages", ()) if m.id not in known]
                yield from child.transcripts_below()

    def _count_thread_of(self, task: Mapping[str, Any]) -> None:
        """A cancel leaves a sync node running, on a thread that the deadline did not start."""
        if running := self._on_threads.pop(task["id"], None):
            running.set_result(None)
        elif "input" in task and in_event_loop() and may_take_a_thread(self.graph, task["name"]):
            self._on_threads[task["id"]] = count_as_running()

    def _follow_subgraph_of(self, task: Mapping[str, Any]) -> None:
        name = f"{task['name']}:{task['id']}"
        if "input" in task and (graph := _subgraph(self.graph, task["name"])):
            self._running_below[name] = _SubgraphRun(graph, input=task["input"])
        elif not task.get("error"):  # its update has all that it did
            self._running_below.pop(name, None)


@dataclass
class _SubgraphRun(GraphRun):
    graph: Subgraph
    input: Any = None

    def updates_for(self, parent: AnyGraph) -> Iterator[Mapping[str, Any]]:
        """What it has changed so far. A pattern hands up its own changes, or is dropped."""
        builder, input = self.graph.builder, fields_of(self.input) or {}
        given = input.keys() & builder.schemas[builder.input_schema].keys()
        for key in () if spec_of(self.graph) else self.output.keys() & parent.output_channels:
            if key == "messages" and _converses(parent) and _converses(self.graph):
                continue
            value, reducer = self.output[key], reducer_of(self.graph.channels[key])
            if key not in given:
                writes = [value]
            elif reducer and reducer_of(parent.channels[key]):
                writes = invert(reducer, input[key], value)  # which has those before a pause too
                own = [update[key] for update in self.committed if key in update]
                writes = own if own and any(overwritten(w)[0] for w in writes) else writes
            else:
                writes = invert(None, input[key], value)
            yield from ({key: write} for write in writes)


def run_graph(
    graph: AnyGraph,
    input: Any,
    until: Callable[[Any], bool] | None = None,
    committed: list[Mapping[str, Any]] | None = None,
) -> Flow[GraphRun]:
    """Like `invoke`, except that a `Stop` returns the work that was finished.

    The graph is left early, between two supersteps, once `until` holds for its state. Its nodes'
    updates are added to `committed` as it goes, so that they are there after a pause too.
    """
    if has_deadline():  # or a node that finished may go unreported while its sibling hangs
        graph = copy.copy(graph)
        graph.stream_eager = True
    run = GraphRun(graph, [] if committed is None else committed)
    looks_below = can_be_stopped() and any(_subgraph(graph, node) for node in graph.nodes)
    options: dict[str, Any] = {
        "stream_mode": ["values", "updates", *(["tasks"] if looks_below else [])],
        "output_keys": graph.output_channels,
        "subgraphs": looks_below,
    }

    def is_last(part: Any) -> bool:
        mode, chunk = part[-2:]
        is_state = run.observe(part[0] if looks_below else (), mode, chunk)
        return is_state and until is not None and until(chunk)

    def consume() -> None:
        chunks: Any = graph.stream(input, current_config(), **options)
        with closing(chunks):
            for part in chunks:
                if is_last(part):
                    break

    async def aconsume() -> None:
        modes = ["values", "updates", "tasks"] if has_deadline() else options["stream_mode"]
        chunks: Any = graph.astream(input, current_config(), **{**options, "stream_mode": modes})
        async with aclosing(chunks):
            async for part in chunks:
                if is_last(part):
                    break

    try:
        with own_recursion_limit():
            yield from perform(consume, aconsume)
    except Stop as stop:
        run.keep_finished(stop.reason)
    return run


@contextmanager
def own_recursion_limit() -> Iterator[None]:
    """Let a graph's `with_config(recursion_limit=...)` stand if the caller chose no limit."""
    config = current_config().copy()
    if isinstance(config.get("recursion_limit"), DefaultLimit):
        del config["recursion_limit"]
    with using(config):
        yield
