"""The arithmetic of one budget in one run."""

import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import ToolMessage

from agentpatterns._budget.allowance import Allowance
from agentpatterns._budget.amounts import (
    COUNTED,
    KNOWN_AFTERWARDS,
    UNPRICED,
    Amounts,
    as_usage,
    at_most,
    lacking,
    largest,
    less,
    only,
    total,
)
from agentpatterns._budget.budget import Budget
from agentpatterns._budget.calls import Call, Tokens
from agentpatterns._budget.prices import Tariff, find_tariff, unpriced
from agentpatterns._core.limits.stop import StopFlag

_SHARES = 32  # a worker gets at least this fraction of the calls that are left
_FIRST_SHARE = 25  # and this many, until one has shown what an item needs


class Meter:
    """Counts from the moment that it is made.

    Args:
        budget: The limits, all of them numbers.
        before_pause: The `to_data()` of the meter that this turn had until it paused.
        allowance: Where the budget is shared with other runs, if it is.
        used: What is gone of that allowance already.

    Attributes:
        in_flight: What each running call was known to need when it started.
        growth: The most that a finished call has added to that.
        results: The result of each tool call that has finished, by `Call.key`.
        error: An error of the budget's own, which holds even if the step swallowed it.
    """

    def __init__(
        self,
        budget: Budget,
        before_pause: Mapping[str, Any] | None = None,
        allowance: Allowance | None = None,
        used: Amounts | None = None,
    ) -> None:
        saved = before_pause or {}
        self.limits = budget.limits
        self.prices = budget.prices
        self.allowance = allowance
        self.stop_flag = StopFlag(saved.get("first_stop"))
        self.in_flight: dict[Call, Amounts] = {}
        self.growth: Amounts = {}
        self.results: dict[str, ToolMessage] = {}
        self.error: Exception | None = None
        self._tariffs: dict[tuple[str, str | None], Tariff | None] = {}
        self._earlier = total(saved.get("spent", {}), {UNPRICED: not saved.get("is_cost_known", 1)})
        self._used = self._earlier if used is None else used
        self._paused_tools: Counter[str] = Counter(saved.get("paused_tools", ()))
        self._spent = total()
        self._largest_share: Amounts = {}
        self._started = time.monotonic()
        self._stopped: float | None = None

    @property
    def ran_out(self) -> str | None:
        return self.stop_flag.first_stop["reason"] if self.stop_flag.first_stop else None

    @property
    def ends_at(self) -> float | None:
        """When its time is up, on the monotonic clock."""
        return self._started + self.left()["seconds"] if "seconds" in self.limits else None

    def left(self) -> Amounts:
        """Of each limit, leaving aside what other runs have spent since this one began."""
        return less(less(self.limits, self._used), self._spent)

    def this_run(self) -> Amounts:
        return {**self._spent, "seconds": (self._stopped or time.monotonic()) - self._started}

    def usage(self) -> dict[str, float | None]:
        """What this turn has spent."""
        return as_usage(total(self._earlier, self.this_run()))

    def to_data(self) -> dict[str, Any]:
        shares = (needs for call, needs in [*self.in_flight.items()] if call.unit == "share")
        spent = total(self._earlier, self.this_run(), *shares)
        return {
            "spent": spent,
            "first_stop": self.stop_flag.first_stop,
            "is_cost_known": not spent.pop(UNPRICED),
            "paused_tools": list(self._paused_tools.elements()),
        }

    def stop_clock(self) -> None:
        self._stopped = time.monotonic()

    def check(self, call: Call) -> Amounts:
        """What `call` needs in order to start. Raises `Stop` if that is not left."""
        if self.stop_flag.reason:
            raise self.stop_flag.trip(self.stop_flag.reason)
        if call.is_model and "cost" in self.limits and not self._tariff(call, call.name):
            self.error = unpriced(call.name)
            raise self.error
        needs = self._needs(call)
        if unit := lacking(self.left(), needs):
            raise self.stop_flag.trip(unit)
        return needs

    def crowded_unit(self, needs: Amounts) -> str | None:
        """A limit of which the calls in flight might leave too little."""
        if not (self.in_flight and self.limits):
            return None
        held = [
            # Only a share has counts that are not spent yet.
            at_most(its if call.unit == "share" else only(KNOWN_AFTERWARDS, its), self.growth)
            for call, its in self.in_flight.items()
        ]
        return lacking(less(self.left(), total(*held)), needs)

    def enter(self, call: Call, needs: Amounts) -> None:
        self.in_flight[call] = needs
        if call.unit in needs:
            self._spent[call.unit] += 1
        elif self._paused_tools[call.key]:
            self._paused_tools[call.key] -= 1

    def refund(self, call: Call, needs: Amounts) -> None:
        if call.unit in needs:
            self._spent[call.unit] -= 1

    def hold_place(self, call: Call) -> None:
        """A tool that paused will start again, which is not another call."""
        self._paused_tools[call.key] += 1

    def bill(self, call: Call, tokens: Tokens, model: str | None = None) -> Amounts:
        """What `tokens` come to. `model` is the one that replied."""
        tariff = self._tariff(call, model or call.name) or self._tariff(call, call.name)
        used = tokens.input + tokens.output
        cost = tariff(tokens) if tariff else 0
        return {"tokens": used, "cost": cost, UNPRICED: int(used > 0 and not tariff)}

    def charge(self, amounts: Amounts) -> None:
        for unit, amount in amounts.items():
            self._spent[unit] += amount

    def learn(self, call: Call, needs: Amounts, bill: Amounts, output: Amounts) -> None:
        """Take a finished call as a sign of what those to come may add to their input."""
        growth = largest(less(bill, needs), output)
        self.growth = largest(self.growth, only(KNOWN_AFTERWARDS, growth))
        if call.unit == "share":
            self._largest_share = largest(self._largest_share, only(COUNTED, bill))

    def _needs(self, call: Call) -> Amounts:
        if call.unit == "share":
            return self._share()
        if call.unit == "tool_calls":
            return {} if self._paused_tools[call.key] else {"tool_calls": 1}
        if not (self.allowance or only(KNOWN_AFTERWARDS, self.limits)):
            return {"model_calls": 1}  # nothing would read an estimate
        return {"model_calls": 1, **self.bill(call, Tokens(call.estimated_input))}

    def _share(self) -> Amounts:
        """A worker cannot ask for more, so it gets well over what an item has needed so far."""
        left = {unit: amount for unit, amount in self.left().items() if amount > 0}
        share: Amounts = dict.fromkeys(only(KNOWN_AFTERWARDS, left), 0)
        for unit in only(COUNTED, left):
            ample = 2 * self._largest_share[unit] + 2 if self._largest_share else _FIRST_SHARE
            share[unit] = min(left[unit], max(left[unit] // _SHARES, ample))
        return share

    def _tariff(self, call: Call, model: str) -> Tariff | None:
        if self.prices and (key := (model, call.provider)) not in self._tariffs:
            self._tariffs[key] = find_tariff(self.prices, *key)
        return self._tariffs.get((model, call.provider))
