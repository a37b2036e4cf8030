"""A fan-out: a `Send` for each batch or, if there are many, for each chunk of batches."""

import operator
from collections.abc import Sequence
from typing import Annotated, Any

from langgraph.errors import GraphDrained
from langgraph.types import Send

from agentpatterns._core.engine.pauses import is_abandoned
from agentpatterns._core.flow import Flow
from agentpatterns._core.pattern import Pattern
from agentpatterns._core.turn import Turn
from agentpatterns._patterns.map_reduce.batch import HALTED, Batch, Job
from agentpatterns._patterns.map_reduce.chunk import Chunks, stretches
from agentpatterns._patterns.map_reduce.traffic import Traffic

_FEW = 32  # batches that are sent without a chunk
_CHUNK = 256  # batches


def width(cap: int) -> int:
    """Threads for each task of a small fan-out, a `@task` in each running call, and the saver."""
    return _FEW + cap + 4


class Stage:
    """The nodes `name` and `chunked_<name>`, which add their tallies to the scratch key `key`."""

    def __init__(self, name: str, key: str, job: Job) -> None:
        self.nodes = (name, f"chunked_{name}")
        self._key = key
        self._job = job
        self._chunks = Chunks(name, job)

    def add_to(self, pattern: Pattern, then: str) -> None:
        single, chunked = self.nodes
        pattern.scratch(self._key, [], Annotated[list, operator.add])
        pattern.node(single, self._run_batch, to=(), shows=self._job.worker.graph)
        pattern.node(chunked, self._run_chunk, to=(), shows=self._chunks.graph)
        pattern.edge(single, then)
        pattern.edge(chunked, then)

    def sends(self, turn: Turn, items: Sequence[Any]) -> list[Send]:
        turn.run.shared(self._job.traffic).fan_out_anew()
        single, chunked = self.nodes
        batch = self._job.batch_size
        node, size = (single, batch) if len(items) <= batch * _FEW else (chunked, batch * _CHUNK)
        return [Send(node, {**part, "total": len(items)}) for part in stretches(items, size)]

    def _run_batch(self, turn: Turn) -> Flow[None]:
        traffic = yield from self._traffic(turn)
        start, items = turn.payload["start"], turn.payload["items"]
        tally = traffic.ledger.tallies.get(start)
        tally = tally or (yield from Batch(self._job, traffic, start, items).run())
        if is_abandoned():
            yield from traffic.ledger.record(tally)
            yield from _leave_to_the_ledger(traffic)
        turn.write(self._key, [tally])

    def _run_chunk(self, turn: Turn) -> Flow[None]:
        traffic = yield from self._traffic(turn)
        tally = yield from self._chunks.run(traffic, turn.payload)
        if is_abandoned():
            yield from _leave_to_the_ledger(traffic)
        turn.write(self._key, [tally])

    def _traffic(self, turn: Turn) -> Flow[Traffic]:
        traffic = turn.run.shared(self._job.traffic)
        yield from traffic.open_ledger(turn.payload["total"], self._key)
        return traffic


def _leave_to_the_ledger(traffic: Traffic) -> Flow[None]:
    """End a task without a write: an abandoned run may shut its threads down before saving one."""
    yield from traffic.ledger.save()
    raise GraphDrained(HALTED)
