"""A fan-out: a `Send` for each batch, under a `Send` for each chunk of batches if they are many.

LangGraph's bookkeeping grows with the square of the tasks in a superstep, and it saves their
results only when a thread is free. A chunk is a small graph with a superstep of its own, which
keeps the cost linear and lets each result be saved as it comes.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Annotated, Any

from langgraph.constants import START
from langgraph.errors import GraphDrained
from langgraph.graph import StateGraph
from langgraph.types import Send

from agentpatterns._core.config import current_config
from agentpatterns._core.flow import Flow, method
from agentpatterns._core.node import pattern_node
from agentpatterns._core.pattern import Pattern
from agentpatterns._core.run import Run
from agentpatterns._core.state import typed_dict
from agentpatterns._core.stop import Stop
from agentpatterns._core.turn import Turn
from agentpatterns._patterns.map_reduce.batch import Batch, Job
from agentpatterns._patterns.map_reduce.tally import Tally, joined, stopped
from agentpatterns._patterns.map_reduce.traffic import Traffic

CHUNK = 64  # batches
TALLIES = Annotated[list, operator.add]


def width(cap: int) -> int:
    """Threads enough for a chunk's tasks, for a `@task` in each running call, and for saving."""
    return CHUNK + cap + 4


class Stage:
    """The nodes `name` and `chunked_<name>`, which add their tallies to the scratch key `key`."""

    def __init__(self, name: str, key: str, job: Job, traffic: Callable[[], Traffic]) -> None:
        self.nodes = (name, f"chunked_{name}")
        self._key = key
        self._job = job
        self._traffic = traffic
        chunk = StateGraph(typed_dict("Chunk", {"start": int, "items": Any, key: TALLIES}))
        chunk.add_node(name, pattern_node(name, self._run_batch, job.worker.graph))
        chunk.add_conditional_edges(START, self._open_chunk, [name])
        self._chunk = chunk.compile(name=self.nodes[1])

    def add_to(self, pattern: Pattern, then: str) -> None:
        single, chunked = self.nodes
        pattern.scratch(self._key, [], TALLIES)
        pattern.node(single, self._run_single, to=(), shows=self._job.worker.graph)
        pattern.node(chunked, self._run_chunk, to=(), shows=self._chunk)
        pattern.edge(single, then)
        pattern.edge(chunked, then)

    def sends(self, items: Sequence[Any]) -> list[Send]:
        single, chunked = self.nodes
        batch = self._job.batch_size
        if len(items) <= batch * CHUNK:
            return _sends(single, items, batch, total=len(items))
        return _sends(chunked, items, batch * CHUNK, total=len(items))

    def _run_single(self, turn: Turn) -> Flow[None]:
        yield from self._resume_progress(turn)
        yield from self._run_batch(turn)

    def _run_batch(self, turn: Turn) -> Flow[None]:
        traffic = turn.run.shared(self._traffic)
        batch = Batch(self._job, traffic, turn.payload["start"], turn.payload["items"])
        turn.write(self._key, [(yield from batch.run())])

    def _run_chunk(self, turn: Turn) -> Flow[None]:
        traffic = turn.run.shared(self._traffic)
        start, items = turn.payload["start"], turn.payload["items"]
        indices = range(start, start + len(items))
        yield from self._resume_progress(turn)
        yield from traffic.chunks.enter(indices)
        try:
            tallies = yield from self._invoke_chunk(traffic, start, items)
        finally:
            traffic.chunks.leave(indices)
        turn.write(self._key, [joined(tallies, start)])

    def _invoke_chunk(self, traffic: Traffic, start: int, items: Any) -> Flow[list[Tally]]:
        if traffic.halted:
            raise GraphDrained("the map was halted")
        limits = {"max_concurrency": width(self._job.cap), "recursion_limit": 3}
        input = {"start": start, "items": items}
        try:
            tallies: list[Tally] = (yield from method(self._chunk, "invoke", input, limits))[
                self._key
            ]
        except Stop as stop:
            return [stopped(start, stop.reason, len(items))]
        return tallies

    def _open_chunk(self, state: dict[str, Any]) -> list[Send]:
        """Runs when a chunk begins, but not when it is resumed with only some items left."""
        traffic = Run.of(current_config()).shared(self._traffic)
        traffic.chunks.expect_all()
        items = state["items"]
        size = len(items) if traffic.stopped_by else self._job.batch_size
        return _sends(self.nodes[0], items, size, state["start"])

    def _resume_progress(self, turn: Turn) -> Flow[None]:
        if self._job.is_mapping:
            progress = turn.run.shared(self._traffic).progress
            yield from progress.resume(turn.payload["total"], self._key)


def _sends(node: str, items: Sequence[Any], size: int, start: int = 0, **more: int) -> list[Send]:
    return [
        Send(node, {"start": start + offset, "items": items[offset : offset + size], **more})
        for offset in range(0, len(items), size)
    ]
