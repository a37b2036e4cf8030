"""Where a run's meter starts from, and where it is kept when the run ends."""

import asyncio
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import date
from uuid import UUID

from langgraph.runtime import get_runtime
from langgraph.store.base import BaseStore

from agentpatterns._budget.budget import Budget
from agentpatterns._budget.ledger import SharedLedger, TurnLedger
from agentpatterns._budget.meter import Meter
from agentpatterns._budget.recorder import Recorder
from agentpatterns._core.config import configured, setting
from agentpatterns._core.engine.callbacks import Later
from agentpatterns._core.engine.graphs import checkpointer_of, may_be_resumed, task_origin
from agentpatterns._core.errors import InvalidInputError, MisuseError
from agentpatterns._core.flow import Flow, call
from agentpatterns._core.notes import recall, remember
from agentpatterns._core.turn import Turn

_NOTE = "meter"
_IN_USE = "__agentpatterns_allowances"


@dataclass
class Account:
    meter: Meter
    recorder: Recorder | None
    allowance: tuple[str, ...] | None

    def in_use(self) -> AbstractContextManager[None]:
        """A budget inside the block that shares the allowance leaves the recording to this one."""
        return configured(configurable={_IN_USE: (*setting(_IN_USE, ()), self.allowance)})

    def record(self) -> Later:
        return self.recorder.record() if self.recorder else None

    def close(self, *, may_resume: bool) -> Flow[None]:
        if may_resume:
            yield from remember(_NOTE, self.meter.to_data())
        if self.recorder:
            yield from self.recorder.finish()


def open_account(
    turn: Turn, budget: Budget, name: str, loop: asyncio.AbstractEventLoop | None
) -> Flow[Account]:
    store = get_runtime().store or turn.run.graph.store
    saved = yield from recall(_NOTE)
    ledger: SharedLedger | TurnLedger | None = None
    allowance = used = None
    if budget.per != "turn":
        store = _required(store, name)
        allowance = (name, *(yield from _owner(turn, budget, name)))
        shared = SharedLedger(store, *allowance)
        used = yield from shared.read()
        ledger = None if allowance in setting(_IN_USE, ()) else shared
    elif store and checkpointer_of(turn.config):
        ledger = TurnLedger(store, task_origin(turn.config)[1])
        if may_be_resumed(turn.config):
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


def _owner(turn: Turn, budget: Budget, name: str) -> Flow[tuple[str, str]]:
    if callable(budget.per):
        key = yield from call(budget.per, turn.view())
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
