"""What a model's tokens cost."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from itertools import product
from typing import Literal, NamedTuple, TypeAlias

from agentpatterns._base.errors import MisuseError
from agentpatterns._base.validation import require_instance
from agentpatterns._budget.calls import Tokens

Prices: TypeAlias = Mapping[str, Sequence[float | None]] | Literal["auto"]
Tariff: TypeAlias = Callable[[Tokens], float]

# "openai:", "models/", "us-gov.", "anthropic."
_PROVIDER = re.compile(r"[a-z_]+:|[\w-]+/|[a-z]+(?:-gov)?\.(?=[a-z])")
# "-2024-08-06", "-20241022", "@20241022", "-0613", "-001", "-latest", "-20241022-v2:0", "-v1"
_SNAPSHOT = re.compile(
    r"(?:[-@:](?:\d{4}-\d\d-\d\d|\d{8}|\d{4}|00\d|latest)(?:-v\d+:\d+)?|-v1(?::0)?)$"
)


class Price(NamedTuple):
    """What a million tokens of one model cost. A plain tuple in the same order will do.

    Attributes:
        input: Tokens that are sent to the model.
        output: Tokens that it writes, its reasoning included.
        cache_read: Input that the provider read from its prompt cache. By default, `input`.
        cache_write: Input that the provider wrote to that cache. By default, `input`.

    Example:
        >>> Price(3, 15, cache_read=0.3)
        Price(input=3, output=15, cache_read=0.3, cache_write=None)
    """

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None


class UnpricedModelError(MisuseError):
    """A model that has no price was to be called under a cost limit."""


def unpriced(model: str) -> UnpricedModelError:
    return UnpricedModelError(
        f"The budget limits cost, but has no price for the model {model!r}. Give it one: "
        f"prices={{{model!r}: (input, output)}}, per million tokens."
    )


def require_prices(prices: Prices) -> None:
    if prices != "auto":
        expected = '"auto" or a dict from model name to (input, output)'
        require_instance("prices", prices, Mapping, expected)
        for name, price in prices.items():
            _require_price(name, price)
    elif find_spec("genai_prices") is None:
        raise ValueError('prices="auto" needs the prices extra: install agentpatterns[prices].')


def find_tariff(prices: Prices, model: str, provider: str | None) -> Tariff | None:
    name = model.strip().casefold()
    return _published(name, provider) if prices == "auto" else _listed(prices, name)


def _published(name: str, provider: str | None) -> Tariff | None:
    """The provider's own price if it has one, or else that of the model's maker."""
    for provider_id, model in product((provider, None), _shortenings(name)):
        tariff = partial(_published_cost, model, provider_id)
        with suppress(LookupError):
            tariff(Tokens())
            return tariff
    return None


def _published_cost(model: str, provider: str | None, tokens: Tokens) -> float:
    from genai_prices import Usage, calc_price

    usage = Usage(
        input_tokens=max(tokens.input, tokens.cache_read + tokens.cache_write),
        output_tokens=tokens.output,
        cache_read_tokens=tokens.cache_read,
        cache_write_tokens=tokens.cache_write,
        cache_write_1h_tokens=tokens.cache_write_1h,
    )
    return float(calc_price(usage, model, provider_id=provider).total_price)


def _listed(prices: Mapping[str, Sequence[float | None]], name: str) -> Tariff | None:
    """The price under the closest name. Of several that are as close, the dearest."""
    for matches in (
        lambda listed: listed == name,
        lambda listed: _same_but_for_provider(listed, name),
        lambda listed: listed == _undated(name),
        lambda listed: _same_but_for_provider(listed, _undated(name)),
        lambda listed: _same_but_for_provider(_undated(listed), name.removesuffix("-latest")),
    ):
        found = [Price._make([*p, None, None][:4]) for n, p in prices.items() if matches(_key(n))]
        if found:
            return partial(_listed_cost, max(found, key=lambda price: price.input + price.output))
    return None


def _listed_cost(price: Price, tokens: Tokens) -> float:
    parts = (
        (max(tokens.input - tokens.cache_read - tokens.cache_write, 0), price.input),
        (tokens.output, price.output),
        (tokens.cache_read, price.cache_read),
        (tokens.cache_write, price.cache_write),
    )
    return sum(count * (price.input if rate is None else rate) for count, rate in parts) / 1_000_000


def _same_but_for_provider(one: str, other: str) -> bool:
    """Only one of them may lose its front, as "mistral:7b" is not "gemma:7b"."""
    return one in _shortenings(other) or other in _shortenings(one)


def _shortenings(name: str) -> list[str]:
    """The name, and what is left of it as each provider or region in front is taken off."""
    front = _PROVIDER.match(name)
    return [name, *(_shortenings(name[front.end() :]) if front else ())]


def _undated(name: str) -> str:
    return _SNAPSHOT.sub("", name)


def _key(name: str) -> str:
    return name.strip().casefold()


def _require_price(name: object, price: object) -> None:
    if not isinstance(name, str):
        raise TypeError(f"prices must have model names as its keys, not a {type(name).__name__}.")
    expected = (
        f"prices[{name!r}] must be a Price, or two to four numbers per million tokens: "
        "(input, output, cache_read, cache_write)"
    )
    given = price if isinstance(price, tuple | list) else ()
    numbers = [*given[:2], *(number for number in given[2:] if number is not None)]
    if not 2 <= len(given) <= 4 or not all(isinstance(number, int | float) for number in numbers):
        raise TypeError(f"{expected}, not {price!r}.")
    if not all(0 <= number < math.inf for number in numbers):
        raise ValueError(f"{expected}, each finite and 0 or more, not {price!r}.")
