"""Amounts of what a budget counts, and the rules for whether a call fits in what is left."""

import math
from collections.abc import Iterable, Mapping
from typing import TypeAlias

Amounts: TypeAlias = dict[str, float]

COUNTED = ("model_calls", "tool_calls")
KNOWN_AFTERWARDS = ("tokens", "cost")
UNITS = (*COUNTED, *KNOWN_AFTERWARDS, "seconds")

UNPRICED = "unpriced"
"""Kept beside the units: how many calls are missing from the cost, for want of a price."""

_DIGITS = 12  # so that ten calls at 0.1 have spent 1.0


def total(*amounts: Mapping[str, float]) -> Amounts:
    return {unit: sum(part.get(unit, 0) for part in amounts) for unit in (*UNITS, UNPRICED)}


def less(amounts: Amounts, taken: Amounts) -> Amounts:
    return {unit: round(amount - taken.get(unit, 0), _DIGITS) for unit, amount in amounts.items()}


def only(units: Iterable[str], amounts: Amounts) -> Amounts:
    return {unit: amounts[unit] for unit in units if unit in amounts}


def largest(*amounts: Amounts) -> Amounts:
    units = {unit for part in amounts for unit in part}
    return {unit: max(part.get(unit, 0) for part in amounts) for unit in units}


def as_usage(spent: Amounts) -> dict[str, float | None]:
    """The form of the detail `usage`."""
    cost = None if spent[UNPRICED] else round(float(spent["cost"]), _DIGITS)
    return {**only(UNITS, spent), "cost": cost}


def lacking(left: Amounts, needs: Amounts) -> str | None:
    """The first limit of which too little is left."""
    for unit, need in only(left, needs).items():
        if left[unit] <= 0 or round(need, _DIGITS) > left[unit]:
            return unit
    return None


def at_most(needs: Amounts, growth: Amounts, unknown: float = math.inf) -> Amounts:
    """What a call in flight might come to.

    Args:
        needs: What it was known to need when it started.
        growth: The most that a finished call added to that, which is mostly its output.
        unknown: What stands for that until a call has finished.
    """
    grown = {u: n + growth.get(u, unknown) for u, n in only(KNOWN_AFTERWARDS, needs).items()}
    return {**needs, **grown}
