"""Where a run's meter starts from, and how it is saved as it changes."""

import asyncio
import logging
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from typing import TypeVar
from uuid import UUID

from langgraph.runtime import get_runtime

from agentpatterns._base.errors import InvalidInputError, MisuseError
from agentpatterns._base.flow import Flow, event_loop, in_event_loop
from agentpatterns._base.functions import UserFunction
from agentpatterns._base.scope import ScopeKey, setting
from agentpatterns._base.stored import METER_MEMO
from agentpatterns._budget.allowance import Allowance
from agentpatterns._budget.amounts import UNITS
from agentpatterns._budget.budget import Budget
from agentpatterns._budget.ledger import (
    Namespace,
    Storage,
    TurnLedger,
    allowance_namespace,
    thread_namespace,
)
from agentpatterns._budget.meter import Meter
from agentpatterns._core.builder.node import NodeContext
from agentpatterns._core.builder.task_memo import recall, remember
from agentpatterns._langgraph.tasks import checkpointer_of, may_be_resumed, task_origin

logger = logging.getLogger("agentpatterns")

T = TypeVar("T")

_IN_USE = ScopeKey[Mapping[Namespace, Allowance]]({})


class InvalidLimitError(MisuseError, ValueError):
    """A limit's function gave something that is no limit."""


class Terms:
    """A budget under the name of its wrapper, with its functions ready to call."""

    def __init__(self, budget: Budget, name: str) -> None:
        self.budget = budget
        self.name = name
        self._limits = {
            unit: UserFunction(unit, limit, "state -> number")
            for unit in UNITS
            if callable(limit := getattr(budget, unit))
        }
        per = budget.per
        self._per = UserFunction("per", per, "state -> key") if callable(per) else None

    def budget_for(self, ctx: NodeContext) -> Flow[Budget]:
        """The budget with a number in the place of each function."""
        budget = self.budget
        for unit, function in self._limits.items():
            limit = yield from function(ctx.view())
            try:
                if not isinstance(limit, int | float):  # not even None, which a missing tier gives
                    raise TypeError("Return a number, or math.inf for no limit.")
                budget = replace(budget, **{unit: None if limit == math.inf else limit})  # type: ignore[arg-type]
            except (TypeError, ValueError) as error:
                raise InvalidLimitError(
                    f"The function for the budget's {unit} gave {limit!r:.60}. {error}"
                ) from None
        return budget

    def namespace_for(self, ctx: NodeContext) -> Flow[Namespace]:
        if self._per:
            key = yield from self._per(ctx.view())
            if not is_key(key):
                raise InvalidInputError(
                    f"The budget {self.name!r} cannot tell whose allowance to use: its per= "
                    f"function must return a str or an int, not {key!r:.60}."
                )
            return allowance_namespace(self.name, "key", key)
        if (thread := setting("thread_id")) is None:
            raise MisuseError(
                f"The budget {self.name!r} is per thread, so each call needs one: "
                'pass config={"configurable": {"thread_id": ...}}.'
            )
        return allowance_namespace(self.name, "thread", thread)


@dataclass
class Account:
    """A meter, and where it is kept.

    Attributes:
        namespace: That of its allowance, unless a budget around this one has opened it already.
    """

    meter: Meter
    turn: TurnLedger | None = None
    namespace: Namespace | None = None
    is_closed: bool = False

    def covering(self, work: Flow[T]) -> Flow[T]:
        """A budget inside `work` that shares the allowance leaves the entries to this one."""
        if not (self.namespace and (allowance := self.meter.allowance)):
            return (yield from work)
        with _IN_USE.set({**_IN_USE.get(), self.namespace: allowance}):
            return (yield from allowance.renewing(work))

    def save_turn(self) -> Flow[None]:
        """A later write makes up for one that fails, or that would hold up the event loop."""
        if self.turn is None or self.is_closed:
            return
        if self.turn.is_writing and in_event_loop() and not (yield from event_loop()):
            return
        try:
            with suppress(asyncio.InvalidStateError):
                yield from self.turn.write(lambda: None if self.is_closed else self.meter.to_data())
        except Exception:
            logger.warning("Could not record a budget's spending in the store.", exc_info=True)

    def close(self, *, may_resume: bool) -> Flow[None]:
        self.is_closed = True
        if may_resume:
            yield from remember(METER_MEMO, self.meter.to_data())
        if self.turn:
            yield from self.turn.write(lambda: None)
        if allowance := self.meter.allowance:
            if self.namespace:
                allowance.enter(None, {}, self.meter.growth)
            yield from allowance.write()


def open_account(
    ctx: NodeContext, terms: Terms, loop: asyncio.AbstractEventLoop | None
) -> Flow[Account]:
    store = get_runtime().store or ctx.invocation.graph.store
    budget = yield from terms.budget_for(ctx)
    saved = yield from recall(METER_MEMO)
    if budget.per == "turn":
        if not (store and checkpointer_of(ctx.config)):
            return Account(Meter(budget, saved))
        turn = TurnLedger(Storage(store, loop), setting("thread_id"), task_origin(ctx.config)[1])
        if may_be_resumed(ctx.config):
            saved = (yield from turn.read()) or saved  # there only after a crash, so newer
        return Account(Meter(budget, saved), turn)

    if store is None:
        raise MisuseError(
            f"The budget {terms.name!r} outlasts a turn, so it needs a store. "
            "Pass store= to the outermost graph."
        )
    storage, namespace = Storage(store, loop), (yield from terms.namespace_for(ctx))
    outer = _IN_USE.get().get(namespace)
    allowance = outer or Allowance(storage, namespace)
    reading = yield from allowance.read()
    if budget.per == "thread" and not any(reading.spent.values()):
        address = {namespace[-1]: {"allowance": namespace[-1]}}  # for whoever deletes the thread
        yield from storage.put(thread_namespace(setting("thread_id")), address)
    meter = Meter(budget, saved, allowance, reading.spent)
    meter.growth = reading.growth
    if outer:
        return Account(meter)
    allowance.seconds = lambda: meter.this_run()["seconds"]
    return Account(meter, namespace=namespace)


def is_key(key: object) -> bool:
    """Whether its text is the same in every process. A missing key would pool all customers."""
    if isinstance(key, tuple):
        return all(map(is_key, key))
    return isinstance(key, str | int | UUID | date)
