"""Following a graph's stream, to know what it had finished if a limit stops it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.graph import add_messages
from langgraph.pregel import Pregel

from agentpatterns._core.state.messages import identified
from agentpatterns._core.state.reducers import reduce, reducer_of

AnyGraph = Pregel[Any, Any, Any, Any]


def conversing_subgraphs(graph: AnyGraph) -> dict[str, AnyGraph]:
    """Its nodes that are graphs, and will add their `messages` to its own when they end."""
    below = {name: node.bound for name, node in graph.nodes.items()}
    return {
        name: child
        for name, child in below.items()
        if isinstance(child, Pregel) and _converses(child) and _converses(graph)
    }


def _converses(graph: AnyGraph) -> bool:
    has_key = isinstance(graph.output_channels, list) and "messages" in graph.output_channels
    return has_key and reducer_of(graph.channels["messages"]) is add_messages


@dataclass
class GraphRun:
    """How far a graph got: its output and, if a limit stopped it, why."""

    graph: AnyGraph
    output: Any = None
    stopped: str | None = None
    _depth: int | None = None
    _uncommitted: list[Mapping[str, Any]] = field(default_factory=list)
    _running_below: dict[str, "GraphRun"] = field(default_factory=dict)

    def observe(self, namespace: tuple[str, ...], mode: str, chunk: Any) -> bool:
        """Take a chunk of the stream, and say whether it is the state after a superstep."""
        if self._depth is None:
            self._depth = len(namespace)  # a graph reports its input before any node runs
        if self.stopped:
            return False  # from a thread that a deadline abandoned
        if len(namespace) > self._depth:
            self._pass_down(namespace, namespace[self._depth], mode, chunk)
        elif mode == "updates":
            updates = (update for node, update in chunk.items() if node in self.graph.nodes)
            parts = (p for u in updates for p in (u if isinstance(u, list) else [u]))
            self._uncommitted.extend(part for part in parts if isinstance(part, dict))
        elif not (isinstance(chunk, dict) and "__interrupt__" in chunk):
            self.output, self._uncommitted, self._running_below = chunk, [], {}
            return True
        return False

    def salvage(self, reason: str) -> None:
        """Keep the writes of tasks that finished beside the one that was stopped."""
        self.stopped = reason
        self.output = output = dict(self.output) if isinstance(self.output, dict) else {}
        for update in self._uncommitted:
            for key, write in update.items():
                reducer = reducer_of(self.graph.channels.get(key)) if key in output else None
                write = identified(write) if reducer is add_messages else write
                output[key] = reduce(reducer, output.get(key), [write])
        for child in self._running_below.values():
            child.salvage(reason)

    def transcripts_below(self) -> Iterator[list[BaseMessage]]:
        """After `salvage`, the messages that each stopped subgraph had yet to hand up."""
        for child in self._running_below.values():
            known = {message.id for message in self.output.get("messages", ())}
            yield [m for m in child.output.get("messages", ()) if m.id not in known]
            yield from child.transcripts_below()

    def _pass_down(self, namespace: tuple[str, ...], task: str, mode: str, chunk: Any) -> None:
        if task not in self._running_below:
            if not (graph := conversing_subgraphs(self.graph).get(task.partition(":")[0])):
                return
            self._running_below[task] = GraphRun(graph)
        self._running_below[task].observe(namespace, mode, chunk)
