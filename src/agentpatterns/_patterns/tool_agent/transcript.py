"""The private record of one loop, which reaches `messages` when the loop ends.

It is a `DeltaChannel`, so a superstep stores what it adds and not all that came before. Its
entries are replies that call tools, their results, and notes. A note is a dict, which also keeps
the messages in it off the `messages` stream. Its keys are:

- `after`: the id of the message that the loop follows;
- `history`: what `trim_history` chose;
- `system`: what a `system_prompt` function gave;
- `draft` and `feedback`: an answer that did not parse, and what the model was told of it;
- `call`, `added` and `edits`: what else a call did to `messages`;
- `stopped`: the limit that kept a call from finishing.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage
from langgraph.channels import DeltaChannel

from agentpatterns._core.messages import with_id
from agentpatterns._models.calls import calls_of, error_result
from agentpatterns._models.tool_use import Exchange

TRANSCRIPT = "_transcript"


def _extend(entries: list[Any], writes: Sequence[list[Any]]) -> list[Any]:
    return [*entries, *(entry for write in writes for entry in write)]


# A snapshot copies the whole transcript. Between two, a resume replays the writes.
ENTRIES = Annotated[list, DeltaChannel(_extend, snapshot_frequency=250)]


@dataclass(slots=True)
class Round:
    """One reply and what came of it. Both dicts are keyed by call id."""

    reply: AIMessage
    feedback: str | None = None
    results: dict[str | None, ToolMessage] = field(default_factory=dict)
    added: dict[str | None, list[BaseMessage]] = field(default_factory=dict)

    def open_calls(self) -> list[ToolCall]:
        return [call for call in self.reply.tool_calls if call["id"] not in self.results]

    def exchanges(self) -> list[Exchange]:
        """Each finished call with its result, in the order that the model made them."""
        results = self.results
        return [
            (call, results[call["id"]]) for call in calls_of(self.reply) if call["id"] in results
        ]

    def additions(self) -> list[BaseMessage]:
        return [m for call in self.reply.tool_calls for m in self.added.get(call["id"], ())]

    def messages(self) -> list[BaseMessage]:
        return [self.reply, *(result for _, result in self.exchanges()), *self.additions()]


class Transcript:
    """The entries, read."""

    def __init__(self, entries: Iterable[Any]) -> None:
        self.rounds: list[Round] = []
        self.notes: dict[str, Any] = {}
        self.edits: list[BaseMessage] = []
        for entry in entries:
            self.add(entry)

    def add(self, entry: Any) -> None:
        if isinstance(entry, dict):
            self._add_note(entry)
        elif entry.type == "tool":
            self.rounds[-1].results[entry.tool_call_id] = entry
        else:
            self.rounds.append(Round(entry))

    def _add_note(self, note: dict[str, Any]) -> None:
        if "draft" in note:
            self.rounds.append(Round(note["draft"], note["feedback"]))
        elif "call" in note:
            self.rounds[-1].added[note["call"]] = note["added"]
            self.edits.extend(note["edits"])
        else:
            self.notes.update(note)

    def open_calls(self) -> list[ToolCall]:
        return self.rounds[-1].open_calls() if self.rounds else []

    def exchanges(self) -> list[Exchange]:
        return [exchange for round in self.rounds for exchange in round.exchanges()]

    def close(self, note: str) -> None:
        """Give each open call an error result that says `note`."""
        for call in self.open_calls():
            self.add(with_id(error_result(call, note)))

    def messages(self) -> list[BaseMessage]:
        """The loop as `messages` will have it."""
        return [m for round in self.rounds if round.feedback is None for m in round.messages()]

    def laid_over(self, state: Mapping[str, Any]) -> dict[str, Any]:
        """`state` as tools and the user's functions see it, with the loop so far in `messages`."""
        return {**state, "messages": [*state.get("messages", ()), *self.messages()]}
