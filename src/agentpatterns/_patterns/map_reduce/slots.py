"""Queues that serve threads and coroutines alike, the earliest item first."""

import heapq
import itertools
import threading
from concurrent.futures import Future
from typing import TypeVar

from agentpatterns._base.flow import Flow, result_of, running_out

T = TypeVar("T")


class Slots:
    """A semaphore that goes by rank. `threading.Semaphore` lets a newcomer jump the queue."""

    def __init__(self, count: int) -> None:
        self._free = count
        self._waiting: list[tuple[int, int, Future[None]]] = []
        self._arrivals = itertools.count()
        self._lock = threading.Lock()

    def take(self, rank: int) -> Flow[None]:
        with self._lock:
            if self._free:
                self._free -= 1
                return
            granted: Future[None] = Future()
            heapq.heappush(self._waiting, (rank, next(self._arrivals), granted))
        try:
            yield from running_out(result_of(granted))  # a deadline cuts off the holders
        except BaseException:
            if not granted.cancel():
                self.give_back()
            raise

    def holding(self, flow: Flow[T]) -> Flow[T]:
        yield from self.take(0)
        try:
            return (yield from flow)
        finally:
            self.give_back()

    def give_back(self) -> None:
        with self._lock:
            while self._waiting:
                *_, granted = heapq.heappop(self._waiting)
                if granted.set_running_or_notify_cancel():
                    granted.set_result(None)
                    return
            self._free += 1


class StretchQueue:
    """Admits one stretch of items at a time, and the next as soon as this one's have all started.

    So few items wait, and yet a slow one holds up nothing.
    """

    def __init__(self) -> None:
        self._baton = Slots(1)
        self._holder = range(0)
        self._to_start = 0
        self._lock = threading.RLock()

    def enter(self, stretch: range) -> Flow[None]:
        """Wait for the baton. Unless `expect_all` follows, the first item to start passes it on."""
        yield from self._baton.take(stretch.start)
        with self._lock:
            self._holder, self._to_start = stretch, 1

    def expect_all(self) -> None:
        with self._lock:
            self._to_start = len(self._holder)

    def started(self, index: int, count: int = 1) -> None:
        with self._lock:
            if index in self._holder:
                self._to_start -= count
                if self._to_start <= 0:
                    self.leave(self._holder)

    def leave(self, stretch: range) -> None:
        with self._lock:
            if self._holder is stretch:
                self._holder = range(0)
                self._baton.give_back()
