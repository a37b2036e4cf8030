"""One task's items: each is started when a slot is free, and together they end as a tally."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from langgraph.errors import (
    GraphBubbleUp,
    GraphDrained,
    GraphInterrupt,
    ParentCommand,
    is_invalid_resume,
)
from langgraph.runtime import get_runtime

from agentpatterns._base.errors import (
    MissingCheckpointerError,
    MisuseError,
    ParentCommandError,
    can_handle,
)
from agentpatterns._base.flow import Flow, in_parallel, on_threads, running_out
from agentpatterns._base.scope import current_config, using
from agentpatterns._core.limits.deadline import under_any_deadline
from agentpatterns._core.limits.stop import Stop
from agentpatterns._core.limits.visibility import muted
from agentpatterns._core.state.parsed import to_stored
from agentpatterns._core.steps.placement import whole_state
from agentpatterns._core.turns.idempotency import as_item, has_key
from agentpatterns._langgraph.fan_out import never_resumed, place_of, taking_over
from agentpatterns._langgraph.tasks import checkpointer_of
from agentpatterns._patterns.map_reduce.progress import Tally, failed, joined, stopped
from agentpatterns._patterns.map_reduce.scheduler import HALTED, TOO_MANY_FAILURES, Scheduler
from agentpatterns._patterns.map_reduce.values import UnfinishedReplyError, is_failure
from agentpatterns._patterns.map_reduce.worker import Worker

_NOT_THE_ITEMS_FAULT = (BrokenExecutor, CancelledError)  # it may never have run


class PauseInBatchError(MisuseError):
    def __init__(self, argument: str, batch_size: int) -> None:
        super().__init__(
            f"The {argument} paused, but with batch_size={batch_size} its calls share a task and "
            "cannot each be given an answer. Use batch_size=1."
        )


@contextmanager
def working(scheduler: Scheduler) -> Iterator[None]:
    """The setting that a mapper or a reducer runs in."""
    with muted(), whole_state(), on_threads(scheduler.threads):
        yield


@dataclass(frozen=True)
class Job:
    """How the items of one stage are worked on.

    Attributes:
        scheduler: Makes what a run's tasks share, for `Invocation.shared`.
        collects: The errors that are listed, and not raised.
        is_mapping: Whether the items are the user's, and so count as progress.
    """

    worker: Worker
    scheduler: Callable[[], Scheduler]
    cap: int
    batch_size: int
    collects: type[Exception] | tuple[()] = ()
    is_mapping: bool = False
    max_failures: int | None = None


class Batch:
    """Lanes that each hold a slot and take the next item, which costs less than a future each."""

    def __init__(
        self,
        job: Job,
        scheduler: Scheduler,
        start: int,
        items: Sequence[Any],
        *,
        in_chunk: bool = False,
    ) -> None:
        self._in_chunk = in_chunk
        self._job = job
        self._scheduler = scheduler
        self._indices = range(start, start + len(items))
        self._queue = enumerate(items, start)
        # No tally for each value: so many containers would set off full garbage collections.
        self._values: dict[int, Any] = {}
        self._setbacks: list[Tally] = []
        self._whole: Tally | None = None
        self._runtime = get_runtime()
        self._has_key = has_key()

    def run(self) -> Flow[Tally]:
        self._scheduler.look_for_caller()  # this may be the first task of its graph
        with working(self._scheduler):
            yield from self._lane() if self._job.batch_size == 1 else self._lanes()
        if self._whole is None:
            # LangGraph leaves a drained task to be run again, and reports an error before it.
            raise GraphDrained(self._runtime.drain_reason or HALTED)
        return self._whole

    def _lanes(self) -> Flow[None]:
        count = min(self._job.cap, len(self._indices))
        yield from self._scheduler.batches.enter(self._indices)
        try:
            self._scheduler.batches.expect_all()
            with using(never_resumed(current_config())):
                # A deadline cuts off each lane's item, and not the batch, which keeps its values.
                lanes = [under_any_deadline(self._lane()) for _ in range(count)]
                yield from running_out(in_parallel(lanes, limit=count))
        finally:
            self._scheduler.batches.leave(self._indices)

    def _lane(self) -> Flow[None]:
        scheduler = self._scheduler
        yield from scheduler.calls.take(self._indices.start)
        began = time.monotonic()
        try:
            for index, item in self._queue:
                if not scheduler.may_go_on() or self._runtime.drain_requested:
                    return
                scheduler.batches.started(index)
                scheduler.chunks.started(index)
                yield from self._item(index, item)
                if len(self._values) + len(self._setbacks) == len(self._indices):
                    yield from self._finish(time.monotonic() - began)
        except GraphDrained:
            return  # `run` raises it, unless another lane has a real error
        except BaseException as error:
            if _ends_the_run(error):
                scheduler.halt(error)
            raise
        finally:
            scheduler.calls.give_back()

    def _finish(self, seconds: float) -> Flow[None]:
        values = [to_stored(self._values[index]) for index in sorted(self._values)]
        self._whole = {**joined(self._setbacks, self._indices.start), "values": values}
        if self._in_chunk:  # while the slot is held, so that the work never outruns the saver
            yield from self._scheduler.progress.record(self._whole, seconds)

    def _item(self, index: int, item: Any) -> Flow[None]:
        job, scheduler = self._job, self._scheduler
        if index in scheduler.progress.done_earlier:
            self._setbacks.append(stopped(range(index, index + 1), None))
            return
        try:
            if scheduler.stopped_by:
                raise Stop(scheduler.stopped_by)
            self._values[index] = yield from self._work(index, item)
        except Stop as stop:
            scheduler.stopped_by = stop.reason
            self._setbacks.append(stopped(range(index, index + 1), stop.reason))
            return
        except ParentCommand:
            raise ParentCommandError(job.worker.argument) from None
        except Exception as error:
            self._collect(index, error)
        if job.is_mapping:
            self._count(has_failed=index not in self._values or is_failure(self._values[index]))

    def _work(self, index: int, item: Any) -> Flow[Any]:
        job, scheduler = self._job, self._scheduler
        if scheduler.cache and job.is_mapping:
            run = partial(job.worker.run, item, scheduler)
            work = scheduler.cache.value_for(item, scheduler.state, run)
        else:
            work = job.worker.run(item, scheduler)
        if self._has_key:
            work = as_item(index, work)
        place = scheduler.progress.places.get(index)
        return _carrying_on(place, work) if place else work

    def _collect(self, index: int, error: Exception) -> None:
        """List an item's error, or raise it."""
        job = self._job
        if job.batch_size > 1 and isinstance(error, GraphInterrupt | MissingCheckpointerError):
            raise PauseInBatchError(job.worker.argument, job.batch_size) from None
        if not can_handle(error) or isinstance(error, _NOT_THE_ITEMS_FAULT):
            raise error
        if not isinstance(error, job.collects):
            if job.is_mapping:
                error.add_note(f"The mapper raised it for the item at index {index}.")
            raise error
        more, config = {}, current_config()
        if job.max_failures is not None:
            self._scheduler.last_error = error
            # A graph whose reply was cut off has ended, and would only give that reply again.
            if checkpointer_of(config) and not isinstance(error, UnfinishedReplyError):
                more["place"] = self._scheduler.progress.places.get(index) or place_of(config)
        self._setbacks.append(failed(index, error, **more))

    def _count(self, *, has_failed: bool) -> None:
        progress, limit = self._scheduler.progress, self._job.max_failures
        progress.count_item(has_failed=has_failed)
        if limit is not None and progress.failed > limit:
            self._scheduler.stopped_by = TOO_MANY_FAILURES


def _carrying_on(place: dict[str, Any], work: Flow[Any]) -> Flow[Any]:
    with using(taking_over(place, current_config())), whole_state():
        return (yield from work)


def _ends_the_run(error: BaseException) -> bool:
    if isinstance(error, GraphInterrupt):
        return checkpointer_of(current_config()) is None
    return not isinstance(error, GraphBubbleUp) and not is_invalid_resume(error)
