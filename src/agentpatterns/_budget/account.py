"""Where a run's meter starts from, and how it is saved as it changes."""

import asyncio
import logging
import threading
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from datetime import date
from uuid import UUID

from langgraph.runtime import get_runtime
from langgraph.store.base import BaseStore

from agentpatterns._base.errors import InvalidInputError, MisuseError
from agentpatterns._base.flow import Flow, call, in_event_loop, perform, run_async, run_sync
from agentpatterns._base.scope import ScopeKey, setting
from agentpatterns._base.stored import METER_MEMO
from agentpatterns._budget.budget import Budget
from agentpatterns._budget.ledger import SharedLedger, TurnLedger
from agentpatterns._budget.meter import Meter
from agentpatterns._core.builder.node import NodeContext
from agentpatterns._core.builder.task_memo import recall, remember
from agentpatterns._langgraph.callbacks import Later
from agentpatterns._langgraph.tasks import checkpointer_of, may_be_resumed, task_origin

logger = logging.getLogger("agentpatterns")

_IN_USE = ScopeKey[tuple[tuple[str, ...] | None, ...]](())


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


@dataclass
class Account:
    meter: Meter
    recorder: Recorder | None
    allowance: tuple[str, ...] | None

    def in_use(self) -> AbstractContextManager[None]:
        """A budget inside the block that shares the allowance leaves the recording to this one."""
        return _IN_USE.set((*_IN_USE.get(), self.allowance))

    def record(self) -> Later:
        return self.recorder.record() if self.recorder else None

    def close(self, *, may_resume: bool) -> Flow[None]:
        if may_resume:
            yield from remember(METER_MEMO, self.meter.to_data())
        if self.recorder:
            yield from self.recorder.finish()


def open_account(
    ctx: NodeContext, budget: Budget, name: str, loop: asyncio.AbstractEventLoop | None
) -> Flow[Account]:
    store = get_runtime().store or ctx.invocation.graph.store
    saved = yield from recall(METER_MEMO)
    ledger: SharedLedger | TurnLedger | None = None
    allowance = used = None
    if budget.per != "turn":
        store = _required(store, name)
        allowance = (name, *(yield from _owner(ctx, budget, name)))
        shared = SharedLedger(store, *allowance)
        used = yield from shared.read()
        ledger = None if allowance in _IN_USE.get() else shared
    elif store and checkpointer_of(ctx.config):
        ledger = TurnLedger(store, task_origin(ctx.config)[1])
        if may_be_resumed(ctx.config):
            saved = (yield from ledger.read()) or saved  # there only after a crash, so newer
    meter = Meter(budget, saved, used)
    return Account(meter, Recorder(ledger, meter, loop) if ledger else None, allowance)


def _required(store: BaseStore | None, name: str) -> BaseStore:
    if store is None:
        raise MisuseError(
            f"The budget {name!r} outlasts a turn, so it needs a store. "
            "Pass store= to the outermost graph."
        )
    return store


def _owner(ctx: NodeContext, budget: Budget, name: str) -> Flow[tuple[str, str]]:
    if callable(budget.per):
        key = yield from call(budget.per, ctx.view())
        if not _is_key(key):
            raise InvalidInputError(
                f"The budget {name!r} cannot tell whose allowance to use: its per= function must "
                f"return a str or an int, not {key!r:.60}."
            )
        return "key", str(key)
    if (thread := setting("thread_id")) is None:
        raise MisuseError(
            f"The budget {name!r} is per thread, so each call needs one: "
            'pass config={"configurable": {"thread_id": ...}}.'
        )
    return "thread", str(thread)


def _is_key(key: object) -> bool:
    """Whether its text is the same in every process. A missing key would pool all customers."""
    if isinstance(key, tuple):
        return all(map(_is_key, key))
    return isinstance(key, str | int | UUID | date)
