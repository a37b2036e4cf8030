"""One task's items: each is started when a slot is free, and together they end as a tally."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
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
from agentpatterns._core.builder.invocation import whole_state
from agentpatterns._core.limits.deadline import under_any_deadline
from agentpatterns._core.limits.stop import Stop, raise_if_stopped
from agentpatterns._core.limits.visibility import muted
from agentpatterns._core.turns.idempotency import as_item, has_key
from agentpatterns._langgraph.fan_out import never_resumed
from agentpatterns._langgraph.tasks import checkpointer_of
from agentpatterns._patterns.map_reduce.progress import Tally, failed, joined, stopped
from agentpatterns._patterns.map_reduce.scheduler import Scheduler
from agentpatterns._patterns.map_reduce.worker import Worker

HALTED = "the map was halted"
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
        collects: Whether an item's error is listed, and not raised.
        is_mapping: Whether the items are the user's, and so count as progress.
    """

    worker: Worker
    scheduler: Callable[[], Scheduler]
    cap: int
    batch_size: int
    collects: bool = False
    is_mapping: bool = False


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
        except BaseException as error:
            if _ends_the_run(error):
                scheduler.halt(error)
            raise
        finally:
            scheduler.calls.give_back()

    def _finish(self, seconds: float) -> Flow[None]:
        values = [self._values[index] for index in sorted(self._values)]
        self._whole = {**joined(self._setbacks, self._indices.start), "values": values}
        if self._in_chunk:  # while the slot is held, so that the work never outruns the saver
            yield from self._scheduler.progress.record(self._whole, seconds)

    def _item(self, index: int, item: Any) -> Flow[None]:
        job, scheduler = self._job, self._scheduler
        try:
            if scheduler.stopped_by:
                raise Stop(scheduler.stopped_by)
            work = job.worker.run(item)
            value = yield from as_item(index, work) if self._has_key else work
            self._values[index] = unless_stopped(value)
        except Stop as stop:
            scheduler.stopped_by = stop.reason
            self._setbacks.append(stopped(range(index, index + 1), stop.reason))
            return
        except ParentCommand:
            raise ParentCommandError(job.worker.argument) from None
        except Exception as error:
            if job.batch_size > 1 and isinstance(error, GraphInterrupt | MissingCheckpointerError):
                raise PauseInBatchError(job.worker.argument, job.batch_size) from None
            if not (job.collects and can_handle(error)) or isinstance(error, _NOT_THE_ITEMS_FAULT):
                raise
            self._setbacks.append(failed(index, error))
        if job.is_mapping:
            scheduler.progress.count_item()


def unless_stopped(value: Any) -> Any:
    """A pattern that an enclosing limit stopped returns its state, but that is no result."""
    ended = value.get("outcome") if isinstance(value, dict) else None
    if isinstance(ended, dict) and ended.get("status") == "exhausted":
        raise_if_stopped()
    return value


def _ends_the_run(error: BaseException) -> bool:
    if isinstance(error, GraphInterrupt):
        return checkpointer_of(current_config()) is None
    return not isinstance(error, GraphBubbleUp) and not is_invalid_resume(error)
