"""Steps in a fixed order, once or round after round."""

from collections.abc import Mapping
from functools import partial
from typing import Unpack

from langgraph.constants import END

from agentpatterns._base.bounds import in_sequence
from agentpatterns._base.flow import Flow
from agentpatterns._base.outcome import Outcome, outcome
from agentpatterns._base.validation import require_instance
from agentpatterns._core.builder.graph import Context, Graph
from agentpatterns._core.builder.node import Next, NodeContext
from agentpatterns._core.builder.pattern import GraphOptions, Pattern
from agentpatterns._core.builder.rounds import ROUNDS, Rounds, Until
from agentpatterns._core.steps.kinds import Step
from agentpatterns._core.steps.route import Route, free_name, node_names, require_routes, rule_holds
from agentpatterns._core.steps.spec import Var

# The status and reason of the last step that ran.
_LATEST = Var("_latest", outcome("ok"))
_STOPS_IT = frozenset({"rejected", "pending", "failed", "exhausted"})


def make_pipeline(
    steps: Mapping[str, Step | Route],
    *,
    until: Until | None = None,
    max_rounds: int = 1,
    on_exhausted: Step | None = None,
    **options: Unpack[GraphOptions[Context]],
) -> Graph[Context]:
    """Run steps in order, each on the state that those before it left; optionally, in rounds.

    A step that ends `rejected`, `pending`, `failed` or `exhausted` stops the pipeline. A compiled
    graph that is no pattern and follows a reply is given a closing user message, which is not
    kept, since providers refuse a request that ends on an assistant message.

    Args:
        steps: The steps by name. A `Route` is skipped if its `when` is false when its turn comes.
        until: A function `state -> bool`, sync or async, asked after each round. True ends the
            pipeline. Without one, it runs `max_rounds` rounds.
        max_rounds: The most times that the steps are gone through in a turn.
        on_exhausted: Runs if `until` is still false after the last round. Without one, nothing
            is added to what the steps said.
        **options: See `GraphOptions`.

    Returns:
        A compiled graph. It ends `exhausted`, with the reason `max_rounds`, if `until` never held.
        Otherwise it has the status and reason of the last step that ran, or `ok` if none did.
        The detail `rounds` counts the rounds that were begun. `outcomes` has the latest outcome
        of each step that is a pattern, under its name.

    Example:
        >>> from typing import TypedDict
        >>> class Dough(TypedDict):
        ...     volume: int
        >>> prove = make_pipeline(
        ...     {
        ...         "rise": lambda state: {"volume": state["volume"] * 2},
        ...         "report": Route("It is ready.", when=lambda state: state["volume"] >= 8),
        ...     },
        ...     until=lambda state: state["volume"] >= 8,
        ...     max_rounds=5,
        ...     state_schema=Dough,
        ... )
        >>> result = prove.invoke({"volume": 1})
        >>> result["volume"], result["messages"][-1].text, result["outcome"]
        (8, 'It is ready.', {'status': 'ok', 'reason': None, 'rounds': 3})
    """
    routes = _as_routes(steps)
    nodes = node_names(routes)
    taken = set(nodes.values())
    rounds = Rounds(until, max_rounds, on_exhausted, taken)
    goes_round = until is not None or max_rounds > 1
    end_of_round = free_name("round", taken) if goes_round else END
    # A condition has a node of its own, so that it is not asked again when its step resumes.
    entrances = [
        nodes[name] if route.when is None else free_name(f"{nodes[name]}_when", taken)
        for name, route in routes.items()
    ]

    pattern = Pattern("pipeline", **options)
    pattern.declare(_LATEST)
    bounds = []
    for name, entrance, after in zip(
        routes, entrances, [*entrances[1:], end_of_round], strict=True
    ):
        route, node = routes[name], nodes[name]
        if entrance != node:
            pattern.node(entrance, partial(_enter, route, node, after), to=[node, after])
        body = partial(_run, after)
        to = [*dict.fromkeys([after, END])]
        bounds.append(
            pattern.step(node, route.step, body, to=to, argument=f"steps[{name!r}]").bound
        )
    if goes_round:
        body = partial(_end_round, rounds, entrances[0])
        pattern.node(end_of_round, body, to=[entrances[0], *rounds.exits])
    return pattern.compile(
        bound=rounds.declare(pattern, in_sequence(*bounds), can_run_out=until is not None),
        supersteps=max_rounds * (2 * len(routes) + 1) + 1,
    )


def _as_routes(steps: Mapping[str, Step | Route]) -> dict[str, Route]:
    require_instance("steps", steps, Mapping, 'a dict from names to steps, such as {"draft": step}')
    routes = {name: s if isinstance(s, Route) else Route(s) for name, s in steps.items()}
    require_routes("steps", routes)
    return routes


def _enter(route: Route, node: str, after: str, ctx: NodeContext) -> Flow[Next]:
    if route.when is None or (yield from rule_holds(route, ctx)):
        return node
    return _ending(ctx, ctx[_LATEST]) if after == END else after


def _run(after: str, ctx: NodeContext) -> Flow[Next]:
    result = yield from ctx.run()
    ctx.keep(result)
    if after == END or result.status in _STOPS_IT:
        return _ending(ctx, result.ending())
    ctx[_LATEST] = result.ending()
    return after


def _end_round(rounds: Rounds, first: str, ctx: NodeContext) -> Flow[Next]:
    if (yield from rounds.is_done(ctx)):
        return _ending(ctx, ctx[_LATEST])
    if ctx[ROUNDS] + 1 < rounds.limit:
        ctx[ROUNDS] = ctx[ROUNDS] + 1
        return first
    return _ending(ctx, ctx[_LATEST]) if rounds.until is None else rounds.exhausted(ctx)


def _ending(ctx: NodeContext, latest: Outcome) -> Outcome:
    return {**latest, "rounds": ctx[ROUNDS] + 1}
