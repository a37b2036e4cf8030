"""Letting calls through several nested meters at once, from any thread or task."""

import threading
from collections.abc import Iterable
from concurrent.futures import Future

from langchain_core.messages import ToolMessage

from agentpatterns._base.flow import Flow, result_of
from agentpatterns._budget.meter import Call, Meter, Reply
from agentpatterns._core.limits.deadline import raise_if_abandoned


class _Shared:
    """What all the budgets under an outermost one have in common."""

    def __init__(self) -> None:
        self.lock = threading.RLock()  # a stream that is collected ends its call at any moment
        self.waiting: list[Future[None]] = []
        self.meters_of: dict[Call, tuple[Meter, ...]] = {}


class Admission:
    """A meter and those around it. A call counts in all of them, or in none."""

    def __init__(self, meter: Meter, outer: "Admission | None") -> None:
        self._meter = meter
        # Outermost first, so that of two that have run out, the outer one refuses.
        self._meters: tuple[Meter, ...] = (*outer._meters, meter) if outer else (meter,)
        self._shared: _Shared = outer._shared if outer else _Shared()

    def enter(self, call: Call) -> bool:
        """Count `call` or raise `Stop`, and say whether it ought to have waited."""
        with self._shared.lock:
            self._check(call)
            is_crowded = self._is_crowded(call)
            for meter in self._meters:
                meter.enter(call)
            call.is_in_flight = True
            self._shared.meters_of[call] = self._meters
            return is_crowded

    def queue(self, call: Call) -> Flow[None]:
        """Take back a call that has just entered, and enter it again when there is room."""
        with self._shared.lock:
            for meter in self._leave(call):
                meter.refund(call)
        while True:
            with self._shared.lock:
                self._check(call)
                if not self._is_crowded(call):
                    self.enter(call)
                    return
                change = self._next_change()
            yield from result_of(change)

    def end_model(self, call: Call, reply: Reply | None, *, is_whole: bool) -> None:
        """`reply` is None for a request that the provider did not take up."""
        with self._shared.lock:
            if reply is not None:
                _charge(self._meters, call, reply, is_whole=is_whole)
            self._leave(call)
            self._announce_change()

    def end_tool(self, call: Call, result: object = None, *, is_paused: bool = False) -> None:
        with self._shared.lock:
            for meter in self._leave(call):
                if is_paused:
                    meter.hold_place(call)
                elif isinstance(result, ToolMessage):
                    meter.results[call.key] = result
            self._announce_change()

    def let_tools_finish(self) -> Flow[None]:
        """An async `ToolNode` that is stopped does not wait for its other calls."""
        while True:
            with self._shared.lock:
                if all(call.is_model for call in self._meter.in_flight):
                    return
                change = self._next_change()
            yield from result_of(change)

    def close(self) -> None:
        with self._shared.lock:
            self._meter.stop_clock()
            self.give_up(list(self._meter.in_flight))

    def give_up(self, calls: Iterable[Call]) -> None:
        """Wait for these calls no longer. Charge their input now, and the rest if they do end."""
        with self._shared.lock:
            for call in calls:
                if (meters := self._leave(call)) and call.is_model:
                    _charge(meters, call, Reply([]), is_whole=False)
            self._announce_change()

    def _check(self, call: Call) -> None:
        raise_if_abandoned()
        for meter in self._meters:
            meter.results.pop(call.key, None)  # some providers use the same ids in every reply
        for meter in self._meters:
            meter.check(call)

    def _is_crowded(self, call: Call) -> bool:
        return call.is_model and any(meter.is_crowded() for meter in self._meters)

    def _leave(self, call: Call) -> tuple[Meter, ...]:
        call.is_in_flight = False
        meters = self._shared.meters_of.pop(call, ())
        for meter in meters:
            meter.leave(call)
        return meters

    def _next_change(self) -> Future[None]:
        change: Future[None] = Future()
        self._shared.waiting.append(change)
        return change

    def _announce_change(self) -> None:
        waiting, self._shared.waiting = self._shared.waiting, []
        for change in waiting:
            if change.set_running_or_notify_cancel():
                change.set_result(None)


def _charge(meters: Iterable[Meter], call: Call, reply: Reply, *, is_whole: bool) -> None:
    tokens = call.tokens(reply.usage, reply.content)
    for meter in meters:
        meter.charge(call, tokens, reply.model, is_whole=is_whole)
    call.charged = tokens
