"""Every limit of the system."""

from dataclasses import dataclass

from langgraph.types import RetryPolicy


@dataclass(frozen=True)
class Limits:
    refund_without_approval: int = 200  # dollars

    # A simple turn takes six calls: the scope gate, two each for the supervisor and a specialist,
    # and the judge. A conversation that outgrows its budget is better off with a person.
    conversation_calls: int = 15
    conversation_tokens: int = 50_000
    customer_tokens_a_day: int = 200_000

    attempt_seconds: float = 30  # one try of one specialist
    specialist_seconds: float = 60  # all its tries, and the waits between them
    turn_seconds: float = 300  # waiting for approval is free
    retry: RetryPolicy = RetryPolicy(max_attempts=3, initial_interval=1)  # noqa: RUF009 (a tuple)

    supervisor_hops: int = 3
    specialist_calls: int = 4
    drafts: int = 3
