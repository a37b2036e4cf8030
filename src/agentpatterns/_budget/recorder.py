"""Writing a meter to its ledger after every change, from whichever thread or task made it."""

import asyncio
import logging
import threading
from concurrent.futures import CancelledError
from contextlib import suppress

from agentpatterns._budget.ledger import SharedLedger, TurnLedger
from agentpatterns._budget.meter import Meter
from agentpatterns._core.engine.callbacks import Later
from agentpatterns._core.flow import Flow, in_event_loop, perform, run_async, run_sync

logger = logging.getLogger("agentpatterns")


class Recorder:
    """Writes one at a time, so that an older count never replaces a newer one.

    Args:
        loop: The event loop of an async run, to which an async store is tied.
    """

    def __init__(
        self,
        ledger: SharedLedger | TurnLedger,
        meter: Meter,
        loop: asyncio.AbstractEventLoop | None,
    ) -> None:
        self._ledger = ledger
        self._meter = meter
        self._loop = loop
        self._lock = threading.Lock()
        self._async_lock = asyncio.Lock()
        self._changes = self._recorded = 0
        self._is_finished = False

    def record(self) -> Later:
        """Write now, or start to and give what awaits it. `finish` makes up for a failure."""
        self._changes += 1
        if self._loop is None:
            with self._lock:
                run_sync(self._catch_up())
            return None
        if self._loop.is_closed():
            return None
        written = asyncio.run_coroutine_threadsafe(self._catch_up_in_turn(), self._loop)
        if in_event_loop():
            return lambda: asyncio.shield(asyncio.wrap_future(written))
        with suppress(CancelledError):  # the loop is shutting down
            written.result()
        return None

    def finish(self) -> Flow[None]:
        self._is_finished = True

        def run() -> None:
            with self._lock:
                run_sync(self._ledger.write(self._meter, is_finished=True))

        async def arun() -> None:
            async with self._async_lock:
                await run_async(self._ledger.write(self._meter, is_finished=True))

        return perform(run, arun)

    async def _catch_up_in_turn(self) -> None:
        async with self._async_lock:
            await run_async(self._catch_up())

    def _catch_up(self) -> Flow[None]:
        if self._recorded == (changes := self._changes):
            return  # the write before this one had it already
        try:
            yield from self._ledger.write(self._meter, is_finished=self._is_finished)
        except Exception:
            logger.warning("Could not record a budget's spending in the store.", exc_info=True)
        else:
            self._recorded = changes
