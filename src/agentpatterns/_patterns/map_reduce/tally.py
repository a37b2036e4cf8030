"""What became of a stretch of items, as plain data."""

from collections.abc import Iterable
from operator import itemgetter
from typing import Any

from typing_extensions import TypedDict


class Tally(TypedDict):
    """Inside a dict, messages among the values stay off the `messages` stream.

    Attributes:
        start: The index of the stretch's first item.
        unfinished: The indices of the items that a limit stopped, or kept from starting.
        stopped_by: The name of that limit.
    """

    start: int
    values: list[Any]
    errors: list[dict[str, Any]]
    unfinished: list[int]
    stopped_by: str | None


def empty(start: int) -> Tally:
    return {"start": start, "values": [], "errors": [], "unfinished": [], "stopped_by": None}


def failed(index: int, error: Exception) -> Tally:
    listed = {"index": index, "type": type(error).__name__, "message": str(error)}
    return {**empty(index), "errors": [listed]}


def stopped(indices: range, limit: str | None) -> Tally:
    return {**empty(indices.start), "unfinished": list(indices), "stopped_by": limit}


def joined(tallies: Iterable[Tally], start: int = 0) -> Tally:
    """One tally for adjoining stretches, in input order."""
    whole = empty(start)
    for part in sorted(tallies, key=itemgetter("start")):
        whole["values"] += part["values"]
        whole["errors"] += part["errors"]
        whole["unfinished"] += part["unfinished"]
        whole["stopped_by"] = whole["stopped_by"] or part["stopped_by"]
    return whole


def finished(tally: Tally) -> set[int]:
    """The indices of the items that gave a value or an error."""
    count = len(tally["values"]) + len(tally["errors"]) + len(tally["unfinished"])
    return set(range(tally["start"], tally["start"] + count)).difference(tally["unfinished"])
