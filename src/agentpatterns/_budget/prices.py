"""Finding a model's price, under any of the names by which providers know it."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from agentpatterns._core.arguments import require_instance
from agentpatterns._core.errors import MisuseError

# "openai:", "models/", "us.anthropic."
_PROVIDER = re.compile(r"^(?:[a-z_]+:)?(?:[\w-]+/|[a-z]+\.(?=[a-z]))*")
# "-2024-08-06", "-20241022", "@20241022", "-0613", "-001", "-latest", "-20241022-v2:0"
_SNAPSHOT = re.compile(r"[-@:](?:\d{4}-\d\d-\d\d|\d{8}|\d{4}|00\d|latest)(?:-v\d+:\d+)?$")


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
