"""The figures of an evaluation, and their table."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any

from agentpatterns._patterns.router.decision import FALLBACK

_MAX_LISTED = 20
_MAX_CELL = 70


@dataclass(frozen=True)
class RoutedExample:
    """Where one example of a `RouterReport` went. The fallback is named `"fallback"`.

    Attributes:
        message: As it was given.
        expected: The routes that it should take.
        chosen: The routes that it took.
        decided_by: As in the router's outcome.
        nearest: The likeliest route according to the first classifier that gives a score.
        confidence: That score, whether or not it reached `min_confidence`.
        error: The type of the exception, if a classifier raised one and `on_error` handled it.

    Example:
        >>> RoutedExample("Is it late?", expected=("orders",), chosen=("fallback",)).is_correct
        False
    """

    message: Any
    expected: tuple[str, ...]
    chosen: tuple[str, ...]
    decided_by: str | None = None
    nearest: str | None = None
    confidence: float | None = None
    error: str | None = None

    @property
    def is_correct(self) -> bool:
        """Whether it took exactly the expected routes, in any order."""
        return set(self.chosen) == set(self.expected)


@dataclass(frozen=True)
class RouterReport:
    """What `evaluate_router` found. It prints as a table. The fallback is named `"fallback"`.

    Attributes:
        routes: The router's route names, then the fallback's.
        results: One for each example, in the order given.
        model_calls: Calls of chat and decision models. Embedding is not counted.

    Example:
        >>> from agentpatterns import Route, evaluate_router, make_router
        >>> router = make_router(None, {"hours": Route("7 to 7", when="open")}, fallback="?")
        >>> report = evaluate_router(router, [("open?", "hours"), ("shut?", "hours")])
        >>> report.recall["hours"], report.confusions
        (0.5, {('hours', 'fallback'): 1})
    """

    routes: tuple[str, ...]
    results: tuple[RoutedExample, ...] = field(repr=False)
    model_calls: int

    @property
    def accuracy(self) -> float:
        """The share of examples that took exactly the expected routes."""
        return (len(self.results) - len(self.misrouted)) / len(self.results)

    @cached_property
    def misrouted(self) -> list[RoutedExample]:
        """The examples that did not."""
        return [result for result in self.results if not result.is_correct]

    @cached_property
    def precision(self) -> dict[str, float | None]:
        """For each route, the share of its messages that belonged there; `None` if it got none."""
        return self._hits_among(result.chosen for result in self.results)

    @cached_property
    def recall(self) -> dict[str, float | None]:
        """For each route, the share that it got of those that belonged there; `None` if none do."""
        return self._hits_among(result.expected for result in self.results)

    @cached_property
    def confusions(self) -> dict[tuple[str, str], int]:
        """How often each `(expected, chosen)` mistake was made, commonest first."""
        pairs = ((_named(result.expected), _named(result.chosen)) for result in self.misrouted)
        return dict(Counter(pairs).most_common())

    @cached_property
    def suggested_min_confidence(self) -> float | None:
        """The threshold that gets most examples right, or `None` if nothing gave a score.

        Among equals it is the one that turns most mistakes away. It is fitted to these examples,
        so include some that belong to no route, and check it on others. It takes those below the
        threshold to go to the fallback: where another classifier follows, a higher one may pay.
        """
        scored = ((r.confidence or 0, _gain_if_unsure(r)) for r in self.results)
        gains = sorted(pair for pair in scored if pair[0] > 0)  # no threshold lets the rest in
        if not gains:
            return None
        levels = [
            (score, [gain for _, gain in same]) for score, same in groupby(gains, lambda g: g[0])
        ]
        floors = [0.0, *(score for score, _ in levels)]
        totals = [(0, 0)]  # by floor: accuracy gained, and examples turned away
        for _, at_level in levels:
            totals.append((totals[-1][0] + sum(at_level), totals[-1][1] + len(at_level)))
        gaps = zip(totals, floors, [*floors[1:], 1.0], strict=True)
        _, low, high = max(gap for gap in gaps if gap[1] < gap[2])
        return _roundest_between(low, high)

    def _hits_among(self, named: Iterable[tuple[str, ...]]) -> dict[str, float | None]:
        counts = Counter(route for routes in named for route in routes)
        hits = Counter(route for r in self.results for route in r.chosen if route in r.expected)
        return {r: hits[r] / counts[r] if counts[r] else None for r in self.routes}

    def __str__(self) -> str:
        total, suggested = len(self.results), self.suggested_min_confidence
        errors = Counter(result.error for result in self.results if result.error)
        summary = [
            ("accuracy", f"{self.accuracy:.1%} ({total - len(self.misrouted)} of {total})"),
            ("model calls", self.model_calls),
            *((f"fell back on {error}", times) for error, times in errors.most_common()),
            *([] if suggested is None else [("suggested min_confidence", suggested)]),
        ]
        examples = Counter(route for result in self.results for route in result.expected)
        by_route = [
            (route, examples[route], _percent(self.precision[route]), _percent(self.recall[route]))
            for route in self.routes
        ]
        tables = [
            _table(summary),
            _table([("route", "examples", "precision", "recall"), *by_route]),
        ]
        if self.misrouted:
            confused = [(*pair, times) for pair, times in self.confusions.items()]
            wrong = [(_named(r.expected), _named(r.chosen), r.message) for r in self.misrouted]
            tables.append(_first_of(("expected", "chosen", "times"), confused))
            tables.append(_first_of(("expected", "chosen", "message"), wrong))
        return "\n\n".join(tables)


def _gain_if_unsure(result: RoutedExample) -> int:
    """What accuracy gains if the threshold is raised above this example's score."""
    if result.expected == (FALLBACK,):
        return 0 if result.nearest == FALLBACK else 1
    return -1 if result.nearest in result.expected else 0


def _roundest_between(low: float, high: float) -> float:
    middle = (low + high) / 2
    return next((r for digits in range(2, 10) if low < (r := round(middle, digits)) < high), high)


def _named(routes: Sequence[str]) -> str:
    return " + ".join(routes)


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def _first_of(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    table = _table([header, *rows[:_MAX_LISTED]])
    return f"{table}\nand {len(rows) - _MAX_LISTED} more" if len(rows) > _MAX_LISTED else table


def _table(rows: Sequence[Sequence[object]]) -> str:
    cells = [[_cell(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def _cell(value: object) -> str:
    """One short line, with nothing in it that a terminal would act on."""
    text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value)[: _MAX_CELL + 1])
    return text if len(text) <= _MAX_CELL else f"{text[: _MAX_CELL - 3]}..."
