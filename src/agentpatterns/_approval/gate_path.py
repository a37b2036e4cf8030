"""Where a pending gate sits: the nodes that lead to it, and the states that were on the way."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from itertools import pairwise
from typing import Any, TypeAlias, TypedDict

from langgraph.pregel import Pregel

from agentpatterns._approval.identity import GateIdentity
from agentpatterns._base.errors import MisuseError
from agentpatterns._base.scope import ScopeKey
from agentpatterns._base.values import same
from agentpatterns._core.builder.invocation import Invocation
from agentpatterns._core.steps.spec import spec_of
from agentpatterns._langgraph.levels import Level, enclosing_levels

GATE, ACTION, ON_REJECTED = "approval_gate", "action", "on_rejected"

_ORIGIN: "ScopeKey[tuple[GatePath, int]]" = ScopeKey(([], 0))


class PathEntry(TypedDict):
    """One graph on the way. Its messages are kept only if a wrapper or the action needs them."""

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
    levels, unsaved = levels[depth:], unsaved_keys()
    wraps = [_is_wrapper(level) for level in levels]
    gate_path: GatePath = list(before)
    for i, level in enumerate(levels):
        is_needed = any(wraps[max(i - 1, 0) : i + 1]) or level is levels[-1]
        left_out = unsaved if is_needed else {*unsaved, "messages"}
        state = {key: value for key, value in level.state().items() if key not in left_out}
        gate_path.append({"node": level.node, "state": state})
    return gate_path


def unsaved_keys() -> set[str]:
    """The keys that some graph around this task keeps out of its checkpoints."""
    return {key for level in enclosing_levels() for key in level.unsaved_keys}


def continuing(gate_path: GatePath) -> AbstractContextManager[None]:
    """Have the graph that the block calls count as being where `gate_path` ends."""
    return _ORIGIN.set((gate_path, len(enclosing_levels())))


def visible_nodes() -> list[str]:
    """The nodes that lead to this task, as far as x-ray shows them. It shows no `@task`."""
    levels = enclosing_levels()
    nodes = [levels[0].node]
    for outer, inner in pairwise(levels):
        if not inner.is_run_of(outer.shown):
            break
        nodes.append(inner.node)
    is_all_nodes = all(level.has_keys and level.action is not None for level in levels)
    return nodes if is_all_nodes else []


def graphs_along(nodes: Sequence[str], root: Any) -> list[Any] | None:
    """The graph that has each of the nodes, or None if a deploy has taken the way away."""
    graphs = [root]
    for node in nodes[:-1]:
        graphs.append(dict(graphs[-1].get_subgraphs()).get(node))
        if not isinstance(graphs[-1], Pregel):
            return None
    return graphs


def is_gate_of(request: Mapping[str, Any], graph: Any) -> bool:
    spec = spec_of(graph)
    return bool(spec and isinstance(spec.handle, GateIdentity) and spec.handle.made(request))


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
