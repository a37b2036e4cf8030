"""The limits that a user sets."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from agentpatterns._base.validation import require_count, require_number
from agentpatterns._budget.amounts import UNITS
from agentpatterns._budget.prices import Prices, require_prices


@dataclass(frozen=True, kw_only=True)
class Budget:
    """Limits for `with_budget`. One that is left out does not apply, but is still measured.

    Any limit may be a function of the state, which is called each time that the wrapper starts or
    resumes. It returns a number, or `math.inf` for no limit. A budget holds no count of its own, so
    one object can serve any number of graphs and runs.

    Attributes:
        model_calls: Calls of chat, text and decision models, failed ones included. The limit is
            exact. `0` declares a step that calls no model. A provider's SDK may make several
            requests for one call, unless its `max_retries` is 0. Embeddings are not counted.
        tool_calls: Calls of LangChain tools. The limit is exact. A call that pauses counts once.
        tokens: Input and output tokens. A call is refused if its estimated input does not fit in
            what is left. Its output is known only afterwards, so it waits while the calls in flight
            might spend the rest. The first call runs alone, and calls with replies of like size
            pass the limit by at most one. Where a reply reports no usage, it is estimated from the
            text. A reply from LangChain's own cache uses no tokens.
        cost: Money, in the currency of `prices`, enforced as `tokens` is.
        seconds: Running time. Time spent paused, waiting for a person, is free.
        prices: `"auto"` takes prices in US dollars from the `genai-prices` package, offline, and
            needs the extra `prices`. Otherwise, a dict from a model's name to its `Price`. Case, a
            provider in front (`"openai:gpt-4o"`) and the date of a snapshot (`"gpt-4o-2024-08-06"`)
            need not match, but `"gpt-4o"` does not price `"gpt-4o-mini"`.
        per: Whose allowance it is. `"turn"` gives a new one each time that the wrapper runs.
            `"thread"` gives one to each conversation, and a function from the state to a `str`,
            `int` or tuple gives one to each key, such as a customer. These two need a store and a
            `name` on `with_budget`, and hold over all the runs and processes that use that store.
            They never reset, so put the period in the key.

    Example:
        >>> per_turn = Budget(model_calls=8, seconds=30)
        >>> per_customer_and_month = Budget(
        ...     cost=lambda state: 20.00 if state["tier"] == "gold" else 2.00,
        ...     prices={"gpt-4o-mini": (0.15, 0.60)},
        ...     per=lambda state: f"{state['customer']} {state['month']}",
        ... )
        >>> per_turn.limits
        {'model_calls': 8, 'seconds': 30}
    """

    model_calls: int | Callable[..., Any] | None = None
    tool_calls: int | Callable[..., Any] | None = None
    tokens: int | Callable[..., Any] | None = None
    cost: float | Callable[..., Any] | None = None
    seconds: float | Callable[..., Any] | None = None
    prices: Prices | None = None
    per: Literal["turn", "thread"] | Callable[..., Any] = "turn"

    def __post_init__(self) -> None:
        for unit, limit in self.limits.items():
            _require_limit(unit, limit)
        if self.prices is not None:
            require_prices(self.prices)
        elif self.cost is not None:
            raise ValueError(
                'cost needs prices: pass prices="auto", or '
                "prices={model name: (input, output) per million tokens}."
            )
        if not callable(self.per) and self.per not in ("turn", "thread"):
            raise ValueError(
                f"per must be 'turn', 'thread' or a function (state -> key), not {self.per!r}."
            )

    @property
    def limits(self) -> dict[str, float]:
        """The limits that are set to a number, by name."""
        given = {unit: getattr(self, unit) for unit in UNITS}
        return {unit: n for unit, n in given.items() if n is not None and not callable(n)}


def _require_limit(unit: str, limit: float) -> None:
    if unit == "seconds":
        require_number(unit, limit, above=0)
    elif unit == "cost":
        require_number(unit, limit)
        if limit < 0:
            raise ValueError(f"cost must be 0 or more, or None, not {limit}.")
    else:
        require_count(unit, limit, least=0, optional=True)
