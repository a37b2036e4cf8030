"""What a step did, read from what it returned and held back until the pattern keeps it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import takewhile
from typing import Any, NamedTuple, Self

from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage
from langgraph.types import Command
from pydantic import BaseModel

from agentpatterns._base.errors import InvalidStepResultError
from agentpatterns._base.outcome import (
    Outcome,
    Status,
    amended,
    is_outcome,
    merge_details,
    outcome,
    under,
)
from agentpatterns._base.scope import ScopeKey
from agentpatterns._base.stored import PACKED_RESULT, PACKED_VALUE
from agentpatterns._base.values import fields_of, own_copy, same
from agentpatterns._core.messages.calls import error_result
from agentpatterns._core.messages.reading import text_of
from agentpatterns._core.messages.replies import reply_text, unfinished
from agentpatterns._core.state.keys import Keys
from agentpatterns._core.state.message_changes import (
    Change,
    change_between,
    change_from_write,
    identified,
    with_id,
)
from agentpatterns._core.state.parsed import from_stored, to_stored
from agentpatterns._core.state.reducers import Write, invert
from agentpatterns._core.steps.data_keys import as_text, results_among
from agentpatterns._core.steps.handoff import handoff_in, with_one_handoff
from agentpatterns._core.steps.placement import was_only_read
from agentpatterns._langgraph.graphs import overwritten

NO_REPLY = "The agent finished without a reply."

_SCALARS = frozenset({bool, int, float, type(None)})
_LAID_OVER = ScopeKey[tuple[str, ...]](())


@dataclass(frozen=True)
class Result:
    """One run of a step.

    Attributes:
        messages: The messages that it added, each with an id.
        edits: Its changes to earlier messages, for `add_messages`.
        writes: Its writes to every other key, `outcomes` included, in order.
        outcome: How it ended. A step that reports nothing is `ok`, or `exhausted` if stopped.
        output_keys: Where it was told to put its result, in place of a reply.
        late_keys: Those of them that it wrote after the last message that it added.
    """

    messages: list[BaseMessage] = field(default_factory=list)
    edits: list[BaseMessage] = field(default_factory=list)
    writes: list[Write] = field(default_factory=list)
    outcome: Outcome = field(default_factory=lambda: outcome("ok"))
    output_keys: Sequence[str] = ()
    late_keys: Sequence[str] = ()

    @property
    def status(self) -> Status:
        """The status of its outcome."""
        return self.outcome["status"]

    @property
    def reply(self) -> AIMessage | None:
        """The last assistant message that it added, unless that one calls tools."""
        last = next((m for m in reversed(self.messages) if isinstance(m, AIMessage)), None)
        return None if last is None or last.tool_calls or last.invalid_tool_calls else last

    @property
    def text(self) -> str:
        """Its answer: the words of `reply`, its last tool results, or what its `output_key` got.

        A reply that was cut off or refused is no answer. Tool results count only if the step is
        `ok`: that is how `create_agent` gives a `response_format` or a `return_direct` answer.
        """
        if self.reply:
            return "" if unfinished(self.reply) else reply_text(self.reply)
        last_first = [*takewhile(lambda m: isinstance(m, ToolMessage), reversed(self.messages))]
        if last_first and self.status == "ok" and not handoff_in(self.messages):
            return "\n\n".join(map(text_of, reversed(last_first)))
        results = results_among(self.writes, self.output_keys)
        return as_text(results[-1], str) if results else ""

    def failed_if_unfinished(self) -> Self:
        """This result, unless it passes off a cut-off or refused reply as `ok`."""
        fault = self.status == "ok" and self.reply and unfinished(self.reply)
        if not fault:
            return self
        return replace(self, outcome=amended(self.outcome, status="failed", reason=fault))

    def ending(self, **details: Any) -> Outcome:
        """The outcome of a pattern that returns this result: its status, with new details."""
        return outcome(self.outcome["status"], self.outcome.get("reason"), **details)

    def without_detail(self, name: str) -> Self:
        """This result with a detail that was acted on here, and so must not pass further up."""
        if name not in self.outcome:
            return self
        kept: Any = {key: value for key, value in self.outcome.items() if key != name}
        return replace(self, outcome=kept)

    def all_writes(self) -> list[Write]:
        written = [*self.edits, *self.messages]
        return [("messages", written), *self.writes] if written else list(self.writes)

    def own_writes(self) -> list[Write]:
        """`writes` without `structured_response`, which only repeats what the reply says."""
        return [write for write in self.writes if write[0] != "structured_response"]

    def to_data(self) -> dict[str, Any]:
        """Plain data for a `Var`. Inside a dict, messages stay off the `messages` stream."""
        return {**vars(self), "writes": [[key, to_stored(value)] for key, value in self.writes]}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Self:
        return cls(
            **{**data, "writes": [(key, from_stored(value)) for key, value in data["writes"]]}
        )


def report_of(call: ToolCall, result: Result) -> ToolMessage:
    """An agent's reply, after a note of how it ended unless that was `ok`."""
    checked = result.failed_if_unfinished()  # a foreign agent may pass on half an answer
    text, status, reason = checked.text, checked.status, checked.outcome.get("reason")
    if status != "ok":
        because = f" ({reason})" if reason else ""
        text = f"[The agent ended with the status {status}{because}.]\n{text}".strip()
    if status == "failed":
        return error_result(call, text)
    return ToolMessage(text or NO_REPLY, tool_call_id=call["id"], name=call["name"])


