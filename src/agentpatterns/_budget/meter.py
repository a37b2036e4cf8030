"""One metered call, and the arithmetic of one budget in one run."""

import math
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.messages.utils import count_tokens_approximately
from langchain_core.outputs import LLMResult

from agentpatterns._budget.budget import UNITS, Budget, Price, PriceList, UnpricedModelError
from agentpatterns._core.limits.stop import StopFlag

Amounts = dict[str, float]

_KNOWN_AFTERWARDS = ("tokens", "cost")
_DIGITS = 12  # so that ten calls at 0.1 have spent 1.0


class Tokens(NamedTuple):
    input: int = 0
    output: int = 0


@dataclass(eq=False)
class Call:
    """A call of a model or a tool.

    Attributes:
        name: The model that was asked for, or the tool.
        id: The id of a tool call, if a model made it.
        prompt: What a model was sent, as messages or text, and `tools` what it was offered.
        charged: The tokens that the meters have counted for it so far.
    """

    unit: Literal["model_calls", "tool_calls"]
    name: str
    id: str | None = None
    prompt: Sequence[BaseMessage | str] = ()
    tools: Any = None
    charged: Tokens = field(default_factory=Tokens)
    is_in_flight: bool = False

    @property
    def is_model(self) -> bool:
        return self.unit == "model_calls"

    @property
    def key(self) -> str:
        """The same for a tool call that runs again after a pause."""
        return f"{self.name}:{self.id or ''}"

    def tokens(self, usage: Mapping[str, Any] | None, reply: Sequence[BaseMessage | str]) -> Tokens:
        """The usage as reported, with an estimate for each side that is missing."""
        usage = usage or {}
        input = usage.get("input_tokens") or usage.get("prompt_tokens")
        input = input or _estimate([*self.prompt, *([str(self.tools)] if self.tools else [])])
        output = usage.get("output_tokens") or usage.get("completion_tokens") or 0
        rest = (usage.get("total_tokens") or 0) - input  # some count reasoning in the total alone
        is_reported = output > 0 or rest >= 0
        return Tokens(input, max(output, rest) if is_reported else _estimate(reply))


class Reply(NamedTuple):
    """What a model sent back, complete or not."""

    content: list[BaseMessage | str]
    usage: Mapping[str, Any] | None = None
    model: str | None = None


def read_reply(result: LLMResult) -> Reply:
    generations = [generation for batch in result.generations for generation in batch]
    content = [getattr(generation, "message", generation.text) for generation in generations]
    first, extra = next(iter(content), None), result.llm_output or {}
    details = {**extra, **getattr(first, "response_metadata", {})}
    usage = getattr(first, "usage_metadata", None) or extra.get("token_usage")
    return Reply(content, usage, details.get("model_name") or details.get("model"))


def has_begun(reply: Reply) -> bool:
    """Whether the model produced anything before it failed."""
    parts = (getattr(part, "content", part) for part in reply.content)
    calls = (getattr(part, "tool_call_chunks", None) for part in reply.content)
    return bool(reply.usage) or any(parts) or any(calls)


def _estimate(content: Sequence[BaseMessage | str]) -> int:
    return count_tokens_approximately(content)


def total(*amounts: Mapping[str, float]) -> Amounts:
    return {unit: sum(part.get(unit, 0) for part in amounts) for unit in UNITS}


