"""Going round until a condition holds, as pipelines and blackboards do."""

from collections.abc import Callable, Collection
from typing import Any, TypeAlias

from langgraph.constants import END

from agentpatterns._base.bounds import Bound, in_sequence, repeated
from agentpatterns._base.flow import Flow
from agentpatterns._base.functions import UserFunction
from agentpatterns._base.outcome import outcome
from agentpatterns._base.validation import require_count
from agentpatterns._core.builder.node import Next, NodeContext
from agentpatterns._core.builder.pattern import Pattern
from agentpatterns._core.steps.kinds import Step
from agentpatterns._core.steps.route import free_name
from agentpatterns._core.steps.spec import Var

Until: TypeAlias = Callable[..., Any]

ROUNDS = Var("_rounds", 0)  # how many have been completed


class Rounds:
    """The arguments `until`, `max_rounds` and `on_exhausted`. `taken` are the steps' node names."""

    def __init__(
        self, until: Until | None, limit: int, on_exhausted: Step | None, taken: Collection[str]
    ) -> None:
        require_count("max_rounds", limit)
        self.until = UserFunction.optional("until", until, "state -> bool")
        self.limit = limit
        self._on_exhausted = on_exhausted
        self._closing = free_name("on_exhausted", taken)

    @property
    def exits(self) -> list[str]:
        return [END] if self._on_exhausted is None else [END, self._closing]

    def declare(self, pattern: Pattern, one_round: Bound, *, can_run_out: bool = True) -> Bound:
        """Add the counter and the closing step, and give the bound of the whole pattern."""
        pattern.declare(ROUNDS)
        bound = one_round if self.limit == 1 else repeated(self.limit, one_round, "max_rounds")
        if self._on_exhausted is None:
            return bound
        closing = pattern.closing(self._closing, self._on_exhausted, argument="on_exhausted")
        return in_sequence(bound, closing.bound) if can_run_out else bound

    def is_done(self, ctx: NodeContext) -> Flow[bool]:
        return self.until is not None and bool((yield from self.until(ctx.view())))

    def exhausted(self, ctx: NodeContext) -> Next:
        ending = outcome("exhausted", "max_rounds", rounds=self.limit)
        return ending if self._on_exhausted is None else ctx.close_with(self._closing, ending)
