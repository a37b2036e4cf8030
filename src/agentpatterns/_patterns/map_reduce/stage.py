"""A fan-out: a `Send` for each batch or, if there are many, for each chunk of batches.

LangGraph's bookkeeping grows with the square of the tasks in a superstep. Chunks keep it linear.
"""

import operator
from asyncio import CancelledError
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any

from langchain_core.runnables import RunnableConfig
from langgraph.constants import START
from langgraph.errors import GraphDrained
from langgraph.graph import StateGraph
from langgraph.types import Send
from typing_extensions import TypedDict

from agentpatterns._base.flow import Flow, perform, running_out
from agentpatterns._base.scope import current_config, using
from agentpatterns._core.builder.flow_node import FlowNode
from agentpatterns._core.builder.invocation import Invocation
from agentpatterns._core.builder.node import NodeContext
from agentpatterns._core.builder.pattern import Pattern
from agentpatterns._core.limits.deadline import under_any_deadline
from agentpatterns._core.limits.stop import Stop
from agentpatterns._core.steps.spec import Var
from agentpatterns._langgraph.fan_out import on_behalf_of
from agentpatterns._langgraph.runs import is_abandoned
from agentpatterns._langgraph.savers import TASK_WRITES, InterceptedSaver, using_saver
from agentpatterns._langgraph.shortcuts import take_shortcuts
from agentpatterns._langgraph.tasks import checkpointer_of
from agentpatterns._patterns.map_reduce.batch import Batch, Job
from agentpatterns._patterns.map_reduce.progress import Tally, joined, stopped
from agentpatterns._patterns.map_reduce.scheduler import HALTED, UNLIMITED, Scheduler

# What had become of the items when too many failed, for the fan-out that a resume starts.
EARLIER = Var[Tally | None]("_earlier", None)

_FEW = 32  # batches that are sent without a chunk
_CHUNK = 256  # batches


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
        take_shortcuts(self.graph)

    def run(self, scheduler: Scheduler, chunk: Stretch) -> Flow[Tally]:
        indices = range(chunk["start"], chunk["start"] + len(chunk["items"]))
        yield from scheduler.chunks.enter(indices)
        try:
            tallies = yield from running_out(self._invoke(scheduler, chunk))
            return joined(tallies, indices.start)
        except Stop as stop:
            scheduler.stopped_by = stop.reason
            return _as_far_as_it_got(scheduler, indices, self._job.batch_size)
        finally:
            scheduler.chunks.leave(indices)

    def _invoke(self, scheduler: Scheduler, chunk: Stretch) -> Flow[list[Tally]]:
        scheduler.raise_if_ended()
        saver = _queued_saver(scheduler)
        # `Progress` has the results, so a chunk needs saving only if it pauses or fails. But a
        # graph that a crash cut short finds its own checkpoints through the chunk's.
        is_spared = saver and not self._job.worker.keeps_checkpoints
        options: Any = {"durability": "exit" if is_spared else None, "output_keys": "tallies"}
        try:
            with using_saver(saver):
                tallies: Any = yield from perform(
                    partial(self.graph.invoke, chunk, _limits(self._job.cap), **options),
                    partial(self.graph.ainvoke, chunk, _limits(UNLIMITED), **options),
                )
        except (Exception, CancelledError, KeyboardInterrupt):
            yield from scheduler.progress.save()
            raise
        return list(tallies)

    def _send_batches(self, chunk: Stretch) -> list[Send]:
        """Runs when a chunk begins, but not when it is resumed with only some batches left."""
        Invocation.of(current_config()).shared(self._job.scheduler).chunks.expect_all()
        batches = stretches(chunk["items"], self._job.batch_size, chunk["start"])
        return [Send(self._node, batch) for batch in batches]

    def _batch(self, batch: Stretch, config: RunnableConfig) -> Flow[Any]:
        run = Invocation.of(config)
        scheduler = run.shared(self._job.scheduler)
        progress, start, items = scheduler.progress, batch["start"], batch["items"]
        if start in progress.tallies:
            scheduler.chunks.started(start, len(items))
        else:
            own = on_behalf_of(progress.config, run.config_for_children(config), scheduler.threads)
            with using(own):
                work = Batch(self._job, scheduler, start, items, in_chunk=True).run()
                yield from under_any_deadline(work)
        return {"tallies": [progress.tallies[start]]}


