"""Returning on time from work that does not.

A deadline cuts off effects, not whole patterns: the effect raises `Stop`, so each pattern on the
way up ends in order and keeps what it had finished. Async work is cancelled. A thread cannot be,
so it is abandoned: it runs on, but knows through a context variable that nobody is waiting.
"""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future, wait
from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

from agentpatterns._base.flow import Effect, Flow, on_threads, threads_in_use, with_each_effect
from agentpatterns._base.scope import ScopeKey, current_config
from agentpatterns._core.limits.stop import Stop, StopFlag
from agentpatterns._langgraph.savers import ALL_WRITES, READS, InterceptedSaver, using_saver
from agentpatterns._langgraph.tasks import checkpointer_of

T = TypeVar("T")

_NEAREST: "ScopeKey[Deadline | None]" = ScopeKey(None)
_SECONDS_BETWEEN_LOOKS = 0.5  # at a deadline, which runs that share an allowance bring forward
_SECONDS_TO_CANCEL = 0.1  # for the `finally` blocks of cancelled work

_cut_off_by: ContextVar["Deadline | None"] = ContextVar("cut_off_by", default=None)


@dataclass
class Deadline:
    """A moment on the monotonic clock, and the flag that is tripped when it cuts work off."""

    at: float
    stop_flag: StopFlag
    reason: str
    threads: "_DaemonThreads" = field(default_factory=lambda: _DaemonThreads(threads_in_use()))

    @property
    def details(self) -> dict[str, bool]:
        """For the outcome: whether sync work that it cut off is still running."""
        return {"abandoned": True} if self.threads.is_busy and not self.remaining else {}

    @property
    def remaining(self) -> float:
        return min(max(self.at - time.monotonic(), 0), threading.TIMEOUT_MAX)

    def expire(self) -> Stop:
        self.at = min(self.at, time.monotonic())
        return self.stop_flag.trip(self.reason)


def within(deadline: Deadline, flow: Flow[T], *, grace: float) -> Flow[T]:
    """Run `flow`, and every pattern below it, under a deadline.

    A pattern that `flow` calls has `grace` seconds more to end in order, and is then cut off whole.
    """
    last_moment = replace(deadline, at=deadline.at + grace)
    nearest = min(deadline, _NEAREST.get() or deadline, key=lambda candidate: candidate.at)
    if saver := checkpointer_of(current_config()):
        saver = InterceptedSaver(saver, ALL_WRITES, partial(_unless_abandoned, last_moment))
        saver = InterceptedSaver(saver, READS, partial(_stop_if_abandoned, last_moment))

    def on_time(effect: Effect) -> Effect:
        return _cut_off(last_moment if effect.runs_out else deadline, effect)

    try:
        with _NEAREST.set(nearest), using_saver(saver), on_threads(deadline.threads):
            return (yield from with_each_effect(flow, on_time))
    finally:
        last_moment.at = min(last_moment.at, deadline.at)  # what still runs has been abandoned


def under_any_deadline(flow: Flow[T]) -> Flow[T]:
    """The flow of a pattern's node, cut off by the nearest deadline that encloses the node."""
    if (deadline := _NEAREST.get()) is None:
        return flow
    return with_each_effect(flow, lambda e: e if e.runs_out else _cut_off(deadline, e))


def has_deadline() -> bool:
    return _NEAREST.get() is not None


def raise_if_abandoned() -> None:
    if (deadline := _cut_off_by.get()) and not deadline.remaining:
        raise deadline.expire()


def count_as_running() -> Future[None] | None:
    """For sync work on a thread that no deadline started. Finish the future when the work ends."""
    threads = threads_in_use()
    return threads.counted() if isinstance(threads, _DaemonThreads) else None


def _cut_off(deadline: Deadline, effect: Effect) -> Effect:
    if (enclosing := _cut_off_by.get()) and enclosing.at <= deadline.at:
        return effect
    return replace(
        effect, run=partial(_run, deadline, effect), arun=partial(_arun, deadline, effect)
    )


def _run(deadline: Deadline, effect: Effect) -> Any:
    future = deadline.threads.submit(_context_for(deadline).run, effect.run)
    try:
        while not future.done() and deadline.remaining:
            wait([future], min(deadline.remaining, _SECONDS_BETWEEN_LOOKS))
    except KeyboardInterrupt:
        deadline.expire()  # or the work would go on spending in the background
        raise
    if not deadline.remaining:
        raise deadline.expire()
    return future.result()


async def _arun(deadline: Deadline, effect: Effect) -> Any:
    async def work() -> Any:
        return await effect.arun()

    context = _context_for(deadline)
    task = asyncio.create_task(work(), context=context)
    task.add_done_callback(lambda done: done.cancelled() or done.exception())  # never "unretrieved"
    try:
        while not task.done() and deadline.remaining:
            await asyncio.wait([task], timeout=min(deadline.remaining, _SECONDS_BETWEEN_LOOKS))
        if not deadline.remaining:
            raise deadline.expire()
        return task.result()
    finally:
        if task.cancel():
            await asyncio.wait([task], timeout=_SECONDS_TO_CANCEL)


def _context_for(deadline: Deadline) -> Context:
    """The context for new work, which may not start if the deadline has passed."""
    if not deadline.remaining:
        raise deadline.expire()
    context = copy_context()
    context.run(_cut_off_by.set, deadline)
    return context


class _DaemonThreads(Executor):
    """A thread for each call. Neither `asyncio.run` nor the interpreter waits for one to end."""

    def __init__(self, outer: Executor | None) -> None:
        self._running: set[Future[Any]] = set()
        self._counted_in: list[set[Future[Any]]] = [self._running]
        if isinstance(outer, _DaemonThreads):
            self._counted_in += outer._counted_in

    @property
    def is_busy(self) -> bool:
        return any(not future.done() for future in self._running.copy())

    def counted(self) -> Future[Any]:
        """A future that keeps these threads busy until it is done."""
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()
        for running in self._counted_in:
            running.add(future)
            future.add_done_callback(running.discard)
        return future

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future = self.counted()

        def work() -> None:
            try:
                future.set_result(fn(*args, **kwargs))
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=copy_context().run, args=[work], daemon=True).start()
        return future


def _unless_abandoned(deadline: Deadline, write: Flow[Any], config: Any) -> Flow[Any]:
    """Drop what abandoned work would save, as the thread has moved on."""
    return (yield from write) if deadline.remaining else config


def _stop_if_abandoned(deadline: Deadline, read: Flow[Any], config: Any) -> Flow[Any]:
    """Work that reads until it finds its own write would never end, as that write is dropped."""
    if not deadline.remaining:
        raise deadline.expire()
    return (yield from read)
