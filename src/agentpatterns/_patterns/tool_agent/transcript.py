"""The private record of one loop, which reaches the state when the loop or its round ends.

It is a `DeltaChannel`, so a superstep stores what it adds and not all that came before. Its
entries are replies that call tools, their results, and notes. A note is a dict, which also keeps
the messages in it off the `messages` stream. Its keys are:

- `after`: the id of the message that the loop follows;
- `place`: what tells this loop from all others, for the keys of its calls;
- `whole`: all the entries so far, which take the place of those before;
- `history`: what `trim_history` chose;
- `system`: what a `system_prompt` function gave;
- `draft` and `feedback`: an answer that could not be used, and what the model was told of it;
- `call`, `added` and `edits`: what else a call did to `messages`;
- `stopped`: the limit that kept a call from finishing.
"""

import operator
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Annotated, Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    ToolCall,
    ToolMessage,
    messages_from_dict,
)
from langgraph.channels import DeltaChannel

from agentpatterns._base.flow import Flow
from agentpatterns._base.stored import TRANSCRIPT_MEMO
from agentpatterns._core.builder.node import NodeContext
from agentpatterns._core.builder.parallel import refuse_conflicts
from agentpatterns._core.builder.task_memo import recall
from agentpatterns._core.limits.visibility import mark_spoken
from agentpatterns._core.messages.calls import Call, calls_of, error_result
from agentpatterns._core.messages.history import split_turn
from agentpatterns._core.models.repeats import Repeats
from agentpatterns._core.state.message_changes import with_id
from agentpatterns._core.state.reducers import Write
from agentpatterns._core.steps.spec import Var
from agentpatterns._core.turns.finished_work import is_recovered, without_copies
from agentpatterns._core.turns.idempotency import Asked, CallKey, key_in_loop
from agentpatterns._langgraph.graphs import overwrite, overwritten
from agentpatterns._langgraph.records import TaskLog

UPDATES = Var[list[dict[str, Any]]](
    "_updates", [], Annotated[list, operator.add], kept_if_abandoned=True
)

ABANDONED = "This call has no result, as the conversation moved on. It may not have run."

_RECENT = 10  # checkpoints; starting a turn adds two


def write_entries(ctx: NodeContext, *entries: Any) -> None:
    """The write opens with its superstep, as not every saver replays writes in their order."""
    ctx[TRANSCRIPT] = [ctx.config["metadata"]["langgraph_step"], *entries]


def entries_in(write: list[Any]) -> list[Any]:
    return [_revived(entry) for entry in write[1:]]


def _revived(entry: Any) -> Any:
    """A strict saver gives back only the fields of a message whose class it does not know."""
    if isinstance(entry, dict) and "type" in entry:
        return messages_from_dict([{"type": entry["type"], "data": entry}])[0]
    return entry


def _extend(entries: list[Any], writes: Sequence[list[Any]]) -> list[Any]:
    extended = list(entries)
    for write in sorted(writes, key=itemgetter(0)):
        for entry in entries_in(write):
            if isinstance(entry, dict) and "whole" in entry:
                extended = list(entry["whole"])
            else:
                extended.append(entry)
    return extended


# A snapshot copies the whole transcript. Between two, a resume replays the writes.
_ENTRIES = Annotated[list, DeltaChannel(_extend, snapshot_frequency=250)]
TRANSCRIPT = Var[list[Any]]("_transcript", [], _ENTRIES, kept_if_abandoned=True)


def whole_transcript(ctx: NodeContext) -> Flow[list[Any]]:
    """The entries for a call's task. One that paused has a copy, as older checkpoints expire."""
    copy: list[Any] = (yield from recall(TRANSCRIPT_MEMO)) or []
    if len(copy) <= len(ctx[TRANSCRIPT]):
        return ctx[TRANSCRIPT]
    ctx[TRANSCRIPT] = [ctx.config["metadata"]["langgraph_step"] - 0.5, {"whole": copy}]
    return copy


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
    """The entries, read."""

    def __init__(self, entries: Iterable[Any] = ()) -> None:
        self.rounds: list[Round] = []
        self.notes: dict[str, Any] = {}
        self.edits: list[BaseMessage] = []
        self._length = 0
        self._by_kind: defaultdict[Hashable, list[Asked]] = defaultdict(list)
        self._rounds_sorted = 0
        self._repeats = Repeats()
        for entry in entries:
            self.add(entry)

    @staticmethod
    def of(ctx: NodeContext) -> "Transcript":
        """The run's own, so that each entry is read once. For a node that has no siblings."""
        transcript = ctx.invocation.shared(Transcript)
        for entry in ctx[TRANSCRIPT][transcript._length :]:
            transcript.add(entry)
        return transcript

    def record(self, ctx: NodeContext, *entries: Any) -> None:
        write_entries(ctx, *entries)
        for entry in entries:
            self.add(entry)

    def add(self, entry: Any) -> None:
        self._length += 1
        if isinstance(entry := _revived(entry), dict):
            self._add_note(entry)
        elif entry.type == "tool":
            self.rounds[-1].results[entry.tool_call_id] = entry
        else:
            self.rounds.append(Round(entry, calls={call["id"]: call for call in calls_of(entry)}))

    def _add_note(self, note: dict[str, Any]) -> None:
        if "draft" in note:
            self.rounds.append(Round(_revived(note["draft"]), note["feedback"]))
        elif "call" in note:
            self.rounds[-1].added[note["call"]] = note["added"]
            self.edits.extend(note["edits"])
        else:
            self.notes.update(note)

    def open_calls(self) -> list[ToolCall]:
        return self.rounds[-1].open_calls() if self.rounds else []

    def key_of(self, call: ToolCall) -> CallKey:
        """For a call of the latest reply."""
        for round in self.rounds[self._rounds_sorted :]:
            for kind in set(map(_kind_of, round.reply.tool_calls)):
                self._by_kind[kind].append(Asked(round.reply.tool_calls, round.results))
        self._rounds_sorted = len(self.rounds)
        # Rounds with no equal call have no say in it.
        return key_in_loop(self.notes["place"], call, self._by_kind[_kind_of(call)])

    def repeats(self) -> int:
        """How often the loop has gone round to no effect. Each round must have all its results."""
        for round in self.rounds[self._repeats.replies :]:
            self._repeats.add((round.calls[id], result) for id, result in round.results.items())
        return self._repeats.most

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


