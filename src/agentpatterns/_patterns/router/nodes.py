"""The router's nodes: choosing routes, running them, and joining their replies.

One route takes two supersteps and replies for itself: `classify -> route`. Several are held back
until all have ended: `classify -> routes -> join`. The fallback comes last, so that it runs once
for everything that was left over or failed.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any, TypeAlias

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from agentpatterns._base.errors import InvalidStepResultError
from agentpatterns._base.flow import Flow, call
from agentpatterns._base.outcome import Outcome, amended, outcome
from agentpatterns._core.builder.node import Next, NodeContext
from agentpatterns._core.builder.parallel import (
    commit_together,
    held_results,
    hold_result,
    refuse_conflicts,
)
from agentpatterns._core.limits.stop import Stop, raise_if_stopped
from agentpatterns._core.limits.visibility import held
from agentpatterns._core.messages.calls import (
    calls_of,
    close_open_calls,
    pair_results,
    with_distinct_call_ids,
)
from agentpatterns._core.messages.history import NO_RESULT, last_user_message
from agentpatterns._core.messages.portable import portable_reply
from agentpatterns._core.messages.reading import is_blank, join_contents
from agentpatterns._core.state.message_changes import with_id
from agentpatterns._core.steps.result import Result
from agentpatterns._core.steps.route import free_name, node_names
from agentpatterns._core.steps.spec import Var
from agentpatterns._patterns.router.cascade import Cascade, handled, joined_parts
from agentpatterns._patterns.router.decision import FALLBACK
from agentpatterns._patterns.router.wording import points_back

# A Routing's `parts`, its `decided_by` as `by` and, if it needs it, `unplaced`.
PLAN = Var[Any]("_plan", None)
_RAISED = "raised"  # a detail that marks the held result of a route that the fallback takes over

Combine: TypeAlias = Callable[[dict[str, str]], Any]

_GAP = "\n\n"


class Nodes:
    """The bodies of the nodes, and their names, which give way to those of the routes."""

    def __init__(self, cascade: Cascade, combine: Combine | None) -> None:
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
        # Pairs, because not every database keeps the order of a dict.
        plan = {"parts": [list(pair) for pair in routing.parts.items()], "by": routing.decided_by}
        ctx[PLAN] = {**plan, "unplaced": routing.unplaced} if FALLBACK in routing.parts else plan
        return [self.of_route[name] for name in routing.parts if name != FALLBACK] or FALLBACK

    def route(self, name: str, ctx: NodeContext) -> Flow[Next]:
        parts = _parts(ctx)
        try:
            result = yield from _run(ctx, parts[name], alone=len(parts) == 1)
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
        rest = joined_parts(part for name, part in parts.items() if name not in answered)
        own = yield from _run(ctx, rest if answered else None, alone=not answered)
        if answered:
            yield from commit_as_one(ctx, {**answered, FALLBACK: own}, self._combine)
        else:
            ctx.keep(own)
        endings = [result.outcome for result in results.values()]
        if _was_stopped(own):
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


def _parts(ctx: NodeContext) -> dict[str, str | None]:
    return dict(ctx[PLAN]["parts"])


def _details(ctx: NodeContext) -> dict[str, Any]:
    routes = [name for name in _parts(ctx) if name != FALLBACK]
    return {"routes": routes, "decided_by": ctx[PLAN]["by"]}


def _run(ctx: NodeContext, part: str | None, *, alone: bool) -> Flow[Result]:
    overlay = None if part is None else {"messages": _asking_only(part, ctx.messages)}
    with nullcontext() if alone else held():
        return (yield from ctx.run(overlay))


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


def commit_as_one(
    ctx: NodeContext, results: Mapping[str, Result], combine: Combine | None
) -> Flow[None]:
    """Commit each route's writes and tool records in order, then one reply for them all."""
    # The library writes `structured_response`, so there the last route's stands.
    updates = {
        name: [write for write in result.writes if write[0] != "structured_response"]
        for name, result in results.items()
    }
    refuse_conflicts(ctx.keys, updates.items(), "give each route a key of its own")
    call_ids = {c["id"] or "" for message in ctx.messages for c in calls_of(message)}
    message_ids: set[str | None] = set()
    unspoken: list[Result] = []
    replies: dict[str, AIMessage] = {}
    for name, result in results.items():
        records, reply = _split(result.messages)
        records = [with_id(m) if m.id in message_ids else m for m in _settled(records, call_ids)]
        message_ids.update(message.id for message in records)
        unspoken.append(replace(result, messages=records))
        if not is_blank(reply):
            replies[name] = reply
    commit_together(ctx, unspoken)
    if replies:
        ctx.publish([(yield from _combined(replies, combine))])


def shared_ending(endings: Sequence[Outcome]) -> Outcome:
    """The status that all share, else `partial`, with the first reason that any gives."""
    statuses = {ending["status"] for ending in endings}
    reason = next(filter(None, (ending.get("reason") for ending in endings)), None)
    return outcome(statuses.pop() if len(statuses) == 1 else "partial", reason)


def _split(messages: Sequence[BaseMessage]) -> tuple[list[BaseMessage], AIMessage]:
    """What led up to a route's closing words, and those words as one message."""
    records, closing = list(messages), []
    while records and isinstance(last := records[-1], AIMessage) and not calls_of(last):
        closing.append(portable_reply(last, keep_calls=False))
        records.pop()
    return records, _concatenated(reversed(closing))


def _settled(records: list[BaseMessage], call_ids: set[str]) -> Iterator[BaseMessage]:
    """Records in which each call has a result, and an id that is not yet among `call_ids`."""
    records = [*records, *close_open_calls(records, NO_RESULT)]
    answers, _ = pair_results(records)
    paired = {id(answer) for answer in answers.values()}
    for position, message in enumerate(records):
        if isinstance(message, AIMessage):
            yield (renamed := with_distinct_call_ids(message, call_ids))
            for number, tool_call in enumerate(calls_of(renamed)):
                call_ids.add(tool_call["id"] or "")
                yield answers[position, number].model_copy(update={"tool_call_id": tool_call["id"]})
        elif id(message) not in paired:
            yield message


def _combined(replies: Mapping[str, AIMessage], combine: Combine | None) -> Flow[AIMessage]:
    if combine is not None:
        with suppress(Stop), held():  # a limit that stops `combine` must not lose the replies
            text = yield from call(combine, {name: str(m.text) for name, m in replies.items()})
            if not isinstance(text, str):
                raise InvalidStepResultError(
                    f"combine returned a {type(text).__name__}. Return the reply as a str."
                )
            return AIMessage(text)
    return _concatenated(replies.values())


def _concatenated(replies: Iterable[AIMessage]) -> AIMessage:
    return AIMessage(join_contents([reply.content for reply in replies], _GAP))
