"""How a pattern ended, and how that travels up through the patterns around it."""

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

Status: TypeAlias = Literal[
    "ok", "partial", "fallback", "abstained", "exhausted", "rejected", "pending", "failed"
]
Outcome: TypeAlias = dict[str, Any]


def outcome(status: Status, reason: str | None = None, **details: Any) -> Outcome:
    return {"status": status, "reason": reason, **details}


def merge_outcomes(old: Mapping[str, Outcome], new: Mapping[str, Outcome]) -> dict[str, Outcome]:
    """The reducer of `outcomes`: a new outcome replaces everything under its path."""
    replaced = tuple(f"{path}/" for path in new)
    return {**{path: o for path, o in old.items() if not path.startswith(replaced)}, **new}


def under(node: str, outcomes: Mapping[str, Outcome]) -> dict[str, Outcome]:
    return {f"{node}/{path}": ended for path, ended in outcomes.items()}


def merge_details(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """Add those details of `new` that pass up through every enclosing pattern."""
    merged = dict(old)
    if "handoff" in new:
        merged.setdefault("handoff", new["handoff"])
    if "approvals" in new:
        merged["approvals"] = [*old.get("approvals", ()), *new["approvals"]]
    if "usage" in new:
        spent = old.get("usage", dict.fromkeys(new["usage"], 0))
        merged["usage"] = {
            unit: None if None in (amount, spent[unit]) else amount + spent[unit]
            for unit, amount in new["usage"].items()
        }
    return merged
