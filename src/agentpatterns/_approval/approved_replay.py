"""Carrying out a filed request: its action alone, inside the wrappers that enclosed its gate."""

import copy
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Annotated, Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.constants import END

from agentpatterns._approval.decisions import Request, Verdict, details_of
from agentpatterns._approval.filing import ThreadRequests
from agentpatterns._approval.gate_path import ACTION, ON_REJECTED, GatePath, continuing
from agentpatterns._approval.pause import approved_args, has_finished, rejection_in, run_action
from agentpatterns._base.bounds import in_sequence
from agentpatterns._base.errors import MissingCheckpointerError, MisuseError
from agentpatterns._base.flow import Flow, method
from agentpatterns._base.outcome import Outcome, amended, merge_details, outcome, under
from agentpatterns._checks.tool_recorder import results_in, showing
from agentpatterns._core.builder.graph import Graph
from agentpatterns._core.builder.node import Next, NodeContext
from agentpatterns._core.builder.pattern import Pattern, return_its_result
from agentpatterns._core.state.keys import READ_ENCLOSING, Keys
from agentpatterns._core.state.message_changes import with_id
from agentpatterns._core.state.reducers import Write, reducer_of
from agentpatterns._core.steps.handoff import ACTIVE_AGENT, TEAM
from agentpatterns._core.steps.result import Result
from agentpatterns._core.steps.spec import spec_of
from agentpatterns._langgraph.graphs import overwrite

_STEP, _FOLLOW = "step", "follow"


