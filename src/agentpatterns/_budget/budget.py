"""The limits that a user sets, and the prices that a cost limit goes by."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from agentpatterns._base.errors import MisuseError
from agentpatterns._base.validation import require_count, require_instance, require_number

UNITS = ("model_calls", "tool_calls", "tokens", "cost", "seconds")

# "openai:", "models/", "us.anthropic."
_PROVIDER = re.compile(r"^(?:[a-z_]+:)?(?:[\w-]+/|[a-z]+\.(?=[a-z]))*")
# "-2024-08-06", "-20241022", "@20241022", "-0613", "-001", "-latest", "-20241022-v2:0"
_SNAPSHOT = re.compile(r"[-@:](?:\d{4}-\d\d-\d\d|\d{8}|\d{4}|00\d|latest)(?:-v\d+:\d+)?$")


@dataclass(frozen=True, kw_only=True)
class Budget:
    """Limits for `with_budget`. One that is left out does not apply, but is still measured.

    A budget holds no count of its own, so one object can serve any number of graphs and runs.

    Attributes:
        model_calls: Calls of chat, text and decision models, failed ones included. Exact within a
            run. `0` declares a step that calls no model. A provider's SDK may make several requests
            for one call, unless its `max_retries` is 0. Embeddings are not counted.
        tool_calls: Calls of LangChain tools. Exact within a run. A call that pauses counts once.
        tokens: Input and output tokens. They are known only afterwards, so a call is refused once
            the limit is spent, and waits while calls in flight might spend it. Each of those counts
            as the largest so far, and the first runs alone, so calls of like size overshoot by at
            most one. A sync call inside an async run never waits. Where a reply reports no usage,
            it is estimated from the text.
        cost: Money, in the currency of `prices`, enforced as `tokens` is. Cached input is charged
            at the full price.
        seconds: Running time. Time spent paused, waiting for a person, is free.
        prices: From a model's name to its `(input, output)` price per million tokens. Case, a
            provider in front (`"openai:gpt-4o"`) and the date of a snapshot (`"gpt-4o-2024-08-06"`)
            need not match, but `"gpt-4o"` does not price `"gpt-4o-mini"`.
        per: Whose allowance it is. `"turn"` gives a new one each time that the wrapper runs.
            `"thread"` gives one to each conversation, and a function from the state to a `str`,
            `int` or tuple gives one to each key, such as a customer. These two need a store and a
            `name` on `with_budget`. They never reset, so put the period in the key. No spending is
            lost, but runs at the same moment may each spend what was left.

    Example:
        >>> per_turn = Budget(model_calls=8, seconds=30)
        >>> per_customer_and_month = Budget(
        ...     cost=2.00,
        ...     prices={"gpt-4o-mini": (0.15, 0.60)},
        ...     per=lambda state: f"{state['customer']} {state['month']}",
        ... )
        >>> per_turn.limits
        {'model_calls': 8, 'seconds': 30}
    """

    model_calls: int | None = None
    tool_calls: int | None = None
    tokens: int | None = None
    cost: float | None = None
    seconds: float | None = None
    prices: Mapping[str, tuple[float, float]] | None = None
    per: Literal["turn", "thread"] | Callable[[Any], Any] = "turn"

    def __post_init__(self) -> None:
        for unit in ("model_calls", "tool_calls", "tokens"):
            require_count(unit, getattr(self, unit), least=0, optional=True)
        require_number("cost", self.cost)
        if self.cost is not None and self.cost < 0:
            raise ValueError(f"cost must be 0 or more, or None, not {self.cost}.")
        require_number("seconds", self.seconds, above=0)
        if self.prices is not None:
            PriceList(self.prices)
        elif self.cost is not None:
            raise ValueError(
                "cost needs prices: pass prices={model name: (input, output) per million tokens}."
            )
        if not callable(self.per) and self.per not in ("turn", "thread"):
            raise ValueError(
                f"per must be 'turn', 'thread' or a function (state -> key), not {self.per!r}."
            )

    @property
    def limits(self) -> dict[str, float]:
        """The limits that are set, by name."""
        return {unit: limit for unit in UNITS if (limit := getattr(self, unit)) is not None}


class UnpricedModelError(MisuseError):
    def __init__(self, model: str) -> None:
        super().__init__(
            f"The budget limits cost, but has no price for the model {model!r}. Add it: "
            f"prices={{{model!r}: (input, output)}}, per million tokens."
        )


class Price(NamedTuple):
    """Per million tokens."""

    input: float
    output: float

    def of(self, input_tokens: int, output_tokens: int) -> float:
        return (input_tokens * self.input + output_tokens * self.output) / 1_000_000


class PriceList:
    def __init__(self, prices: Mapping[str, Sequence[float]]) -> None:
        require_instance("prices", prices, Mapping, "a dict from model name to (input, output)")
        self._prices = {_checked(name, pair): Price(*pair) for name, pair in prices.items()}

    def find(self, model: str) -> Price | None:
        """The price under the closest name. Of several that are as close, the dearest."""
        name = model.strip().casefold()
        for matches in (
            lambda listed: listed == name,
            lambda listed: _same_but_for_provider(listed, name),
            lambda listed: listed == _undated(name),
            lambda listed: _same_but_for_provider(listed, _undated(name)),
            lambda listed: _same_but_for_provider(_undated(listed), name.removesuffix("-latest")),
        ):
            if found := [price for listed, price in self._prices.items() if matches(listed)]:
                return max(found, key=sum)
        return None


def _same_but_for_provider(one: str, other: str) -> bool:
    """Only one of them may lose its front, as "mistral:7b" is not "gemma:7b"."""
    return one in (other, _PROVIDER.sub("", other)) or other == _PROVIDER.sub("", one)


def _undated(name: str) -> str:
    return _SNAPSHOT.sub("", name)


def _checked(name: object, pair: object) -> str:
    if not isinstance(name, str):
        raise TypeError(f"prices must have model names as its keys, not a {type(name).__name__}.")
    expected = f"prices[{name!r}] must be two numbers, (input, output) per million tokens"
    numbers = pair if isinstance(pair, tuple | list) else ()
    if len(numbers) != 2 or not all(isinstance(number, int | float) for number in numbers):
        raise TypeError(f"{expected}, not {pair!r}.")
    if not all(0 <= number < math.inf for number in numbers):
        raise ValueError(f"{expected}, each finite and 0 or more, not {pair!r}.")
    return name.strip().casefold()
