"""Steps that run side by side: each holds its result, and the node after them commits them all.

Written at once, two updates that collide would fail inside LangGraph and leave a checkpoint that
not even `get_state` can open.
"""

import operator
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any

from langgraph.errors import InvalidUpdateError

from agentpatterns._base.errors import MisuseError
from agentpatterns._base.values import same
from agentpatterns._core.state.keys import Keys
from agentpatterns._core.state.reducers import Write
from agentpatterns._core.steps.result import Result
from agentpatterns._core.steps.spec import Var
from agentpatterns._langgraph.graphs import overwritten

if TYPE_CHECKING:
    from agentpatterns._core.builder.node import NodeContext

RESULTS = Var[dict[str, Any]]("_results", {}, Annotated[dict, operator.or_])


class ConflictingUpdatesError(MisuseError, InvalidUpdateError):
    """Two things that ran in parallel each replaced the value of one key."""


def hold_result(ctx: "NodeContext", result: Result, key: str | None = None) -> None:
    ctx[RESULTS] = {ctx.node if key is None else key: result.to_data()}


def held_results(ctx: "NodeContext", order: Iterable[str]) -> dict[str, Result]:
    """The held results, by node. Those of the nodes in `order` that did not run are left out."""
    held = ctx[RESULTS]
    return {node: Result.from_data(held[node]) for node in order if node in held}


def take_results(ctx: "NodeContext", order: Iterable[str]) -> dict[str, Result]:
    """As `held_results`, leaving none for the next round."""
    ctx.reset(RESULTS)
    return held_results(ctx, order)


def refuse_conflicts(
    keys: Keys, updates: Iterable[tuple[str, Iterable[Write]]], other_fix: str
) -> None:
    """Raise if one of the named `updates` replaces the value of a key that an earlier one wrote.

    `other_fix` says how to keep them from overlapping.
    """
    writers: dict[str, str] = {}
    for name, writes in updates:
        for key, write in (own := _without_copies(list(writes))):
            if key in writers and _replaces(keys, key, write):
                fix = "Give the key a reducer in state_schema="
                if keys.reducers.get(key):
                    fix = "Write to the key through its reducer, without Overwrite"
                raise ConflictingUpdatesError(
                    f"{writers[key]!r} and {name!r} ran in parallel and both set {key!r}, so one "
                    f"update would be lost. {fix}, or {other_fix}."
                )
        writers.update((key, name) for key, _ in own)


def _without_copies(writes: list[Write]) -> list[Write]:
    """A parsed object that also went to an `output_key` is not lost with `structured_response`."""
    others = [write for write in writes if write[0] != "structured_response"]
    parsed = dict(writes).get("structured_response")
    return others if any(same(parsed, value) for _, value in others) else writes


def _replaces(keys: Keys, key: str, write: object) -> bool:
    is_plain = key in keys.reducers and keys.reducers[key] is None
    return is_plain or overwritten(write)[0]
