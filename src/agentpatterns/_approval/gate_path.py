"""Where a pending gate sits: the nodes that lead to it, and the states that were on the way."""

from contextlib import AbstractContextManager
from itertools import pairwise
from typing import Any, TypeAlias, TypedDict

from agentpatterns._base.errors import MisuseError
from agentpatterns._base.scope import ScopeKey
from agentpatterns._base.values import same
from agentpatterns._core.builder.invocation import Invocation
from agentpatterns._core.steps.spec import spec_of
from agentpatterns._langgraph.levels import Level, enclosing_levels

GATE, ACTION, ON_REJECTED = "approval_gate", "action", "on_rejected"

_ORIGIN: "ScopeKey[tuple[GatePath, int]]" = ScopeKey(([], 0))


class PathEntry(TypedDict):
    """One graph on the way. Its state is kept only if a wrapper or the action will need it."""

    node: str
    state: dict[str, Any]


GatePath: TypeAlias = list[PathEntry]  # from the root to the gate


def path_to_here() -> GatePath:
    """The path to the gate that is running."""
    before, depth = _ORIGIN.get()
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
    gate_path: GatePath = list(before)
    for i, level in enumerate(levels):
        is_needed = any(wraps[max(i - 1, 0) : i + 1]) or level is levels[-1]
        gate_path.append({"node": level.node, "state": level.state() if is_needed else {}})
    return gate_path


def continuing(gate_path: GatePath) -> AbstractContextManager[None]:
    """Have the graph that the block calls count as being where `gate_path` ends."""
    return _ORIGIN.set((gate_path, len(enclosing_levels())))


def graphs_along(gate_path: GatePath, root: Any) -> list[Any]:
    """The graph of each stage."""
    graphs = [root]
    for stage in gate_path[:-1]:
        graphs.append(dict(graphs[-1].get_subgraphs()).get(stage["node"]))
        if not hasattr(graphs[-1], "get_subgraphs"):
            break
    spec = spec_of(graphs[-1])
    if spec is None or spec.kind != GATE:
        raise MisuseError(
            f"The request was filed by a gate at {name_of_path(gate_path)!r}, and this graph has "
            "none there. Resolve it with the outermost graph that filed it."
        )
    return graphs


def name_of_path(gate_path: GatePath) -> str:
    return "/".join(stage["node"] for stage in gate_path[:-1])


def compacted(gate_path: GatePath) -> GatePath:
    """The path without the values that a stage shares with those inside it."""
    inside: dict[str, Any] = {}
    stages: GatePath = []
    for stage in reversed(gate_path):
        own = {k: v for k, v in stage["state"].items() if k not in inside or not same(inside[k], v)}
        stages.insert(0, {"node": stage["node"], "state": own})
        inside.update(own)
    return stages


def expanded(gate_path: GatePath) -> GatePath:
    """Undo `compacted`. A stage may gain keys that its graph does not have."""
    inside: dict[str, Any] = {}
    stages: GatePath = []
    for stage in reversed(gate_path):
        inside = {**inside, **stage["state"]}
        stages.insert(0, {"node": stage["node"], "state": inside})
    return stages


def _is_wrapper(level: Level) -> bool:
    nearest = Invocation.around(level.config)
    return bool(nearest and level.node in nearest.spec.rewrap and level.is_run_of(nearest.graph))