def _kind_of(call: ToolCall) -> Hashable:
    """What equal calls share, and few others do."""
    simple = (item for item in call["args"].items() if isinstance(item[1], str | int | float))
    return call["name"], frozenset(simple)


def hold_updates(ctx: NodeContext, tool: str, writes: Iterable[Write]) -> None:
    if plain := [[key, _as_data(write)] for key, write in writes]:
        ctx[UPDATES] = [{"tool": tool, "writes": plain}]


def _as_data(write: Any) -> Any:
    replaces, value = overwritten(write)
    return overwrite(value) if replaces else value


def commit_updates(ctx: NodeContext) -> None:
    named = [(update["tool"], update["writes"]) for update in ctx[UPDATES]]
    refuse_conflicts(ctx.keys, named, "pass parallel_tools=False to run calls in order")
    release_updates(ctx, ctx[UPDATES])


def release_updates(ctx: NodeContext, updates: Iterable[dict[str, Any]]) -> None:
    for update in updates:
        for key, write in update["writes"]:
            ctx.write(key, write)
    ctx.reset(UPDATES)


def recover(ctx: NodeContext, *, publish: bool) -> Flow[None]:
    """Take up a loop that never ended: keep its updates, and publish it with its words.

    The core has put the bare calls before the new message already. The loop takes their place.
    """
    entries, updates = ctx[TRANSCRIPT], list(ctx[UPDATES])
    is_whole = isinstance(entries[0], dict)  # or its first checkpoints have expired
    transcript = Transcript(entries if is_whole else ())
    if transcript.open_calls():
        # New input discards the writes of calls that finished beside the one that did not.
        recent = yield from TaskLog(ctx.config).recent_writes(_RECENT)
        for writes in _finished_tasks(recent, transcript):
            for entry in writes[TRANSCRIPT.key]:
                transcript.add(entry)
            updates.extend(writes.get(UPDATES.key, ()))
    release_updates(ctx, updates)
    ctx.reset(TRANSCRIPT)
    if not (publish and transcript.messages() and "after" in transcript.notes):
        return
    at = _position_after(transcript.notes["after"], ctx.messages)
    earlier, later = ctx.messages[:at], ctx.messages[at:]
    open_ids = {call["id"] for call in transcript.open_calls()}
    for message in filter(is_recovered, later):
        if isinstance(message, ToolMessage) and message.tool_call_id in open_ids:
            transcript.add(with_id(message))
    transcript.close(ABANDONED)
    mark_spoken(loop := transcript.messages())
    ctx.write("messages", overwrite([*earlier, *loop, *without_copies(later, of=loop)]))


def _finished_tasks(
    newest_first: Iterable[Iterable[tuple[str, str, Any]]], transcript: Transcript
) -> list[dict[str, list[Any]]]:
    """The writes, by key, of each task that answered a call which `transcript` has as open."""
    reply = transcript.rounds[-1].reply
    answered: dict[str | None, dict[str, list[Any]]] = {}
    for saved in newest_first:
        tasks: dict[str, dict[str, list[Any]]] = {}
        for task, key, write in saved:
            if key in (TRANSCRIPT.key, UPDATES.key) and isinstance(write, list):
                added = entries_in(write) if key == TRANSCRIPT.key else write
                tasks.setdefault(task, {}).setdefault(key, []).extend(added)
        if any(reply in writes.get(TRANSCRIPT.key, ()) for writes in tasks.values()):
            break  # anything older belongs to another reply, which may have used the same ids
        for writes in tasks.values():
            for entry in writes.get(TRANSCRIPT.key, ()):
                answered.setdefault(getattr(entry, "tool_call_id", None), writes)
    return [answered[call["id"]] for call in transcript.open_calls() if call["id"] in answered]


def _position_after(id: str | None, history: list[BaseMessage]) -> int:
    if id is None:
        return 0
    found = (position + 1 for position, message in enumerate(history) if message.id == id)
    return next(found, len(split_turn(history)[0]))
