"""Keeping a filed action's update from overwriting what has changed since it was filed."""

from collections.abc import Mapping
from typing import Any

from agentpatterns._approval.filing import ThreadRequests
from agentpatterns._approval.gate_path import GatePath
from agentpatterns._base.flow import Flow
from agentpatterns._base.outcome import Outcome, amended
from agentpatterns._base.stored import BASELINE
from agentpatterns._base.values import same
from agentpatterns._core.state.parsed import from_stored, to_stored
from agentpatterns._core.state.reducers import Write, reducer_of
from agentpatterns._core.steps.spec import spec_of
from agentpatterns._langgraph.graphs import overwrite, overwritten
from agentpatterns._langgraph.levels import enclosing_levels
from agentpatterns._langgraph.runs import RootRun

_OF_A_TURN = {"messages", "outcome", "outcomes", "structured_response"}  # each turn replaces these


def note_baseline(
    requests: ThreadRequests, id: str, seen: Mapping[str, Any], written: Mapping[str, Any]
) -> None:
    """When the run ends, record the values that the action's update may replace.

    Of a key that the gate shares with the thread, that is what it has `seen`, or what `on_pending`
    has `written`. Any other key is changed on the way up, so it is what the filing turn left.
    """
    root, at_filing = RootRun(), enclosing_levels()[0].state()
    shared = {
        key: written.get(key, value)
        for key, value in seen.items()
        if key in at_filing and same(at_filing[key], value)
    }

    def record() -> Flow[None]:
        baseline = {
            key: to_stored(shared.get(key, value))
            for key, value in root.values().items()
            if not (key in _OF_A_TURN or root.reduces(key))
        }
        yield from requests.states(id).claim(BASELINE, baseline)

    # A late action's own run has no state of the thread, and the path stands in for the baseline.
    if enclosing_levels()[0].is_checkpointed:
        root.on_rest(lambda paused_at: None if paused_at else record())


def changed_since_filing(
    graph: Any, now: Mapping[str, Any], baseline: Mapping[str, Any] | None, gate_path: GatePath
) -> set[str]:
    """The keys without a reducer that have a newer value."""
    spec, channels = spec_of(graph), graph.builder.channels
    plain = {key for key in now if key in channels and not reducer_of(channels[key])}
    plain -= _OF_A_TURN | (spec.outputs if spec else set())
    if baseline is None:  # the filing turn did not end, so only what the gate saw is known
        before = gate_path[-1]["state"]
        return {key for key in plain if key in before and not same(before[key], now[key])}
    return {k for k in plain if k not in baseline or not same(from_stored(baseline[k]), now[k])}


def without_conflicts(writes: list[Write], changed: set[str], gate_path: GatePath) -> list[Write]:
    """The writes to other keys, with outcomes that say what was left unwritten."""
    unwritten = {key: value for key, value in writes if key in changed}
    if not unwritten:
        return writes
    nodes = [stage["node"] for stage in gate_path]
    on_the_way = {"/".join(nodes[:stage]) for stage in range(1, len(nodes))}

    def reported(ended: Outcome) -> Outcome:
        if ended["status"] not in ("ok", "fallback", "partial"):
            return amended(ended, unwritten=unwritten)
        return amended(ended, status="partial", reason="conflict", unwritten=unwritten)

    def amend(key: str, value: Any) -> Any:
        if key != "outcomes":
            return reported(value) if key == "outcome" else value
        replaces, by_path = overwritten(value)
        by_path = {path: reported(o) if path in on_the_way else o for path, o in by_path.items()}
        return overwrite(by_path) if replaces else by_path

    return [(key, amend(key, value)) for key, value in writes if key not in unwritten]
