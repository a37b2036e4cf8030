"""The router's nodes: choosing routes, running them, and joining their replies.

One route takes two supersteps and replies for itself: `classify -> route`. Several are held back
until all have ended: `classify -> routes -> join`. The fallback comes last, so that it runs once
for everything that was left over or failed.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from agentpatterns._base.flow import Flow
from agentpatterns._base.functions import UserFunction
from agentpatterns._base.outcome import Outcome, amended, outcome
from agentpatterns._core.builder.lasting import waiting_child
from agentpatterns._core.builder.node import Next, NodeContext
from agentpatterns._core.builder.parallel import held_results, hold_result
from agentpatterns._core.limits.stop import Stop, raise_if_stopped, stop_reason
from agentpatterns._core.limits.visibility import held
from agentpatterns._core.steps.result import Result
from agentpatterns._core.steps.route import free_name, node_names, user_text
from agentpatterns._core.steps.spec import Var
from agentpatterns._patterns.router.cascade import Cascade, Routing, handled
from agentpatterns._patterns.router.decision import FALLBACK, Span
from agentpatterns._patterns.router.joining import commit_as_one
from agentpatterns._patterns.router.parts import history_for
from agentpatterns._patterns.router.reading import Quotes

# A Routing's `parts`, its `decided_by` as `by` and, if it needs them, `unplaced` and `scores`.
PLAN = Var[Any]("_plan", None)
_RAISED = "raised"  # a detail that marks the held result of a route that the fallback takes over


class Nodes:
    """The bodies of the nodes, and their names, which give way to those of the routes."""

    def __init__(self, cascade: Cascade, combine: UserFunction | None) -> None:
        self._cascade = cascade
        self._combine = combine
        self.of_route = node_names(cascade.settings.routes)
        self.entry = free_name("classify", self.of_route)
        has_join = cascade.settings.max_routes > 1
        self.after_route = free_name("join", self.of_route) if has_join else FALLBACK

    def classify(self, ctx: NodeContext) -> Flow[Next]:
        try:
            raise_if_stopped()
            routing = yield from self._cascade.route(ctx)
        except Stop as stop:
            return outcome("exhausted", stop.reason, routes=[], decided_by=None)
        if routing.parsed is not None:
            ctx.write("structured_response", routing.parsed)
        if FALLBACK in routing.parts:
            yield from self._prefer_open_form(routing, ctx)
        # Pairs, because not every database keeps the order of a dict.
        parts = [[name, list(map(list, spans))] for name, spans in routing.parts.items()]
        plan: dict[str, Any] = {"parts": parts, "by": routing.decided_by}
        if FALLBACK in routing.parts:
            plan["unplaced"] = routing.unplaced
        if routing.scores:
            plan["scores"] = [list(pair) for pair in routing.scores.items()]
        ctx[PLAN] = plan
        return [self.of_route[name] for name in routing.parts if name != FALLBACK] or FALLBACK

    def _prefer_open_form(self, routing: Routing, ctx: NodeContext) -> Flow[None]:
        """Words that fit no route are most likely the answer to a question that a form asked."""
        waiting = yield from waiting_child(ctx)
        name = next((name for name, node in self.of_route.items() if node == waiting), None)
        others = routing.parts.keys() - {FALLBACK, name}
        if name and len(others) < self._cascade.settings.max_routes:
            routing.parts.setdefault(name, routing.parts.pop(FALLBACK))
            routing.decided_by = routing.decided_by or "open_form"

    def route(self, name: str, ctx: NodeContext) -> Flow[Next]:
        parts = _parts(ctx)
        try:
            result = yield from _run(ctx, [name], alone=len(parts) == 1)
        except Exception as error:
            failure = handled(error, f"route {name!r}", self._cascade.settings)
            hold_result(ctx, Result(outcome=amended(failure, **{_RAISED: True})))
            return self.after_route
        result = _filed_under(name, result, ctx.node)
        if len(parts) == 1:
            ctx.keep(result)
            return result.ending(**_details(ctx))
        hold_result(ctx, result)
        return self.after_route

    def join(self, ctx: NodeContext) -> Flow[Next]:
        results = self._results(ctx)
        if _answered(results).keys() != _parts(ctx).keys():
            return FALLBACK
        yield from commit_as_one(ctx, results, self._combine)
        return amended(shared_ending([r.outcome for r in results.values()]), **_details(ctx))

    def fallback(self, ctx: NodeContext) -> Flow[Next]:
        parts, results = _parts(ctx), self._results(ctx)
        answered = _answered(results)
        own = yield from _run(ctx, parts.keys() - answered.keys(), alone=not answered)
        if answered:
            yield from commit_as_one(ctx, {**answered, FALLBACK: own}, self._combine)
        else:
            ctx.keep(own)
        endings = [result.outcome for result in results.values()]
        if own.status == "exhausted" and stop_reason():  # a limit around the router, not its own
            endings.append(own.outcome)
        elif FALLBACK in parts:
            endings.append(ctx[PLAN]["unplaced"])
        return amended(shared_ending(endings), **_details(ctx))

    def _results(self, ctx: NodeContext) -> dict[str, Result]:
        """What the routes did, in the order chosen."""
        names = {self.of_route[name]: name for name in _parts(ctx) if name != FALLBACK}
        return {names[node]: result for node, result in held_results(ctx, names).items()}


def _answered(results: Mapping[str, Result]) -> dict[str, Result]:
    return {name: result for name, result in results.items() if _RAISED not in result.outcome}


def _parts(ctx: NodeContext) -> dict[str, list[Span]]:
    def spans(stored: list[list[int]] | str | None) -> list[Span]:
        if isinstance(stored, str):  # version 0.1 stored the words themselves
            return list(filter(None, [Quotes(user_text(ctx)).find(stored)]))
        return [Span(*pair) for pair in stored or ()]

    return {name: spans(stored) for name, stored in ctx[PLAN]["parts"]}


def _details(ctx: NodeContext) -> dict[str, Any]:
    plan = ctx[PLAN]
    routes = [name for name, _ in plan["parts"] if name != FALLBACK]
    scores = {"scores": dict(plan["scores"])} if "scores" in plan else {}
    return {"routes": routes, "decided_by": plan["by"], **scores}


def _run(ctx: NodeContext, names: Collection[str], *, alone: bool) -> Flow[Result]:
    """Run this node's step on what the user asked of the routes `names`."""
    history = None if alone else history_for(names, _parts(ctx), ctx.messages)
    with nullcontext() if alone else held():
        result = yield from ctx.run(None if history is None else {"messages": history})
    return result.failed_if_unfinished()


def _filed_under(name: str, result: Result, node: str) -> Result:
    """Outcome paths use a route's name even where LangGraph does not let its node have it."""
    if node == name:
        return result

    def renamed(outcomes: Mapping[str, Outcome]) -> dict[str, Outcome]:
        return {name + path.removeprefix(node): ended for path, ended in outcomes.items()}

    return replace(
        result, writes=[(k, renamed(v) if k == "outcomes" else v) for k, v in result.writes]
    )


def shared_ending(endings: Sequence[Outcome]) -> Outcome:
    """The status that all share, else `partial`, with the first reason that any gives."""
    statuses = {ending["status"] for ending in endings}
    reason = next(filter(None, (ending.get("reason") for ending in endings)), None)
    return outcome(statuses.pop() if len(statuses) == 1 else "partial", reason)
