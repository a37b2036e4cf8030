"""Letting a fan-out's stretches of items in, one after the other."""

import threading

from agentpatterns._base.flow import Flow
from agentpatterns._base.slots import Slots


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
