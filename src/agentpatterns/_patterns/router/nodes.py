"""The router's nodes.

One route takes two supersteps and replies for itself: `classify -> route`. Several are held back
until all have ended: `classify -> routes -> join`. The fallback comes last, so that it runs once
for everything that was left over or failed.
"""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage

from agentpatterns._core.flow import Flow
from agentpatterns._core.outcome import Outcome, outcome
from agentpatterns._core.parallel import held_results, hold_result
from agentpatterns._core.route import free_name, node_names
from agentpatterns._core.steps.result import Result
from agentpatterns._core.stop import Stop, raise_if_stopped
from agentpatterns._core.turn import Next, Turn
from agentpatterns._core.voice import held
from agentpatterns._models.history import last_user_message
from agentpatterns._models.portable import join_contents
from agentpatterns._patterns.router.cascade import Cascade, handled, joined_parts
from agentpatterns._patterns.router.decision import FALLBACK
from agentpatterns._patterns.router.joining import Combine, commit_as_one, shared_ending
from agentpatterns._patterns.router.wording import points_back

PLAN = "_plan"  # a Routing's `parts`, its `decided_by` as `by` and, if it needs it, `unplaced`
_RAISED = "raised"  # a detail that marks the held result of a route that the fallback takes over


class Nodes:
    """The bodies of the nodes, and their names, which give way to those of the routes."""

    def __init__(self, cascade: Cascade, combine: Combine | None) -> None:
        self._cascade = cascade
        self._combine = combine
        self.of_route = node_names(cascade.settings.routes)
        self.entry = free_name("classify", self.of_route)
        has_join = cascade.settings.max_routes > 1
        self.after_route = free_name("join", self.of_route) if has_join else FALLBACK

    def classify(self, turn: Turn) -> Flow[Next]:
        try:
            raise_if_stopped()
            routing = yield from self._cascade.route(turn)
        except Stop as stop:
            return outcome("exhausted", stop.reason, routes=[], decided_by=None)
        if routing.parsed is not None:
            turn.write("structured_response", routing.parsed)
        # Pairs, because not every database keeps the order of a dict.
        plan = {"parts": [list(pair) for pair in routing.parts.items()], "by": routing.decided_by}
        turn.write(
            PLAN, {**plan, "unplaced": routing.unplaced} if FALLBACK in routing.parts else plan
        )
        return [self.of_route[name] for name in routing.parts if name != FALLBACK] or FALLBACK

    def route(self, name: str, turn: Turn) -> Flow[Next]:
        parts = _parts(turn)
        try:
            result = yield from _run(turn, parts[name], alone=len(parts) == 1)
        except Exception as error:
            failure = handled(error, f"route {name!r}", self._cascade.settings)
            hold_result(turn, Result(outcome={**failure, _RAISED: True}))
            return self.after_route
        result = _filed_under(name, result, turn.node)
        if len(parts) == 1:
            turn.commit(result)
            return result.ending(**_details(turn))
        hold_result(turn, result)
        return self.after_route

    def join(self, turn: Turn) -> Flow[Next]:
        results = self._results(turn)
        if _answered(results).keys() != _parts(turn).keys():
            return FALLBACK
        yield from commit_as_one(turn, results, self._combine)
        return shared_ending([result.outcome for result in results.values()]) | _details(turn)

    def fallback(self, turn: Turn) -> Flow[Next]:
        parts, results = _parts(turn), self._results(turn)
        answered = _answered(results)
        rest = joined_parts(part for name, part in parts.items() if name not in answered)
        own = yield from _run(turn, rest if answered else None, alone=not answered)
        if answered:
            yield from commit_as_one(turn, {**answered, FALLBACK: own}, self._combine)
        else:
            turn.commit(own)
        endings = [result.outcome for result in results.values()]
        if _was_stopped(own):
            endings.append(own.outcome)
        elif FALLBACK in parts:
            endings.append(turn[PLAN]["unplaced"])
        return shared_ending(endings) | _details(turn)

    def _results(self, turn: Turn) -> dict[str, Result]:
        """What the routes did, in the order chosen."""
        names = {self.of_route[name]: name for name in _parts(turn) if name != FALLBACK}
        return {names[node]: result for node, result in held_results(turn, names).items()}


def _answered(results: Mapping[str, Result]) -> dict[str, Result]:
    return {name: result for name, result in results.items() if _RAISED not in result.outcome}


def _parts(turn: Turn) -> dict[str, str | None]:
    return dict(turn[PLAN]["parts"])


def _details(turn: Turn) -> dict[str, Any]:
    routes = [name for name in _parts(turn) if name != FALLBACK]
    return {"routes": routes, "decided_by": turn[PLAN]["by"]}


def _run(turn: Turn, part: str | None, *, alone: bool) -> Flow[Result]:
    overlay = None if part is None else {"messages": _asking_only(part, turn.messages)}
    with nullcontext() if alone else held():
        return (yield from turn.run_step(overlay))


def _asking_only(part: str, messages: list[BaseMessage]) -> list[BaseMessage]:
    """The history with `part` as the words of the last user message. Attachments stay."""
    asked = last_user_message(messages)
    assert asked is not None  # a part is taken from it
    blocks = [] if isinstance(asked.content, str) else asked.content
    attached: list[Any] = [b for b in blocks if isinstance(b, dict) and b.get("type") != "text"]
    content = join_contents([part, attached], "")
    whole = str(asked.text)
    metadata = {"whole_message": whole, **asked.response_metadata}
    stand_ins = [asked.model_copy(update={"content": content, "response_metadata": metadata})]
    before = whole[: max(whole.find(part), 0)].strip()
    if before and points_back(part):  # or its "it" would be taken for the last turn's subject
        stand_ins.insert(0, HumanMessage(before))
    return [new for old in messages for new in (stand_ins if old is asked else [old])]


def _filed_under(name: str, result: Result, node: str) -> Result:
    """Outcome paths use a route's name even where LangGraph does not let its node have it."""
    if node == name:
        return result

    def renamed(outcomes: Mapping[str, Outcome]) -> dict[str, Outcome]:
        return {name + path.removeprefix(node): ended for path, ended in outcomes.items()}

    return replace(
        result, writes=[(k, renamed(v) if k == "outcomes" else v) for k, v in result.writes]
    )


def _was_stopped(result: Result) -> bool:
    """Whether a limit around the router ended the step, as opposed to a limit of its own."""
    try:
        raise_if_stopped()
    except Stop:
        return result.status == "exhausted"
    return False
