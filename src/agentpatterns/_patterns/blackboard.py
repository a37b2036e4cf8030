"""Agents that fire on a shared state, with no manager."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Unpack

from agentpatterns._base.bounds import in_sequence
from agentpatterns._base.flow import Flow
from agentpatterns._base.outcome import amended, outcome
from agentpatterns._core.builder.graph import Context, Graph
from agentpatterns._core.builder.node import Next, NodeContext
from agentpatterns._core.builder.parallel import (
    commit_together,
    declare_results,
    hold_result,
    refuse_conflicts,
    take_results,
)
from agentpatterns._core.builder.pattern import GraphOptions, Pattern
from agentpatterns._core.builder.rounds import ROUNDS, Rounds, Until
from agentpatterns._core.limits.stop import raise_if_stopped
from agentpatterns._core.limits.visibility import muted
from agentpatterns._core.steps.kinds import Step
from agentpatterns._core.steps.route import Route, free_name, node_names, require_routes, rule_holds
from agentpatterns._core.steps.spec import Var

_READY = Var[list[str]]("_ready", [])  # the nodes of this round
_LATEST = Var("_latest", outcome("ok"))  # the status and reason of the last round


def make_blackboard(
    agents: Mapping[str, Route],
    *,
    until: Until | None = None,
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
            others: a `when` can read that in `state["outcomes"]`.
        until: A function `state -> bool`, sync or async, asked after each round. True ends the
            turn, even if an agent is ready.
        max_rounds: The most rounds in a turn.
        on_exhausted: Runs if, after the last round, `until` is false or an agent is still ready.
        **options: See `GraphOptions`.

    Returns:
        A compiled graph. It ends `exhausted`, with the reason `max_rounds`, if the rounds ran out.
        Otherwise it has the status that the agents of the last round share, else `partial`, or
        `ok` if none ran. The detail `rounds` counts the rounds.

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
    require_routes("agents", agents)
    nodes = node_names(agents)
    routes = {nodes[name]: route for name, route in agents.items()}
    rounds = Rounds(until, max_rounds, on_exhausted, routes)
    choose, merge = free_name("choose", routes), free_name("merge", routes)
    board = _Board(routes, rounds)

    pattern = Pattern("blackboard", **options)
    pattern.declare(_READY, _LATEST)
    declare_results(pattern)
    pattern.node(choose, board.choose, to=[*routes, *rounds.exits])
    bounds = []
    for name, node in nodes.items():
        child = pattern.step(node, agents[name].step, _run, to=(), argument=f"agents[{name!r}]")
        bounds.append(child.bound)
        pattern.edge(node, merge)
    pattern.node(merge, board.merge, to=())
    pattern.edge(merge, choose)
    return pattern.compile(
        bound=rounds.declare(pattern, in_sequence(*bounds)), supersteps=3 * max_rounds + 2
    )


@dataclass(frozen=True)
class _Board:
    routes: Mapping[str, Route]
    rounds: Rounds

    def choose(self, ctx: NodeContext) -> Flow[Next]:
        raise_if_stopped()
        completed = ctx[ROUNDS]
        finished = amended(ctx[_LATEST], rounds=completed)
        if completed and (yield from self.rounds.is_done(ctx)):
            return finished
        ready = []
        for node, route in self.routes.items():
            if route.when is None or (yield from rule_holds(route, ctx)):
                ready.append(node)
        if completed == self.rounds.limit and (ready or self.rounds.until):
            return self.rounds.exhausted(ctx)
        ctx[_READY] = ready
        return ready or finished

    def merge(self, ctx: NodeContext) -> Next:
        results = take_results(ctx, self.routes)
        updates = [(node, result.writes) for node, result in results.items()]
        refuse_conflicts(ctx.keys, updates, "make their `when`s exclude each other")
        commit_together(ctx, [*results.values()])
        first, *others = results.values()
        agree = all(other.status == first.status for other in others)
        ctx[_LATEST] = first.ending() if agree else outcome("partial")
        ctx[ROUNDS] = ctx[ROUNDS] + 1
        return None


def _run(ctx: NodeContext) -> Flow[Next]:
    with muted() if len(ctx[_READY]) > 1 else nullcontext():  # or their tokens would interleave
        hold_result(ctx, (yield from ctx.run()))
    return None
