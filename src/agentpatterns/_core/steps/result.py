"""What a step did, held back until the pattern decides to commit it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from langchain_core.messages import AIMessage, BaseMessage

from agentpatterns._core.outcome import Outcome, outcome
from agentpatterns._core.state.reducers import Write


@dataclass(frozen=True)
class Result:
    """One run of a step.

    Attributes:
        messages: The messages that it added, each with an id.
        edits: Its changes to earlier messages, for `add_messages`.
        writes: Its writes to every other key, `outcomes` included, in order.
        outcome: A pattern's own outcome; for any other step `ok`, or `exhausted` if stopped.
    """

    messages: list[BaseMessage] = field(default_factory=list)
    edits: list[BaseMessage] = field(default_factory=list)
    writes: list[Write] = field(default_factory=list)
    outcome: Outcome = field(default_factory=lambda: outcome("ok"))

    @property
    def status(self) -> str:
        return str(self.outcome["status"])

    @property
    def reply(self) -> AIMessage | None:
        """The last assistant message that it added, unless that one calls tools."""
        last = next((m for m in reversed(self.messages) if isinstance(m, AIMessage)), None)
        return None if last is None or last.tool_calls or last.invalid_tool_calls else last

    def ending(self, **details: Any) -> Outcome:
        """The outcome of a pattern that returns this result: its status, with new details."""
        return outcome(self.outcome["status"], self.outcome.get("reason"), **details)

    def without_detail(self, name: str) -> Self:
        """This result with a detail that was acted on here, and so must not pass further up."""
        return replace(self, outcome={k: v for k, v in self.outcome.items() if k != name})

    def all_writes(self) -> list[Write]:
        written = [*self.edits, *self.messages]
        return [("messages", written), *self.writes] if written else list(self.writes)

    def to_data(self) -> dict[str, Any]:
        """Plain data for a scratch key. Inside a dict, messages stay off the `messages` stream."""
        return {**vars(self), "writes": [list(write) for write in self.writes]}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Self:
        return cls(**{**data, "writes": [(key, value) for key, value in data["writes"]]})
