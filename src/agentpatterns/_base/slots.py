"""A semaphore that serves threads and coroutines alike."""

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
