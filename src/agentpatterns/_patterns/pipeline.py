"""Steps in a fixed order, once or round after round."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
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

_STOPS_IT = frozenset({"rejected", "pending", "failed", "exhausted"})


def make_pipeline(
    steps: Mapping[str, Step | Route],
    *,
    until: Callable[..., Any] | None = None,
    max_rounds: int = 1,
    on_exhausted: Step | None = None,
    **options: Unpack[GraphOptions[Context]],
) -> Graph[Context]:
    """Run steps in order, each on the state that those before it left; optionally, in rounds.

    A step that ends `rejected`, `pending`, `failed` or `exhausted` stops the pipeline. After a
    step abstains, the later steps that have no `when` are skipped. A compiled graph that is no
    pattern and follows a reply is given a closing user message, which is not kept, since providers
    refuse a request that ends on an assistant message.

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
        If that step was `ok` but an earlier one was not, and was not done again, it is `partial`.
        The detail `rounds` counts the rounds that were begun. `outcomes` has the latest outcome
        of each step that is a pattern, under its name.

    Raises:
        ValueError: If a step before the last holds a gate with `mode="pending"`.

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
    pattern = Pattern("pipeline", **options)
    routes = pattern.routes("steps", steps, or_steps=True)
    until = pattern.function("until", until, "state -> bool")
    pattern.count("max_rounds", max_rounds)
    goes_round = until is not None or max_rounds > 1
    line = _Line(
        routes=routes,
        # A condition has a node of its own, so that it is not asked again when its step resumes.
        entrances={
            node: node if route.when is None else pattern.free_name(f"{node}_when")
            for node, route in routes.items()
        },
        end_of_round=pattern.free_name("round") if goes_round else END,
        closing=pattern.free_name("on_exhausted") if until and on_exhausted is not None else None,
        until=until,
        max_rounds=max_rounds,
        rounds=pattern.var("rounds", 0),
        latest=pattern.var("latest", outcome("ok")),
        setbacks=pattern.var("setbacks", dict[str, Outcome]()),
    )

    each_round = partial(pattern.node, max_runs=max_rounds, limit="max_rounds")
    for node, route in routes.items():
        onward = [line.after(node), line.after(node, skipping=True)]
        if route.when is not None:
            each_round(line.entrances[node], partial(line.enter, node), to=[node, *onward])
        each_round(node, line.run, step=route.step, to=[*onward, END])
    if goes_round:
        exits = [line.closing, END] if line.closing else [END]
        each_round(line.end_of_round, line.end_round, to=[line.start, *exits])
    if on_exhausted is not None:  # without `until` it never runs, but a wrong one is still wrong
        owner = pattern if line.closing else Pattern("pipeline")
        owner.closing(line.closing or "on_exhausted", on_exhausted)

    for node in list(routes)[:-1]:
        if pattern.files_requests(node):
            raise ValueError(
                f'steps[{node!r}] holds a gate with mode="pending". An approval runs only the '
                "gate's action, so the steps after it would never run. Move the later steps into "
                "the action: make_approval_gate(make_pipeline({...}), ...)."
            )
    return pattern.compile(last_step=list(routes)[-1])


@dataclass(frozen=True)
class _Line:
    """The bodies of the nodes.

    Attributes:
        routes: The steps, by node.
        entrances: For each of those nodes, the one that comes first: its condition's, or itself.
        rounds: How many have been completed.
        latest: How the last step that ran ended.
        setbacks: How each step ended whose last run was not `ok`.
    """

    routes: Mapping[str, Route]
    entrances: Mapping[str, str]
    end_of_round: str
    closing: str | None
    until: Callable[..., Any] | None
    max_rounds: int
    rounds: Var[int]
    latest: Var[Outcome]
    setbacks: Var[dict[str, Outcome]]

    @property
    def start(self) -> str:
        return next(iter(self.entrances.values()))

    def after(self, node: str, *, skipping: bool = False) -> str:
        """What follows a step. `skipping` passes over the steps that have no `when`."""
        nodes = list(self.routes)
        later = nodes[nodes.index(node) + 1 :]
        wanted = (
            self.entrances[n] for n in later if not skipping or self.routes[n].when is not None
        )
        return next(wanted, self.end_of_round)

    def enter(self, node: str, ctx: NodeContext) -> Flow[Next]:
        return node if (yield from ctx.holds(self.routes[node])) else self._go_on(node, ctx)

    def run(self, ctx: NodeContext) -> Flow[Next]:
        result = yield from ctx.run()
        ctx.keep(result)
        ctx[self.latest] = result.ending()
        if result.status != "ok":
            ctx[self.setbacks] = {**ctx[self.setbacks], ctx.node: result.ending()}
        elif ctx.node in ctx[self.setbacks]:
            ctx[self.setbacks] = {n: o for n, o in ctx[self.setbacks].items() if n != ctx.node}
        if result.status in (*_STOPS_IT, "abstained") and ctx[self.rounds] == 0:
            nodes = list(self.routes)
            ctx.clear_results(nodes[nodes.index(ctx.node) + 1 :])
        return self._ending(ctx) if result.status in _STOPS_IT else self._go_on(ctx.node, ctx)

    def end_round(self, ctx: NodeContext) -> Flow[Next]:
        if self.until and (yield from ctx.call(self.until, ctx.state)):
            return self._ending(ctx)
        if ctx[self.rounds] + 1 < self.max_rounds:
            ctx[self.rounds] += 1
            return self.start
        if self.until is None:
            return self._ending(ctx)
        ran_out = outcome("exhausted", "max_rounds", rounds=self.max_rounds)
        return ctx.close_with(self.closing, ran_out) if self.closing else ran_out

    def _go_on(self, node: str, ctx: NodeContext) -> Next:
        nodes = list(self.routes)
        abstained = (n for n, ended in ctx[self.setbacks].items() if ended["status"] == "abstained")
        skipping = any(nodes.index(n) <= nodes.index(node) for n in abstained)
        after = self.after(node, skipping=skipping)
        return self._ending(ctx) if after == END else after

    def _ending(self, ctx: NodeContext) -> Outcome:
        ending, setbacks = ctx[self.latest], ctx[self.setbacks]
        if ending["status"] == "ok" and setbacks:
            first = next(node for node in self.routes if node in setbacks)
            ending = outcome("partial", setbacks[first]["reason"])
        return {**ending, "rounds": ctx[self.rounds] + 1}
