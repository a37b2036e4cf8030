"""Letting calls through several nested meters at once, from any thread or task."""

import asyncio
import logging
import random
import threading
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from contextlib import suppress

from langchain_core.messages import ToolMessage

from agentpatterns._base.errors import MisuseError
from agentpatterns._base.flow import Flow, result_of, sleep
from agentpatterns._budget.allowance import Allowance, Patience, Standing
from agentpatterns._budget.amounts import COUNTED, Amounts, lacking, less, only, total
from agentpatterns._budget.calls import Call, Reply, Tokens
from agentpatterns._budget.meter import Meter
from agentpatterns._core.limits.deadline import raise_if_abandoned
from agentpatterns._core.limits.stop import Stop

logger = logging.getLogger("agentpatterns")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.005, 0.5  # seconds between two readings of an allowance
_NEAR_THE_LIMIT = 64  # calls


class _Shared:
    """What all the budgets under an outermost one have in common."""

    def __init__(self) -> None:
        self.lock = threading.RLock()  # a stream that is collected ends its call at any moment
        self.waiting: list[Future[None]] = []
        self.admitted_by: dict[Call, Admission] = {}


class Admission:
    """A meter and those around it. A call counts in all of them, or in none.

    Attributes:
        meters: Outermost first, so that of two that have run out, the outer one refuses.
    """

    def __init__(self, meter: Meter, outer: "Admission | None") -> None:
        self._meter = meter
        self.meters: tuple[Meter, ...] = (*outer.meters, meter) if outer else (meter,)
        self._shared: _Shared = outer._shared if outer else _Shared()
        # An allowance that is nested in itself is charged once, by its outermost meter.
        self._payers = {m.allowance: m for m in reversed(self.meters) if m.allowance}
        self._charged: dict[Call, dict[Meter, Amounts]] = {}

    def admit(self, call: Call, patience: Patience) -> Flow[dict[Meter, Amounts]]:
        """Count `call` when there is room, or raise `Stop`. Gives what each meter had left."""
        while change := self._try_to_enter(call, patience):
            yield from result_of(change)
        left = {meter: meter.left() for meter in self.meters}
        try:
            if self._payers:
                try:
                    left |= yield from self._claim(call, patience)
                except asyncio.InvalidStateError:
                    self._require_no_shared_limit(call)
        except BaseException as error:
            self._take_back(call)
            if isinstance(error, Stop):
                yield from self.save()  # or its claim would stand in the way until the run ends
            elif isinstance(error, Exception):
                next(iter(self._payers.values())).error = error
            raise
        return left

    def require_a_model_call(self) -> None:
        """Raise `Stop` if it is known already that `admit` would refuse any model."""
        for meter in self.meters:
            if meter.stop_flag.reason or meter.left().get("model_calls", 1) <= 0:
                raise meter.stop_flag.trip("model_calls")

    def end_model(self, call: Call, reply: Reply | None, *, is_whole: bool) -> None:
        """`reply` is None for a request that the provider did not take up."""
        tokens = call.tokens(reply) if reply else Tokens()
        model = reply.model if reply else None
        bills = {meter: meter.bill(call, tokens, model) for meter in self.meters}
        with self._shared.lock:
            if is_whole and call.is_in_flight and any(tokens):
                for meter, bill in bills.items():
                    output = meter.bill(call, Tokens(output=tokens.output), model)
                    meter.learn(call, meter.in_flight[call], bill, output)
            self._settle(call, bills)

    def end_tool(self, call: Call, result: object = None, *, is_paused: bool = False) -> None:
        with self._shared.lock:
            if not call.is_in_flight:
                return
            for meter in self.meters:
                if is_paused:
                    meter.hold_place(call)
                elif isinstance(result, ToolMessage):
                    meter.results[call.key] = result
            self._settle(call, {})

    def end_share(self, call: Call, bills: Mapping[Meter, Amounts]) -> None:
        with self._shared.lock:
            for meter, bill in bills.items():
                meter.learn(call, {}, bill, {})
            self._settle(call, bills)

    def save(self) -> Flow[None]:
        """Write what has been spent of shared allowances. A later write makes up for a failure."""
        for allowance in self._payers:
            try:
                with suppress(asyncio.InvalidStateError):
                    yield from allowance.write()
            except Exception:
                logger.warning("Could not record a budget's spending in the store.", exc_info=True)

    def let_tools_finish(self) -> Flow[None]:
        """An async `ToolNode` that is stopped does not wait for its other calls."""
        while True:
            with self._shared.lock:
                if all(call.unit != "tool_calls" for call in self._meter.in_flight):
                    return
                change = self._next_change()
            yield from result_of(change)

    def close(self) -> None:
        with self._shared.lock:
            self._meter.stop_clock()
            self.give_up(list(self._meter.in_flight))

    def give_up(self, calls: Iterable[Call]) -> None:
        """Wait for these calls no longer. Charge what is known now, and the rest if they do end."""
        with self._shared.lock:
            for call in calls:
                if admission := self._shared.admitted_by.get(call):
                    bills = {meter: _known_bill(meter, call) for meter in admission.meters}
                    admission._settle(call, bills)
                    admission._charged[call] = bills

    def _try_to_enter(self, call: Call, patience: Patience) -> Future[None] | None:
        """Count `call` in this run's meters, or give what to wait for before the next try."""
        raise_if_abandoned()
        with self._shared.lock:
            for meter in self.meters:
                meter.results.pop(call.key, None)  # some providers use the same ids in every reply
            needs = {meter: meter.check(call) for meter in self.meters}
            for meter in self.meters:
                if patience == "any call" and meter.crowded_unit(needs[meter]):
                    return self._next_change()
                if unit := meter.crowded_unit(only(COUNTED, needs[meter])):  # workers hold the rest
                    raise meter.stop_flag.trip(unit)
            for meter in self.meters:
                meter.enter(call, needs[meter])
            call.is_in_flight = True
            self._shared.admitted_by[call] = self
            return None

    def _claim(self, call: Call, patience: Patience) -> Flow[dict[Meter, Amounts]]:
        """Win a place in every shared allowance. When claims collide, the younger stand back."""
        needs = {meter: meter.in_flight[call] for meter in self.meters}
        is_claiming, pause = True, _FIRST_PAUSE
        while True:
            for allowance, payer in self._payers.items():
                if is_claiming:
                    yield from allowance.claim(call, needs[payer])
                else:
                    allowance.withdraw(call)
                    yield from allowance.write()
            standings = yield from self._standings(call, needs, patience)
            if not call.is_in_flight:  # its step has ended meanwhile
                raise Stop("abandoned")
            if all(its.has_room(needs[meter]) for meter, its in standings.items()):
                if is_claiming:
                    yield from self._announce_grant(call, needs, standings)
                    return {meter: its.left for meter, its in standings.items()}
                is_claiming = True
                continue
            was_claiming = is_claiming
            is_claiming &= all(
                s.has_room(needs[m], before=call.claim) for m, s in standings.items()
            )
            if is_claiming == was_claiming:
                yield from sleep(pause * random.uniform(0.5, 1))
                pause = min(2 * pause, _LONGEST_PAUSE)
            self._raise_if_stopped(call)

    def _require_no_shared_limit(self, call: Call) -> None:
        """With no claim, only this run's meter decides, and that cannot see what others spend."""
        for meter in self.meters:
            if meter.allowance and (limits := only(meter.in_flight.get(call, {}), meter.limits)):
                raise MisuseError(
                    f"{call.name!r} was called with invoke() on the event loop, where it cannot "
                    f"claim its part of a shared budget's {min(limits)} in an async store. Use "
                    "await ainvoke(), or make the calling function a plain def."
                ) from None

    def _standings(
        self, call: Call, needs: Mapping[Meter, Amounts], patience: Patience
    ) -> Flow[dict[Meter, Standing]]:
        """Read each allowance that limits `call`, and raise `Stop` if one has no place for it."""
        standings = {}
        for meter in self.meters:
            if meter.allowance and only(meter.limits, needs[meter]):
                reading = yield from meter.allowance.read()
                standings[meter] = its = meter.allowance.standing(
                    call, meter.limits, reading, patience
                )
                if call.unit == "share":
                    _shrink(needs[meter], its.left)
                if unit := lacking(its.left, needs[meter]):
                    raise meter.stop_flag.trip(unit)
        return standings

    def _announce_grant(
        self, call: Call, needs: Mapping[Meter, Amounts], standings: Mapping[Meter, Standing]
    ) -> Flow[None]:
        """Near a call limit, let rivals know that they need not wait to see this claim's fate."""
        near: set[Allowance | None] = {
            meter.allowance
            for meter, its in standings.items()
            if call.unit in its.left and its.left[call.unit] - len(its.rivals) <= _NEAR_THE_LIMIT
        }
        for allowance, payer in self._payers.items():
            if allowance in near:
                yield from allowance.claim(call, needs[payer], is_granted=True)

    def _raise_if_stopped(self, call: Call) -> None:
        raise_if_abandoned()
        for meter in self.meters:
            # A later call may have been refused only because this one holds the last place.
            if (reason := meter.stop_flag.reason) and reason != call.unit:
                raise Stop(reason)

    def _take_back(self, call: Call) -> None:
        with self._shared.lock:
            for meter, needs in self._leave(call).items():
                meter.refund(call, needs)
            for allowance in self._payers:
                allowance.withdraw(call)

    def _settle(self, call: Call, bills: Mapping[Meter, Amounts]) -> None:
        """End a call, and charge what its bills add to any that it was given up with."""
        needs, charged = self._leave(call), self._charged.pop(call, {})
        for meter in self.meters:
            added = less(bills.get(meter, {}), charged.get(meter, {}))
            meter.charge(added)
            if meter.allowance and self._payers[meter.allowance] is meter:
                counted = only([call.unit], needs.get(meter, {}))
                meter.allowance.enter(call, total(counted, added), meter.growth)

    def _leave(self, call: Call) -> dict[Meter, Amounts]:
        if not self._shared.admitted_by.pop(call, None):
            return {}
        call.is_in_flight = False
        waiting, self._shared.waiting = self._shared.waiting, []
        for change in waiting:
            if change.set_running_or_notify_cancel():
                change.set_result(None)
        return {meter: meter.in_flight.pop(call) for meter in self.meters}

    def _next_change(self) -> Future[None]:
        change: Future[None] = Future()
        self._shared.waiting.append(change)
        return change


def _known_bill(meter: Meter, call: Call) -> Amounts:
    """A model's input, or the whole share of a worker that does not report back."""
    if call.is_model:
        return meter.bill(call, Tokens(call.estimated_input))
    return meter.in_flight[call] if call.unit == "share" else {}


def _shrink(share: Amounts, left: Amounts) -> None:
    """Cut a share down to what other runs have left. An item may need none of it."""
    for unit, amount in only(share, left).items():
        share[unit] = min(share[unit], amount)
        if amount <= 0:
            del share[unit]
