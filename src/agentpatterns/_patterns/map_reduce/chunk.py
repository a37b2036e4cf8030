"""A chunk: a small graph that runs some of a large fan-out's batches in a superstep of its own.

LangGraph's bookkeeping grows with the square of the tasks in a superstep. Chunks keep it linear.
"""

import operator
from asyncio import CancelledError
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any

from langchain_core.runnables import RunnableConfig
from langgraph.constants import CONFIG_KEY_CHECKPOINTER, START
from langgraph.errors import GraphDrained
from langgraph.graph import StateGraph
from langgraph.types import Send
from typing_extensions import TypedDict

from agentpatterns._core.config import configured, current_config, using
from agentpatterns._core.deadline import under_any_deadline
from agentpatterns._core.engine.graphs import checkpointer_of
from agentpatterns._core.engine.savers import InterceptedSaver
from agentpatterns._core.engine.tasks import on_behalf_of
from agentpatterns._core.flow import Flow, perform, running_out
from agentpatterns._core.node import FlowNode
from agentpatterns._core.run import Run
from agentpatterns._core.stop import Stop
from agentpatterns._patterns.map_reduce.batch import HALTED, Batch, Job
from agentpatterns._patterns.map_reduce.tally import Tally, joined, stopped
from agentpatterns._patterns.map_reduce.traffic import UNLIMITED, Traffic


class Stretch(TypedDict):
    """Some of the items, and the index of the first."""

    start: int
    items: Any


class ChunkState(Stretch):
    tallies: Annotated[list[Any], operator.add]


def stretches(items: Sequence[Any], size: int, start: int = 0) -> list[Stretch]:
    offsets = range(0, len(items), size)
    return [{"start": start + at, "items": items[at : at + size]} for at in offsets]


class Chunks:
    """Runs the chunks of one stage. Their batches go to the node `node`."""

    def __init__(self, node: str, job: Job) -> None:
        self._node = node
        self._job = job
        builder = StateGraph(ChunkState, input_schema=Stretch)
        builder.add_node(node, FlowNode(node, self._batch, job.worker.graph))
        builder.add_conditional_edges(START, self._send_batches, [node])
        self.graph = builder.compile(name="chunk")

    def run(self, traffic: Traffic, chunk: Stretch) -> Flow[Tally]:
        indices = range(chunk["start"], chunk["start"] + len(chunk["items"]))
        yield from traffic.chunks.enter(indices)
        try:
            tallies = yield from running_out(self._invoke(traffic, chunk))
            return joined(tallies, indices.start)
        except Stop as stop:
            traffic.stopped_by = stop.reason
            return _as_far_as_it_got(traffic, indices, self._job.batch_size)
        finally:
            traffic.chunks.leave(indices)

    def _invoke(self, traffic: Traffic, chunk: Stretch) -> Flow[list[Tally]]:
        if not traffic.may_go_on():
            raise GraphDrained(HALTED)
        if traffic.stopped_by:
            raise Stop(traffic.stopped_by)
        saver = _queued_saver(traffic)
        # The ledger has the results, so a chunk needs saving only if it pauses or fails. But a
        # graph that a crash cut short finds its own checkpoints through the chunk's.
        is_spared = saver and self._job.worker.graph is None
        options: Any = {"durability": "exit" if is_spared else None, "output_keys": "tallies"}
        try:
            with configured(configurable={CONFIG_KEY_CHECKPOINTER: saver}):
                tallies: Any = yield from perform(
                    partial(self.graph.invoke, chunk, _limits(self._job.cap), **options),
                    partial(self.graph.ainvoke, chunk, _limits(UNLIMITED), **options),
                )
        except (Exception, CancelledError, KeyboardInterrupt):
            yield from traffic.ledger.save()
            raise
        return list(tallies)

    def _send_batches(self, chunk: Stretch) -> list[Send]:
        """Runs when a chunk begins, but not when it is resumed with only some batches left."""
        Run.of(current_config()).shared(self._job.traffic).chunks.expect_all()
        batches = stretches(chunk["items"], self._job.batch_size, chunk["start"])
        return [Send(self._node, batch) for batch in batches]

    def _batch(self, batch: Stretch, config: RunnableConfig) -> Flow[Any]:
        run = Run.of(config)
        traffic = run.shared(self._job.traffic)
        ledger, start, items = traffic.ledger, batch["start"], batch["items"]
        if start in ledger.tallies:
            traffic.chunks.started(start, len(items))
        else:
            own = on_behalf_of(ledger.config, run.config_for_children(config), traffic.threads)
            with using(own):
                work = Batch(self._job, traffic, start, items, in_chunk=True).run()
                yield from under_any_deadline(work)
        return {"tallies": [ledger.tallies[start]]}


def _queued_saver(traffic: Traffic) -> Any:
    """The run's saver, if it has one, taking the chunks' writes one at a time.

    A chunk that pauses sends the writes of all its tasks at once. That is more than a saver's pool
    may hold, and LangGraph hides a saver's errors while it pauses.
    """
    saver, queue = checkpointer_of(current_config()), traffic.chunk_writes
    return saver and InterceptedSaver(saver, ["put_writes"], lambda write, _: queue.holding(write))


def _as_far_as_it_got(traffic: Traffic, indices: range, batch_size: int) -> Tally:
    done = traffic.ledger.tallies
    batches = (indices[at : at + batch_size] for at in range(0, len(indices), batch_size))
    tallies = (done.get(batch.start) or stopped(batch, traffic.stopped_by) for batch in batches)
    return joined(tallies, indices.start)


def _limits(at_once: int) -> RunnableConfig:
    return {"max_concurrency": at_once, "recursion_limit": 3}
