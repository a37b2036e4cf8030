"""How a pattern ended, and how that travels up through the patterns around it."""

from collections.abc import Mapping
from types import UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    NotRequired,
    Required,
    TypeAlias,
    TypeGuard,
    Union,
    cast,
    get_args,
    get_origin,
)

from langchain_core.documents import Document
from pydantic import with_config
from typing_extensions import TypedDict

Status: TypeAlias = Literal[
    "ok", "partial", "fallback", "abstained", "exhausted", "rejected", "pending", "failed"
]
"""How a pattern can end."""

_STATUSES = get_args(Status)


@with_config(extra="allow")
class Outcome(TypedDict):
    """How a pattern ended, as a plain dict.

    The other keys are details. Each factory's page says which ones it gives.

    Attributes:
        status: What became of the job.
        reason: Why, such as the limit that was reached.
    """

    status: Status
    reason: str | None

    # These pass up through every enclosing pattern.
    abandoned: NotRequired[bool]
    approvals: NotRequired[list[dict[str, Any]]]
    compacted: NotRequired[bool]
    handoff: NotRequired[str]
    usage: NotRequired[dict[str, Any]]

    agents: NotRequired[list[str]]
    attempts: NotRequired[int]
    decided_by: NotRequired[str | None]
    dropped: NotRequired[list[dict[str, Any]]]
    errors: NotRequired[list[dict[str, Any]]]
    hops: NotRequired[int]
    not_ok: NotRequired[list[dict[str, Any]]]
    not_run: NotRequired[list[dict[str, Any]]]
    missing: NotRequired[list[str]]
    problems: NotRequired[list[str]]
    queries: NotRequired[list[str]]
    remote_thread_id: NotRequired[str]
    request_id: NotRequired[str]
    rounds: NotRequired[int]
    routes: NotRequired[list[str]]
    scores: NotRequired[dict[str, float]]
    sources: NotRequired[list[Document]]
    steps: NotRequired[list[dict[str, str]]]
    unfinished: NotRequired[list[int]]
    unreduced: NotRequired[list[Any]]
    unwritten: NotRequired[dict[str, Any]]


def outcome(status: Status, reason: str | None = None, **details: Any) -> Outcome:
    """How a pattern ends: its status, the reason for that, and any details as plain data."""
    return cast(Outcome, {"status": status, "reason": reason, **details})


def is_outcome(value: object) -> TypeGuard[Outcome]:
    return isinstance(value, dict) and value.get("status") in _STATUSES


def may_hold_outcomes(hint: Any) -> bool:
    """Whether a key named `outcome` or `outcomes`, with this type, can be meant for ours."""
    origin, args = get_origin(hint), get_args(hint)
    if origin in (Annotated, NotRequired, Required):
        return may_hold_outcomes(args[0])
    if origin in (Union, UnionType):
        return any(map(may_hold_outcomes, args))
    if origin in (dict, Mapping):
        return not args or may_hold_outcomes(args[1])
    return hint in (Outcome, dict, Any, object)


def amended(ended: Outcome, /, **details: Any) -> Outcome:
    """`ended` with more details, or with another status and reason."""
    return cast(Outcome, {**ended, **details})


def merge_outcomes(old: Mapping[str, Outcome], new: Mapping[str, Outcome]) -> dict[str, Outcome]:
    """The reducer of `outcomes`: a new outcome replaces everything under its path."""
    replaced = tuple(f"{path}/" for path in new)
    return {**{path: o for path, o in old.items() if not path.startswith(replaced)}, **new}


def under(node: str, outcomes: Mapping[str, Outcome]) -> dict[str, Outcome]:
    return {f"{node}/{path}": ended for path, ended in outcomes.items()}


def merge_details(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """Add those details of `new` that pass up through every enclosing pattern."""
    merged = dict(old)
    merged.update({flag: True for flag in ("abandoned", "compacted") if flag in new})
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
