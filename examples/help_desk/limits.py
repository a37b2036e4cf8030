"""Every limit of the help desk. `check` holds the parts to the total, without running them."""

from dataclasses import dataclass
from typing import Any

from agentpatterns import Budget, with_budget, worst_case

from .state import Ticket


@dataclass(frozen=True)
class Limits:
    model_calls_a_turn: int = 6

    searches: int = 2
    articles_a_search: int = 2
    plan_attempts: int = 3
    approval_seconds: float = 24 * 60 * 60  # then the request lapses

    agent_calls: int = 3  # in the handoff team
    handoffs: int = 1

    def check(self, graph: Any) -> None:
        worst = worst_case(graph)
        if worst.model_calls > self.model_calls_a_turn:
            raise ValueError(
                f"A turn may make more than {self.model_calls_a_turn} model calls:\n{worst}"
            )


def calls_no_model(step: Any) -> Any:
    """`worst_case` cannot see into a function. This declares its cost, and enforces it."""
    return with_budget(step, Budget(model_calls=0), state_schema=Ticket)