class Meter:
    """Counts from the moment that it is made.

    Args:
        budget: The limits.
        before_pause: The `to_data()` of the meter that this turn had until it paused.
        used: What is gone of the allowance already, if that is more than this turn's spending.

    Attributes:
        results: The result of each tool call that has finished, by `Call.key`.
        error: An error of the budget's own, which holds even if the step swallowed it.
    """

    def __init__(
        self,
        budget: Budget,
        before_pause: Mapping[str, Any] | None = None,
        used: Mapping[str, float] | None = None,
    ) -> None:
        saved = before_pause or {}
        self.stop_flag = StopFlag(saved.get("first_stop"))
        self.in_flight: set[Call] = set()
        self.results: dict[str, ToolMessage] = {}
        self.error: UnpricedModelError | None = None
        self._limits = budget.limits
        self._price_list = PriceList(budget.prices or {})
        self._prices: dict[str, Price | None] = {}
        self._earlier = total(saved.get("spent", {}))
        self._used = self._earlier if used is None else used
        self._is_cost_known: bool = saved.get("is_cost_known", True)
        self._paused_tools: Counter[str] = Counter(saved.get("paused_tools", ()))
        self._spent = total()
        self._largest: Amounts = {}
        self._models_in_flight = 0
        self._started = time.monotonic()
        self._stopped: float | None = None

    @property
    def ran_out(self) -> str | None:
        return self.stop_flag.first_stop["reason"] if self.stop_flag.first_stop else None

    @property
    def ends_at(self) -> float | None:
        """When its time is up, on the monotonic clock."""
        return self._started + self._left("seconds") if "seconds" in self._limits else None

    def this_run(self) -> Amounts:
        return {**self._spent, "seconds": (self._stopped or time.monotonic()) - self._started}

    def usage(self) -> dict[str, float | None]:
        """What this turn has spent."""
        spent = total(self._earlier, self.this_run())
        return {
            **spent,
            "cost": round(float(spent["cost"]), _DIGITS) if self._is_cost_known else None,
        }

    def to_data(self) -> dict[str, Any]:
        return {
            "spent": total(self._earlier, self.this_run()),
            "first_stop": self.stop_flag.first_stop,
            "is_cost_known": self._is_cost_known,
            "paused_tools": list(self._paused_tools.elements()),
        }

    def stop_clock(self) -> None:
        self._stopped = time.monotonic()

    def check(self, call: Call) -> None:
        """Raise `Stop` if there is nothing left for `call`."""
        if self.stop_flag.reason:
            raise self.stop_flag.trip(self.stop_flag.reason)
        if call.is_model and "cost" in self._limits and self._price(call.name) is None:
            self.error = UnpricedModelError(call.name)
            raise self.error
        if self._paused_tools[call.key]:
            return
        for unit in (call.unit, *(_KNOWN_AFTERWARDS if call.is_model else ())):
            if self._left(unit) <= 0:
                raise self.stop_flag.trip(unit)

    def is_crowded(self) -> bool:
        """Whether the model calls in flight might spend what is left."""
        return self._models_in_flight > 0 and any(
            round(self._models_in_flight * self._largest.get(unit, math.inf), _DIGITS)
            >= self._left(unit)
            for unit in _KNOWN_AFTERWARDS
            if unit in self._limits
        )

    def enter(self, call: Call) -> None:
        self.in_flight.add(call)
        self._models_in_flight += call.is_model
        if self._paused_tools[call.key]:
            self._paused_tools[call.key] -= 1
        else:
            self._spent[call.unit] += 1

    def leave(self, call: Call) -> None:
        self.in_flight.remove(call)
        self._models_in_flight -= call.is_model

    def refund(self, call: Call) -> None:
        self._spent[call.unit] -= 1

    def hold_place(self, call: Call) -> None:
        """A tool that paused will start again, which is not another call."""
        self._paused_tools[call.key] += 1

    def charge(self, call: Call, tokens: Tokens, model: str | None, *, is_whole: bool) -> None:
        """Count what `tokens` adds to the call's charge. `model` is the one that replied."""
        price = self._price(model or call.name) or self._price(call.name)
        self._is_cost_known &= price is not None
        price = price or Price(0, 0)
        self._spent["tokens"] += sum(tokens) - sum(call.charged)
        self._spent["cost"] += price.of(*tokens) - price.of(*call.charged)
        if is_whole:
            for unit, size in (("tokens", sum(tokens)), ("cost", price.of(*tokens))):
                self._largest[unit] = max(size, self._largest.get(unit, 0))

    def _left(self, unit: str) -> float:
        limit = self._limits.get(unit, math.inf)
        return round(limit - self._used[unit] - self._spent[unit], _DIGITS)

    def _price(self, model: str) -> Price | None:
        if model not in self._prices:
            self._prices[model] = self._price_list.find(model)
        return self._prices[model]
