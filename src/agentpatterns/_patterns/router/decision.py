"""What a classifier is, and what it says about a message."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from agentpatterns._base.bounds import Bound
from agentpatterns._base.flow import Flow
from agentpatterns._core.steps.route import Conversation

FALLBACK = "fallback"


class Span(NamedTuple):
    """A stretch of the message, as `user_text` gives it."""

    start: int
    end: int

    def holds(self, position: int) -> bool:
        return self.start <= position < self.end


class Intent(NamedTuple):
    """Something that the user wants: its route or `FALLBACK`, and its words if they are known."""

    route: str
    part: Span | None = None


class Score(NamedTuple):
    """The likeliest route and the confidence in it, whether or not that was enough."""

    route: str
    confidence: float


@dataclass(frozen=True)
class Decision:
    """One classifier's answer.

    Attributes:
        intents: What it found, in order.
        sure: Whether the answer stands. If not, the next classifier is asked.
        reason: Why it found nothing.
        scores: Those of the best few routes, from embeddings.
        parsed: The reply as a `response_format` object.
    """

    intents: tuple[Intent, ...] = ()
    sure: bool = False
    reason: str | None = None
    score: Score | None = None
    scores: dict[str, float] | None = None
    parsed: Any = None

    @classmethod
    def of(cls, intents: Iterable[Intent], **details: Any) -> "Decision":
        """A decision that is sure if it names a route."""
        found = tuple(intents)
        if all(intent.route == FALLBACK for intent in found):
            return cls(**details)
        return cls(found, sure=True, **details)


class Classifier(ABC):
    """One way of placing a message.

    Attributes:
        kind: What the outcome reports as `decided_by`.
        bound: The model calls that one decision takes.
        finds_leftovers: Whether it can choose a route and the fallback for one message.
        reads_messages: Whether it is known to need them. A function may read other keys.
    """

    kind: ClassVar[str]
    bound: Bound
    finds_leftovers: bool
    reads_messages = True

    @abstractmethod
    def classify(self, conversation: Conversation) -> Flow[Decision]: ...
