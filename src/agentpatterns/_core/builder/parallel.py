"""Steps that run side by side: each holds its result, and the node after them commits them all.

Written at once, two updates that collide would fail inside LangGraph and leave a checkpoint that
not even `get_state` can open.
"""

import operator
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Annotated, Any

from langgraph.errors import InvalidUpdateError

from agentpatterns._base.errors import MisuseError
from agentpatterns._core.builder.node import NodeContext
from agentpatterns._core.builder.pattern import Pattern
from agentpatterns._core.state.keys import Keys
from agentpatterns._core.state.reducers import Write
from agentpatterns._core.steps.result import Result
from agentpatterns._core.steps.spec import Var
from agentpatterns._langgraph.graphs import overwritten

_RESULTS = Var[dict[str, Any]]("_results", {}, Annotated[dict, operator.or_])


class ConflictingUpdatesError(MisuseError, InvalidUpdateError):
    """Two things that ran in parallel each replaced the value of one key."""


def declare_results(pattern: Pattern) -> None:
    pattern.declare(_RESULTS)


def hold_result(ctx: NodeContext, result: Result) -> None:
    ctx[_RESULTS] = {ctx.node: result.to_data()}


def held_results(ctx: NodeContext, order: Iterable[str]) -> dict[str, Result]:
    """The held results, by node. Those of the nodes in `order` that did not run are left out."""
    held = ctx[_RESULTS]
    return {node: Result.from_data(held[node]) for node in order if node in held}


def take_results(ctx: NodeContext, order: Iterable[str]) -> dict[str, Result]:
    """As `held_results`, leaving none for the next round."""
    ctx.reset(_RESULTS)
    return held_results(ctx, order)


def commit_together(ctx: NodeContext, results: Sequence[Result]) -> None:
    """Commit in order. Edits go first: one that writes the history anew must not undo a reply."""
    for result in results:
        ctx.keep(replace(result, messages=[]))
    ctx.publish(message for result in results for message in result.messages)


def refuse_conflicts(
    keys: Keys, updates: Iterable[tuple[str, Iterable[Write]]], other_fix: str
) -> None:
    """Raise if one of the named `updates` replaces the value of a key that another one writes.

    `other_fix` says how to keep them from overlapping.
    """
    first: dict[str, tuple[str, bool]] = {}
    for name, writes in updates:
        replaces: dict[str, bool] = {}
        for key, write in writes:
            replaces[key] = replaces.get(key) or _replaces(keys, key, write)
        for key, is_replaced in replaces.items():
            if key in first and (is_replaced or first[key][1]):
                fix = "Give the key a reducer in state_schema="
                if keys.reducers.get(key):
                    fix = "Write to the key through its reducer, without Overwrite"
                raise ConflictingUpdatesError(
                    f"{first[key][0]!r} and {name!r} ran in parallel and both set {key!r}, so one "
                    f"update would be lost. {fix}, or {other_fix}."
                )
            first.setdefault(key, (name, is_replaced))


def _replaces(keys: Keys, key: str, write: object) -> bool:
    is_plain = key in keys.reducers and keys.reducers[key] is None
    return is_plain or overwritten(write)[0]