@dataclass
class ApprovedReplay:
    """Rebuilds the wrappers around one step, with each graph's state put back as it was filed.

    Attributes:
        graphs: The graph of each entry of the path, from the root to the gate.
        history: The thread's messages as they are now.
        has_finished: Whether the run left nothing to do. A wrapper may have handled a failure.
        replies: The assistant messages that it added.
    """

    requests: ThreadRequests
    request: Request
    verdict: Verdict
    gate_path: GatePath
    graphs: list[Any]
    history: list[BaseMessage]
    has_finished: bool = False
    replies: list[AIMessage] = field(default_factory=list)
    _results: dict[int, Result] = field(default_factory=dict)  # by stage

    def run(self, config: RunnableConfig, context: Any) -> Flow[list[Write]]:
        """The writes to add to the thread."""
        root, graph = self.graphs[0], self._graph()
        graph.store, graph.context_schema = self.requests.store, root.context_schema
        input = {"messages": self.history}  # the messages that can still be edited
        config = self.requests.thread.adopt(merge_configs(root.config, config))
        try:
            yield from method(graph, "invoke", input, config, context=context)
        except MissingCheckpointerError:
            raise MisuseError(
                "The action of a filed request paused, and has no run that could be resumed. To "
                'ask a second person, give the action a gate with mode="pending".'
            ) from None
        return self._writes({message.id for message in self.history})

    def _graph(self) -> Graph:
        gate = len(self.graphs) - 1
        node = ON_REJECTED if rejection_in(self.verdict["decision"]) else ACTION
        step = self.graphs[gate].builder.spec.children[node].step
        graph = self._rebuilt(gate, node, step, self._carry_out)
        for stage in reversed(range(gate)):
            if rewrap := self._rewrap_at(stage):
                graph = self._rebuilt(stage, _STEP, rewrap(graph), partial(self._wrap, stage))
            elif (spec := spec_of(self.graphs[stage])) and spec.kind == TEAM:
                graph = self._rebuilt(stage, _STEP, self._team(stage, graph), NodeContext.run)
            elif stage and self._rewrap_at(stage - 1):  # that wrapper may read this graph's keys
                graph = self._rebuilt(stage, _STEP, graph, NodeContext.run)
        return graph

    def _rewrap_at(self, stage: int) -> Callable[[Any], Graph] | None:
        """A gate in a wrapper's `on_error` or `on_exhausted` is not inside what it wraps."""
        spec = spec_of(self.graphs[stage])
        return spec.rewrap.get(self.gate_path[stage]["node"]) if spec else None

    def _rebuilt(self, stage: int, node: str, step: Any, run: Callable[..., Any]) -> Graph:
        pattern = Pattern("filed_request")
        pattern.keys = _keys_of(self.graphs[stage])
        child = pattern.step(node, step, partial(self._as_filed, stage, run))
        return pattern.compile(bound=child.bound, supersteps=1)

    def _team(self, stage: int, member: Graph) -> Graph:
        """Runs the member, and then the team itself from the agent that it hands off to."""
        pattern = Pattern("filed_request")
        pattern.keys = _keys_of(self.graphs[stage])
        first = pattern.step(_STEP, member, _hand_off, to=[_FOLLOW, END])
        rest = pattern.step(_FOLLOW, self.graphs[stage], partial(self._follow, stage))
        return pattern.compile(bound=in_sequence(first.bound, rest.bound), supersteps=2)

    def _follow(self, stage: int, ctx: NodeContext) -> Flow[Next]:
        # An agent that pauses has no run to resume here. It holds the thread for the next message.
        with continuing(self.gate_path[:stage]), suppress(MissingCheckpointerError):
            return (yield from return_its_result(ctx))
        return outcome("ok")

    def _as_filed(self, stage: int, run: Callable[..., Any], ctx: NodeContext) -> Flow[Next]:
        filed = {k: v for k, v in self.gate_path[stage]["state"].items() if k in ctx.keys.hints}
        result: Result = yield from run(ctx, filed)
        self._results[stage] = result
        if not ctx.invocation.hands_back:
            # `from_child` may read any key. What a reducer had gathered was passed on at filing.
            for key in (key for key in filed if not ctx.keys.reducers[key]):
                ctx.write(key, filed[key])
        ctx.keep(result)
        return result.outcome

    def _wrap(self, stage: int, ctx: NodeContext, filed: Mapping[str, Any]) -> Flow[Result]:
        with (
            continuing(self.gate_path[:stage]),  # its `on_error` may be a pending gate too
            showing(results_in(self.history)),  # a guard was filed before the turn's tools ran
        ):
            return (yield from ctx.run(filed))

    def _carry_out(self, ctx: NodeContext, filed: Mapping[str, Any]) -> Flow[Result]:
        decision = self.verdict["decision"]
        *above, gate = self.gate_path
        enclosing = {key: value for stage in above for key, value in stage["state"].items()}
        with continuing([*above, {**gate, "node": ctx.node}]), READ_ENCLOSING.set(enclosing.get):
            if rejection := rejection_in(decision):
                result = yield from ctx.run(filed)
            else:
                overlay = {**filed, **approved_args(ctx.keys, self.request["args"], decision)}
                result = yield from run_action(
                    ctx, self.request["name"], self.request["key"], overlay, {}
                )
        self.has_finished = bool(rejection) or has_finished(result)
        details = merge_details(details_of(self.verdict), result.outcome)
        return replace(result, outcome=amended(rejection or result.ending(), **details))

    def _writes(self, taken_ids: Collection[str | None]) -> list[Write]:
        result = self._results[min(self._results)]
        # The action saw only the history as filed, so it may have reused a later message's id.
        added = [with_id(m) if m.id in taken_ids else m for m in result.messages]
        self.replies = [message for message in added if isinstance(message, AIMessage)]
        result = replace(result, messages=added)
        writes = [(key, value) for key, value in result.all_writes() if key != "outcomes"]
        outcomes = self._outcomes()
        if spec_of(self.graphs[0]) is None:
            return [*writes, ("outcomes", outcomes)]
        as_a_new_turn = [("structured_response", None), ("outcomes", overwrite(outcomes))]
        return [*as_a_new_turn, *writes, ("outcome", self._outcome_at(0))]

    def _outcomes(self) -> dict[str, Outcome]:
        """By the node paths of the real graph, which the rebuilt ones do not have."""
        nodes = [stage["node"] for stage in self.gate_path]
        outcomes = {
            "/".join(nodes[:stage]): self._outcome_at(stage)
            for stage in range(1, max(self._results) + 1)
            if spec_of(self.graphs[stage])
        }
        at_gate = self._results.get(len(nodes) - 1, Result())
        for inner in (value for key, value in at_gate.writes if key == "outcomes"):
            outcomes.update(under("/".join(nodes[:-1]), inner) if nodes[:-1] else inner)
        return outcomes

    def _outcome_at(self, stage: int) -> Outcome:
        """A graph that was passed over ends as the one inside it did."""
        ended = self._results[min(ran for ran in self._results if ran >= stage)].outcome
        return {"approvals": details_of(self.verdict)["approvals"], **ended}


def _hand_off(ctx: NodeContext) -> Flow[Next]:
    result = yield from ctx.run()
    target = result.outcome.get("handoff")
    ctx.keep(result.without_detail("handoff"))
    if target is None or result.status != "ok":
        return result.ending()
    ctx.write(ACTIVE_AGENT, target)
    return _FOLLOW


def _keys_of(graph: Any) -> Keys:
    """Keys like a graph's own, to which more can be added."""
    if spec := spec_of(graph):
        keys = copy.copy(spec.keys)
        keys.hints, keys.reducers = dict(keys.hints), dict(keys.reducers)
        return keys
    keys = Keys(None)
    for key, channel in graph.builder.channels.items():
        if key not in ("outcome", "outcomes"):
            keys.declare(key, Annotated[Any, channel] if reducer_of(channel) else Any)
    return keys
