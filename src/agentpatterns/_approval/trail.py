"""Where a pending gate sits: the nodes that lead to it, and the states that were on the way."""

from contextlib import AbstractContextManager, suppress
from itertools import pairwise
from typing import Any, TypeAlias, TypedDict

from agentpatterns._core.blueprint import blueprint_of
from agentpatterns._core.config import configured, setting
from agentpatterns._core.engine.pauses import Level, enclosing_levels
from agentpatterns._core.errors import MisuseError
from agentpatterns._core.run import Run
from agentpatterns._core.state.reducers import same

GATE, ACTION, ON_REJECTED = "approval_gate", "action", "on_rejected"

_ORIGIN = "__agentpatterns_filed_at"


class Stage(TypedDict):
    """One graph on the way. Its state is kept only if a wrapper or the action will need it."""

    node: str
    state: dict[str, Any]


Trail: TypeAlias = list[Stage]  # from the root to the gate


def trail_to_here() -> Trail:
    """The trail to the gate that is running."""
    before, depth = setting(_ORIGIN, ([], 0))
    levels = enclosing_levels()
    for outer, inner in pairwise(levels[max(depth - 1, 0) :]):
        if not inner.is_run_of(outer.shown):
            raise MisuseError(
                f"A pending gate is hidden inside node {outer.node!r}, so its requests could never "
                "be resolved. Add it as a node or a step, where get_graph(xray=True) shows it, or "
                'use mode="interrupt".'
            )
    if not all(level.has_keys for level in levels):
        raise MisuseError(
            "A pending gate is inside an @entrypoint, which has no state to add a late update to. "
            'Use a StateGraph, or mode="interrupt".'
        )
    levels = levels[depth:]
    wraps = [_is_wrapper(level) for level in levels]
    trail: Trail = list(before)
    for i, level in enumerate(levels):
        is_needed = any(wraps[max(i - 1, 0) : i + 1]) or level is levels[-1]
        trail.append({"node": level.node, "state": level.state() if is_needed else {}})
    return trail


def continuing(trail: Trail) -> AbstractContextManager[None]:
    """Have the graph that the block calls count as being where `trail` ends."""
    return configured(configurable={_ORIGIN: (trail, len(enclosing_levels()))})


def graphs_along(trail: Trail, root: Any) -> list[Any]:
    """The graph of each stage."""
    graphs = [root]
    for stage in trail[:-1]:
        graphs.append(dict(graphs[-1].get_subgraphs()).get(stage["node"]))
        if not hasattr(graphs[-1], "get_subgraphs"):
            break
    blueprint = blueprint_of(graphs[-1])
    if blueprint is None or blueprint.kind != GATE:
        raise MisuseError(
            f"The request was filed by a gate at {path_of(trail)!r}, and this graph has none "
            "there. Resolve it with the outermost graph that filed it."
        )
    return graphs


def path_of(trail: Trail) -> str:
    return "/".join(stage["node"] for stage in trail[:-1])


def compacted(trail: Trail) -> Trail:
    """The trail without the values that a stage shares with those inside it."""
    inside: dict[str, Any] = {}
    stages: Trail = []
    for stage in reversed(trail):
        own = {k: v for k, v in stage["state"].items() if k not in inside or not same(inside[k], v)}
        stages.insert(0, {"node": stage["node"], "state": own})
        inside.update(own)
    return stages


def expanded(trail: Trail) -> Trail:
    """Undo `compacted`. A stage may gain keys that its graph does not have."""
    inside: dict[str, Any] = {}
    stages: Trail = []
    for stage in reversed(trail):
        inside = {**inside, **stage["state"]}
        stages.insert(0, {"node": stage["node"], "state": inside})
    return stages


def _is_wrapper(level: Level) -> bool:
    with suppress(KeyError):  # no pattern encloses it
        run = Run.of(level.config)
        return level.node in run.blueprint.rewrap and level.is_run_of(run.graph)
    return False
