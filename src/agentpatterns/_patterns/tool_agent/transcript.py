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
from operator import itemgetter
from typing import Annotated, Any

from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage
from langgraph.channels import DeltaChannel

from agentpatterns._core.state.messages import with_id
from agentpatterns._core.turn import Turn
from agentpatterns._models.calls import Call, calls_of, error_result
from agentpatterns._models.tool_use import Exchange

TRANSCRIPT = "_transcript"


def write_entries(turn: Turn, *entries: Any) -> None:
    """The write opens with its superstep, as not every saver replays writes in their order."""
    turn.write(TRANSCRIPT, [turn.config["metadata"]["langgraph_step"], *entries])


def entries_in(write: list[Any]) -> list[Any]:
    return write[1:]


def _extend(entries: list[Any], writes: Sequence[list[Any]]) -> list[Any]:
    in_order = sorted(writes, key=itemgetter(0))
    return [*entries, *(entry for write in in_order for entry in entries_in(write))]


# A snapshot copies the whole transcript. Between two, a resume replays the writes.
ENTRIES = Annotated[list, DeltaChannel(_extend, snapshot_frequency=250)]


@dataclass(slots=True)
class Round:
    """One reply and what came of it. The dicts are keyed by call id."""

    reply: AIMessage
    feedback: str | None = None
    calls: dict[str | None, Call] = field(default_factory=dict)
    results: dict[str | None, ToolMessage] = field(default_factory=dict)
    added: dict[str | None, list[BaseMessage]] = field(default_factory=dict)

    def open_calls(self) -> list[ToolCall]:
        return [call for call in self.reply.tool_calls if call["id"] not in self.results]

    def results_in_order(self) -> list[ToolMessage]:
        return [self.results[id] for id in self.calls if id in self.results]

    def additions(self) -> list[BaseMessage]:
        return [m for call in self.reply.tool_calls for m in self.added.get(call["id"], ())]

    def messages(self) -> list[BaseMessage]:
        return [self.reply, *self.results_in_order(), *self.additions()]


class Transcript:
    """The entries, read. `exchanges` are in the order in which their results were added."""

    def __init__(self, entries: Iterable[Any] = ()) -> None:
        self.rounds: list[Round] = []
        self.exchanges: list[Exchange] = []
        self.notes: dict[str, Any] = {}
        self.edits: list[BaseMessage] = []
        self._length = 0
        for entry in entries:
            self.add(entry)

    @staticmethod
    def of(turn: Turn) -> "Transcript":
        """The run's own, so that each entry is read once. For a node that has no siblings."""
        transcript = turn.run.shared(Transcript)
        for entry in turn[TRANSCRIPT][transcript._length :]:
            transcript.add(entry)
        return transcript

    def record(self, turn: Turn, *entries: Any) -> None:
        write_entries(turn, *entries)
        for entry in entries:
            self.add(entry)

    def add(self, entry: Any) -> None:
        self._length += 1
        if isinstance(entry, dict):
            self._add_note(entry)
        elif entry.type == "tool":
            self.rounds[-1].results[entry.tool_call_id] = entry
            self.exchanges.append((self.rounds[-1].calls[entry.tool_call_id], entry))
        else:
            self.rounds.append(Round(entry, calls={call["id"]: call for call in calls_of(entry)}))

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
