"""Running the wrapped graph in this process."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from langchain_core.runnables import Runnable
from langgraph.pregel import Pregel

from agentpatterns._core.blueprint import blueprint_of
from agentpatterns._core.bounds import Bound, unknown
from agentpatterns._core.flow import Flow, invoke
from agentpatterns._core.handoff import ends_at_handoff, handoff_in
from agentpatterns._core.outcome import outcome
from agentpatterns._core.run import whole_state
from agentpatterns._core.state.keys import Keys
from agentpatterns._core.state.messages import change_from_write, identified, identified_for_replay
from agentpatterns._core.steps.foreign import run_graph
from agentpatterns._core.steps.kinds import Child
from agentpatterns._core.steps.result import Result
from agentpatterns._core.steps.stand_ins import history_for, unrepaired, without_stand_ins
from agentpatterns._core.steps.updates import own_outcomes_in
from agentpatterns._core.stop import stop_reason
from agentpatterns._core.voice import muted
from agentpatterns._patterns.wrapper.translation import Translation

NODE = "step"


class Wrapped(Child):
    def __init__(self, graph: Runnable[Any, Any], translation: Translation) -> None:
        super().__init__(NODE, graph)
        self._translation = translation

    def _bound(self) -> Bound:
        blueprint = blueprint_of(self.step)
        return blueprint.bound if blueprint else unknown("foreign graph")

    def run(self, keys: Keys, state: Mapping[str, Any]) -> Flow[Result]:
        with muted(), whole_state():
            input = yield from self._translation.input(self.step, keys, state)
            if isinstance(self.step, Pregel) and not self.blueprint:
                output, stopped, details = yield from _run_foreign(self.step, input, state)
            else:
                output, stopped, details = (yield from invoke(self.step, input)), None, {}
        writes, ended = own_outcomes_in(output, NODE)
        if blueprint_of(self.step) and ended["status"] == "exhausted":
            stopped = stop_reason()
        if stopped:
            ended = {**ended, **outcome("exhausted", stopped)}
        read = self._translation.unfinished_result if stopped else self._translation.result
        result = yield from read(output, keys, state, NODE)
        return replace(
            result, writes=[*result.writes, *writes], outcome={**result.outcome, **details, **ended}
        )


def _run_foreign(
    graph: Pregel[Any, Any, Any, Any], input: Any, state: Mapping[str, Any]
) -> Flow[tuple[Any, str | None, dict[str, str]]]:
    """Its output, the limit that stopped it and its handoff.

    If it is given the conversation, it sees that as it would as a step.
    """
    real = input.get("messages") if isinstance(input, dict) else None
    if not (real and isinstance(real, list) and real[-1:] == state.get("messages", [])[-1:]):
        run = yield from run_graph(graph, input)
        return run.output, run.stopped, {}
    real = identified_for_replay(real, state["messages"])
    shown = history_for(graph, real)
    until = ends_at_handoff(graph, shown)
    run = yield from run_graph(graph, {**input, "messages": shown}, until=until)
    if not (isinstance(run.output, dict) and "messages" in run.output):
        return run.output, run.stopped, {}
    messages = unrepaired(identified(without_stand_ins(run.output)["messages"]), shown, real)
    target = handoff_in(change_from_write(real, messages).added)
    return {**run.output, "messages": messages}, run.stopped, {"handoff": target} if target else {}
