"""The most model calls that a pattern can make, as a tree that shows where the total comes from."""

import math
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Bound:
    """A number of model calls, the rule that gives it, and the parts that the rule combines.

    Attributes:
        node: The child's node name, if this is the bound of a child.
        unbounded: Node paths below this one whose cost is unknown; `""` is this one itself.
    """

    model_calls: float
    rule: str
    parts: tuple["Bound", ...] = ()
    node: str | None = None
    unbounded: tuple[str, ...] = ()

    def at(self, node: str) -> "Bound":
        paths = tuple(f"{node}/{path}" if path else node for path in self.unbounded)
        return replace(self, node=node, unbounded=paths)


def calls(count: int, what: str) -> Bound:
    return Bound(count, what)


def unknown(what: str) -> Bound:
    return Bound(math.inf, what, unbounded=("",))


def in_sequence(*parts: Bound) -> Bound:
    return _combined(sum(part.model_calls for part in parts), "sum of", parts)


def any_of(*parts: Bound, at_most: int = 1) -> Bound:
    """The dearest `at_most` of `parts`."""
    dearest = sorted((part.model_calls for part in parts), reverse=True)[:at_most]
    rule = "largest of" if at_most == 1 else f"largest {at_most} of"
    return _combined(sum(dearest), rule, parts)


def repeated(times: int, part: Bound, limit: str) -> Bound:
    """`part`, as often as the argument named `limit` allows."""
    total = times * part.model_calls if times else 0  # 0 * inf is nan
    return _combined(total, f"{times} times ({limit})", (part,) if times else ())


def capped(cap: int, part: Bound) -> Bound:
    return Bound(min(cap, part.model_calls), f"budget of {cap} over", (part,))


def _combined(total: float, rule: str, parts: tuple[Bound, ...]) -> Bound:
    paths = dict.fromkeys(path for part in parts for path in part.unbounded)
    return Bound(total, rule, parts, unbounded=tuple(paths))
