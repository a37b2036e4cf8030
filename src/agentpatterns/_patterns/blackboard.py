"""Agents that fire on a shared state, with no manager."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Unpack

from langgraph.constants import END

from agentpatterns.authoring import (
    Context,
    Flow,
    Graph,
    GraphOptions,
    Next,
    NodeContext,
    Outcome,
    Pattern,
    Route,
    Step,
    Var,
    outcome,
)

_STANDS_FOR_THE_TURN = frozenset({"rejected", "pending"})


def make_blackboard(
    agents: Mapping[str, Route],
    *,
    until: Callable[..., Any] | None = None,
    max_rounds: int = 10,
    on_exhausted: Step | None = None,
    **options: Unpack[GraphOptions[Context]],
) -> Graph[Context]:
    """Each round, run in parallel the agents whose `when` holds; end when none does.

    No model chooses among them. The agents of a round see the same state, and their updates and
    messages are added when all have finished, in the order of `agents`. Replies of a round with
    several agents are streamed whole. A compiled graph that is no pattern and follows a reply is
    given a closing user message, which is not kept.

    Args:
        agents: `Route(step, when=...)` by name. An agent should change what its `when` reads, or
            it is ready again. One with no `when` is always ready. How it ends does not stop the
            others: a `when` can read that in `state["outcomes"]`. One that ended `rejected` or
            `pending` does not run again in that turn.
        until: A function `state -> bool`, sync or async, asked after each round. True ends the
            turn, even if an agent is ready.
        max_rounds: The most rounds in a turn.
        on_exhausted: Runs if, after the last round, `until` is false or an agent is still ready.
        **options: See `GraphOptions`.

    Returns:
        A compiled graph. It ends `exhausted`, with the reason `max_rounds`, if the rounds ran out.
        Otherwise it has the status that the agents of the last round share, else `partial`, or
        `ok` if none ran. It is `partial` too if they were `ok`, but an earlier agent was not and
        was not run again. The detail `rounds` counts the rounds.

    Raises:
        AgentPatternsError: In a run, if two agents of one round write a key that has no reducer.
            Nothing of that round is written, and the thread takes the next turn as usual.

    Example:
        >>> from typing import TypedDict
        >>> class Story(TypedDict, total=False):
        ...     facts: str
        ...     text: str
        >>> def write(state):
        ...     return {"text": f"News: {state['facts']}."}
        >>> newsroom = make_blackboard(
        ...     {
        ...         "writer": Route(write, when=lambda s: "facts" in s and "text" not in s),
        ...         "researcher": Route(
        ...             lambda state: {"facts": "rye is back"}, when=lambda s: "facts" not in s
        ...         ),
        ...     },
        ...     state_schema=Story,
        ... )
        >>> result = newsroom.invoke({})
        >>> result["text"], result["outcome"]
        ('News: rye is back.', {'status': 'ok', 'reason': None, 'rounds': 2})
    """
    pattern = Pattern("blackboard", **options)
    routes = pattern.routes("agents", agents)
    board = _Board(
        routes=routes,
        until=pattern.function("until", until, "state -> bool"),
        max_rounds=pattern.count("max_rounds", max_rounds),
        choosing=pattern.free_name("choose"),
        merging=pattern.free_name("merge"),
        closing=None if on_exhausted is None else pattern.free_name("on_exhausted"),
        rounds=pattern.var("rounds", 0),
        latest=pattern.var("latest", outcome("ok")),
        setbacks=pattern.var("setbacks", dict[str, Outcome]()),
    )

    exits = [END, board.closing] if board.closing else [END]
    pattern.node(board.choosing, board.choose, to=[board.merging, *exits], max_runs=max_rounds + 1)
    pattern.parallel(
        board.merging,
        {node: route.step for node, route in routes.items()},
        board.merge,
        to=[board.choosing],
        max_runs=max_rounds,
        limit="max_rounds",
        draft=False,
    )
    if board.closing and on_exhausted is not None:
        pattern.closing(board.closing, on_exhausted)
    return pattern.compile()


@dataclass(frozen=True)
class _Board:
    """The bodies of the nodes, whose names are `choosing`, `merging` and `closing`.

    Attributes:
        rounds: How many have been completed.
        latest: How the last of them ended.
        setbacks: How each agent ended whose last run was not `ok`.
    """

    routes: Mapping[str, Route]
    until: Callable[..., Any] | None
    max_rounds: int
    choosing: str
    merging: str
    closing: str | None
    rounds: Var[int]
    latest: Var[Outcome]
    setbacks: Var[dict[str, Outcome]]

    def choose(self, ctx: NodeContext) -> Flow[Next]:
        rounds = ctx[self.rounds]
        finished: Outcome = {**ctx[self.latest], "rounds": rounds}
        if rounds and self.until and (yield from ctx.call(self.until, ctx.state)):
            return finished
        ready = yield from self._ready(ctx)
        if rounds == self.max_rounds and (ready or self.until):
            ran_out = outcome("exhausted", "max_rounds", rounds=rounds)
            return ctx.close_with(self.closing, ran_out) if self.closing else ran_out
        return ctx.fan_out(self.merging, ready) if ready else finished

    def merge(self, ctx: NodeContext) -> Next:
        ctx.keep(*ctx.results.values())
        endings = {node: result.ending() for node, result in ctx.results.items()}
        so_far = {**ctx[self.setbacks], **endings}
        setbacks = {node: ended for node, ended in so_far.items() if ended["status"] != "ok"}
        ending, *others = endings.values()
        agree = all(other["status"] == ending["status"] for other in others)
        if setbacks and (ending["status"] == "ok" or not agree):
            ending = outcome("partial")
        ctx[self.latest], ctx[self.setbacks] = ending, setbacks
        ctx[self.rounds] += 1
        return self.choosing

    def _ready(self, ctx: NodeContext) -> Flow[list[str]]:
        setbacks = ctx[self.setbacks]
        ready = []
        for node, route in self.routes.items():
            is_settled = node in setbacks and setbacks[node]["status"] in _STANDS_FOR_THE_TURN
            if not is_settled and (route.when is None or (yield from ctx.holds(route))):
                ready.append(node)
        return ready
