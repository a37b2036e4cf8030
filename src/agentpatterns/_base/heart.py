"""Showing other processes that this one is alive, for as long as it holds something."""

import asyncio
import os
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import Context
from functools import partial
from typing import TypeAlias

from agentpatterns._base.flow import Flow, event_loop, run_async, run_sync, to_the_end

Beat: TypeAlias = Callable[[], Flow[None]]


class Heart:
    """Repeats beats: on one thread for all sync runs, and in a task for each async run.

    Args:
        pause: Gives the seconds between two beats.
    """

    def __init__(self, pause: Callable[[], float]) -> None:
        self._pause = pause
        self._has_thread: bool
        self._reset()
        if hasattr(os, "register_at_fork"):  # a child inherits neither the thread nor what is held
            os.register_at_fork(after_in_child=self._reset)

    def start(self, beat: Beat) -> Flow[Callable[[], object]]:
        """Gives the function that stops it, after which no sync beat runs. None may raise."""
        if (yield from event_loop()):
            return asyncio.create_task(self._in_task(beat), context=Context()).cancel
        with self._lock:
            self._beats[beat] = beating = threading.RLock()
            if not self._has_thread:
                self._has_thread = True
                threading.Thread(target=self._on_thread, name="agentpatterns", daemon=True).start()
        return partial(self._stop, beat, beating)

    def _stop(self, beat: Beat, beating: AbstractContextManager[object]) -> None:
        with beating:  # the caller may close its connection next, which SQLite does not survive
            self._beats.pop(beat, None)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._beats: dict[Beat, AbstractContextManager[object]] = {}
        self._has_thread = False

    async def _in_task(self, beat: Beat) -> None:
        while True:
            await asyncio.sleep(self._pause())
            await run_async(to_the_end(beat()))

    def _on_thread(self) -> None:
        while True:
            time.sleep(self._pause())
            if not self._beat_all():
                return

    def _beat_all(self) -> bool:
        """Whether there were any. It is a method so that the thread holds none while it sleeps."""
        with self._lock:
            self._has_thread = bool(beats := self._beats.copy())
        for beat, beating in beats.items():
            with beating:
                if beat in self._beats:
                    run_sync(beat())
        return bool(beats)