def _queued_saver(scheduler: Scheduler) -> Any:
    """The run's saver, if it has one, taking the chunks' writes one at a time.

    A chunk that pauses sends the writes of all its tasks at once. That is more than a saver's pool
    may hold, and LangGraph hides a saver's errors while it pauses.
    """
    saver, queue = checkpointer_of(current_config()), scheduler.chunk_writes
    return saver and InterceptedSaver(saver, TASK_WRITES, lambda write, _: queue.holding(write))


def _as_far_as_it_got(scheduler: Scheduler, indices: range, batch_size: int) -> Tally:
    done = scheduler.progress.tallies
    batches = (indices[at : at + batch_size] for at in range(0, len(indices), batch_size))
    tallies = (done.get(batch.start) or stopped(batch, scheduler.stopped_by) for batch in batches)
    return joined(tallies, indices.start)


def _limits(at_once: int) -> RunnableConfig:
    return {"max_concurrency": at_once, "recursion_limit": 3}


def width(cap: int) -> int:
    """Threads for each task of a small fan-out, a `@task` in each running call, and the saver."""
    return _FEW + cap + 4


class Stage:
    """The nodes `name` and `chunked_<name>`, which add to `tallies`."""

    def __init__(self, name: str, tallies: Var[list[Tally]], job: Job) -> None:
        self.nodes = (name, f"chunked_{name}")
        self._tallies = tallies
        self._job = job
        self._chunks = Chunks(name, job)

    def add_to(self, pattern: Pattern, then: str) -> None:
        single, chunked = self.nodes
        pattern.declare(self._tallies)
        pattern.node(single, self._run_batch, to=(), shows=self._job.worker.graph)
        pattern.node(chunked, self._run_chunk, to=(), shows=self._chunks.graph)
        pattern.edge(single, then)
        pattern.edge(chunked, then)

    def sends(self, ctx: NodeContext, items: Sequence[Any]) -> list[Send]:
        ctx.invocation.shared(self._job.scheduler).fan_out_anew()
        single, chunked = self.nodes
        batch = self._job.batch_size
        node, size = (single, batch) if len(items) <= batch * _FEW else (chunked, batch * _CHUNK)
        return [Send(node, {**part, "total": len(items)}) for part in stretches(items, size)]

    def _run_batch(self, ctx: NodeContext) -> Flow[None]:
        scheduler = yield from self._scheduler(ctx)
        start, items = ctx.payload["start"], ctx.payload["items"]
        tally = scheduler.progress.tallies.get(start)
        tally = tally or (yield from Batch(self._job, scheduler, start, items).run())
        if is_abandoned():
            yield from scheduler.progress.record(tally)
            yield from _end_without_a_write(scheduler)
        ctx[self._tallies] = [tally]

    def _run_chunk(self, ctx: NodeContext) -> Flow[None]:
        scheduler = yield from self._scheduler(ctx)
        tally = yield from self._chunks.run(scheduler, ctx.payload)
        if is_abandoned():
            yield from _end_without_a_write(scheduler)
        ctx[self._tallies] = [tally]

    def _scheduler(self, ctx: NodeContext) -> Flow[Scheduler]:
        scheduler = ctx.invocation.shared(self._job.scheduler)
        ctx.invocation.turn.note_progress()
        earlier = partial(self._earlier, ctx)
        yield from scheduler.open_progress(ctx.payload["total"], self._tallies.key, earlier)
        return scheduler

    def _earlier(self, ctx: NodeContext) -> Tally | None:
        return None if self._job.max_failures is None else ctx[EARLIER]


def _end_without_a_write(scheduler: Scheduler) -> Flow[None]:
    """End a task without a write: an abandoned run may shut its threads down before saving one."""
    yield from scheduler.progress.save()
    raise GraphDrained(HALTED)