def packed(value: Any) -> Any:
    """A private value in a form that every saver stores, and that no stream takes for a reply."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, Result):
        return {PACKED_RESULT: value.to_data()}
    if isinstance(value, BaseMessage) or (isinstance(value, str) and "\0" in value):
        return {PACKED_VALUE: value}
    return _each(packed, value)


def unpacked(value: Any) -> Any:
    """Undo `packed`. Lists and dicts are copies, so a change to one cannot reach another run."""
    if type(value) is str or type(value) in _SCALARS:
        return value
    if isinstance(value, dict) and PACKED_RESULT in value:
        return Result.from_data(value[PACKED_RESULT])
    if isinstance(value, dict) and PACKED_VALUE in value:
        return value[PACKED_VALUE]
    return _each(unpacked, value)


def _each(change: Callable[[Any], Any], value: Any) -> Any:
    if type(value) is dict:
        return {key: change(item) for key, item in value.items()}
    return type(value)(map(change, value)) if type(value) in (list, tuple) else own_copy(value)


class Shown(NamedTuple):
    """The state that a function was given, before the function could assign to it."""

    type: type[Any]
    values: Mapping[str, Any]


def read_returned(
    returned: Any, keys: Keys, state: Mapping[str, Any], node: str, shown: Shown | None = None
) -> Result:
    """Read an update or a reply. A function may echo what it was `shown`."""
    if isinstance(returned, str):
        returned = AIMessage(returned)
    if isinstance(returned, BaseMessage):
        is_used = any(message.id == returned.id for message in state.get("messages", ()))
        returned = {"messages": [with_id(returned) if is_used else returned]}
    elif shown and isinstance(returned, shown.type):
        returned = _set_fields(returned)
    writes = writes_of(returned, node)
    if shown:
        writes = _without_echoes(writes, keys, state, shown.values)
    return _with_handoff(read_writes(writes, keys, state, node))


def writes_of(update: Any, node: str) -> list[Write]:
    """The writes in a dict, a `Command`, or a list of those."""
    if update is None:
        return []
    if isinstance(update, Mapping):
        return list(update.items())
    if isinstance(update, Command):
        if update.goto or update.graph or update.resume is not None:
            raise InvalidStepResultError(
                f"Step {node!r} returned a Command that does more than update. The pattern decides "
                "what runs next: return Command(update=...) or a dict."
            )
        is_pairs = isinstance(update.update, list | tuple)
        return list(update.update or ()) if is_pairs else writes_of(fields_of(update.update), node)
    if isinstance(update, list) and all(isinstance(part, Command | Mapping) for part in update):
        return [write for part in update for write in writes_of(part, node)]
    raise InvalidStepResultError(
        f"Step {node!r} returned a {type(update).__name__}. "
        "Return an update (a dict), a reply (a str or an AIMessage) or None."
    )


def read_writes(writes: Iterable[Write], keys: Keys, state: Mapping[str, Any], node: str) -> Result:
    ended = outcome("ok")
    change = Change([], [])
    others: list[Write] = []
    for key, value in writes:
        if key == "outcome" and is_outcome(value):
            ended = value
        elif key == "outcomes":
            ended = value.get(node, ended)
            others.append((key, value))
        elif key not in keys.hints:
            if not was_only_read(key):
                raise keys.unknown(key)
        elif key == "messages":
            history = [*state.get("messages", ()), *change.added]
            replaces, written = overwritten(value)
            edits, added = (
                change_between(history, identified(written))
                if replaces
                else change_from_write(history, written)
            )
            change = Change(change.edits + edits, change.added + added)
        else:
            others.append((key, value))
    return Result(change.added, change.edits, others, ended)


def read_final_state(
    final: Mapping[str, Any], keys: Keys, state: Mapping[str, Any], node: str
) -> Result:
    """Read the whole state of a graph that was given `state`. Its private keys stay its own."""
    change = Change([], [])
    writes: list[Write] = []
    for key, after in final.items():
        if key == "messages" and key in keys.hints:
            change = change_between(state.get(key, []), identified(after))
        elif key in keys.hints:
            changes = invert(keys.reducers[key], state[key], after) if key in state else [after]
            writes.extend((key, write) for write in changes)
    passed_up, ended = outcomes_in(final, node)
    return _with_handoff(Result(change.added, change.edits, [*writes, *passed_up], ended))


def outcomes_in(output: Any, node: str) -> tuple[list[Write], Outcome]:
    """What a hand-written graph knows of the patterns in it, as a write, and how it ended."""
    fields = fields_of(output) or {}
    inner = fields.get("outcomes")
    own: Outcome = fields["outcome"] if is_outcome(fields.get("outcome")) else outcome("ok")
    if not (isinstance(inner, dict) and inner and all(map(is_outcome, inner.values()))):
        return [], own
    outermost = [ended for path, ended in inner.items() if path.rpartition("/")[0] not in inner]
    details: dict[str, Any] = reduce(merge_details, outermost, {})
    return [("outcomes", under(node, inner))], amended(own, **{**details, **own})


def own_outcomes_in(output: Any, node: str) -> tuple[list[Write], Outcome]:
    """`outcomes_in`, for the whole state of a graph that may itself be a pattern."""
    fields = fields_of(output) or {}
    if not (is_outcome(fields.get("outcome")) and "outcomes" in fields):
        return outcomes_in(output, node)
    ended: Outcome = fields["outcome"]
    return [("outcomes", {node: ended, **under(node, fields["outcomes"])})], ended


def _with_handoff(result: Result) -> Result:
    """A step that is no pattern has no outcome to report a handoff in, but its messages show it."""
    target = handoff_in(result.messages)
    if target is None:
        return result
    messages = with_one_handoff(result.messages)
    return replace(result, messages=messages, outcome={"handoff": target, **result.outcome})


def _set_fields(state: object) -> dict[str, Any] | None:
    if isinstance(state, BaseModel):
        return {key: getattr(state, key) for key in state.model_fields_set}
    return fields_of(state)


def laid_over(keys: Iterable[str]) -> AbstractContextManager[None]:
    """Say which keys the block is shown other values of, so that returning one is a change."""
    laid = (*_LAID_OVER.get(), *keys)
    return _LAID_OVER.set(laid) if laid else nullcontext()


def _without_echoes(
    writes: list[Write], keys: Keys, state: Mapping[str, Any], given: Mapping[str, Any]
) -> list[Write]:
    """Keep only the change, where a function returns what it was given, as `{**state}` does."""
    returned = dict(writes)
    echoed = {
        key
        for key, value in given.items()
        if isinstance(value, list | dict | set) and returned.get(key) is value
    }
    # A number that equals the old one may be an increment. It is an echo only amid a whole state.
    is_whole_state = _echoes_state(returned, given, echoed)
    kept: list[Write] = []
    for key, value in writes:
        reducer = keys.reducers.get(key)
        may_matter = reducer or key in _LAID_OVER.get()
        if key == "messages" or key not in given:
            kept.append((key, value))
        elif key in echoed or (is_whole_state and _extends(given[key], value)):
            kept.extend((key, w) for w in invert(reducer, state.get(key, type(value)()), value))
        elif not same(given[key], value) or (may_matter and not is_whole_state):
            kept.append((key, value))
    return kept


def _echoes_state(returned: Mapping[str, Any], given: Mapping[str, Any], echoed: set[str]) -> bool:
    has_every_key = all(key in returned for key in given if key != "outcomes")
    return has_every_key and bool(
        echoed or _extends(given.get("messages"), returned.get("messages"))
    )


def _extends(before: Any, after: Any) -> bool:
    both_lists = isinstance(before, list) and isinstance(after, list)
    return both_lists and bool(before) and same(after[: len(before)], before)
