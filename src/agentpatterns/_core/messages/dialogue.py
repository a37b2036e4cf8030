"""The turns of a history, with the results of their calls, in an order that providers accept."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from itertools import count
from typing import Any, TypeAlias

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from agentpatterns._core.messages.calls import (
    Call,
    Slot,
    calls_of,
    error_result,
    pair_results,
    with_distinct_call_ids,
)
from agentpatterns._core.messages.names import DistinctNames, valid_name
from agentpatterns._core.messages.portable import (
    PROVIDER_KWARGS,
    portable_reply,
    result_as_text,
    with_valid_name,
)
from agentpatterns._core.messages.reading import is_blank
from agentpatterns._core.messages.results import sendable
from agentpatterns._langgraph.messages import varied

Fields: TypeAlias = dict[str, Any]  # of a message

NO_REPLY = "(No reply yet.)"
NO_RESULT = "No result was recorded for this call. It may or may not have run."


class Reader(ABC):
    """Sorts a history into its system messages and its dialogue.

    It reads all of a history at each turn, so it calls little for a message that needs no repair.
    It takes fields from `__dict__`, as an attribute of a message costs several times as much.

    Args:
        provider: The one whose own blocks may stay.
    """

    def __init__(self, provider: str | None) -> None:
        self.instructions: list[BaseMessage] = []
        self.dialogue: list[BaseMessage] = []
        self._history: Sequence[Any] = ()
        self.provider = provider
        self._is_users_turn = True
        self._names = DistinctNames()

    def read(self, history: Sequence[Any]) -> None:
        self._history, dialogue, position, length = history, self.dialogue, 0, len(history)
        while position < length:
            message = history[position]
            kind, fields = type(message), message.__dict__
            if kind is HumanMessage:
                is_taken = self._is_users_turn and not fields["name"]
            elif "invalid_tool_calls" not in fields:
                is_taken = False
            elif fields["tool_calls"] or fields["invalid_tool_calls"]:
                position = self._take_calls(fields, position)
                continue
            else:
                is_taken = kind is AIMessage and self._is_plain(fields)
            if is_taken and type(text := fields["content"]) is str and text and not text.isspace():
                dialogue.append(message)
                self._is_users_turn = kind is AIMessage
            else:
                self._take_repaired(message, position)
            position += 1

    def read_on(self, more: Sequence[BaseMessage]) -> bool:
        """Read what follows the history, unless it may hold a call or a result to pair with it."""
        if is_talk := all(type(m) in (HumanMessage, AIMessage) and not calls_of(m) for m in more):
            self.read(more)
        return is_talk

    @abstractmethod
    def _take_calls(self, reply: Fields, position: int) -> int:
        """Take a reply that has calls, with their results, and give the position to go on from."""

    def _take_repaired(self, message: BaseMessage, position: int) -> None:
        if isinstance(message, AIMessage):
            if not is_blank(words := self._portable(message, keep_calls=False)):
                self.dialogue.append(words)
                self._is_users_turn = True
            return
        if isinstance(message, SystemMessage):
            self.instructions.append(message)
        if isinstance(message, ToolMessage) and position in self._pairs[1]:  # no call has it
            message = result_as_text(message, message.name)
        if isinstance(message, HumanMessage) and not is_blank(message):
            if not self._is_users_turn:  # Mistral and many chat templates would refuse it
                self.dialogue.append(AIMessage(NO_REPLY))
            self.dialogue.append(with_valid_name(message, self._names.__getitem__))
            self._is_users_turn = False

    def _is_plain(self, reply: Fields) -> bool:
        """Whether `_portable` would leave its words, its name and its metadata as they are."""
        text, name = reply["content"], reply["name"]
        kwargs, metadata = reply["additional_kwargs"], reply["response_metadata"]
        return not (
            type(text) is not str
            or "<" in text
            or (name and self._names[name] != name)
            or (kwargs and not PROVIDER_KWARGS.isdisjoint(kwargs))
            or (metadata and metadata.get("output_version") == "v1")
        )

    def _portable(self, reply: AIMessage, *, keep_calls: bool) -> BaseMessage:
        fields = reply.__dict__
        native = self.provider == fields["response_metadata"].get("model_provider", "")
        reply = portable_reply(reply, keep_calls=keep_calls, keep_media=native, native=native)
        return with_valid_name(reply, self._names.__getitem__) if fields["name"] else reply

    @cached_property
    def _pairs(self) -> tuple[dict[Slot, ToolMessage], set[int]]:
        return pair_results(self._history)

    def _result(self, call: Call, slot: Slot) -> ToolMessage:
        """Wherever in the history it is, or else one that says that there is none."""
        return sendable(self._pairs[0].get(slot) or error_result(call, NO_RESULT))


class RecordReader(Reader):
    """Keeps calls as records. Each has an id of its own, and one result straight after it."""

    def __init__(self, provider: str | None) -> None:
        super().__init__(provider)
        self._ids: set[str] = set()
        self._spare_ids = (f"call_repaired_{number}" for number in count(1))

    def _take_calls(self, reply: Fields, position: int) -> int:
        start, self._is_users_turn = position + 1, False
        end = not reply["invalid_tool_calls"] and self._end_of_results(reply["tool_calls"], start)
        if not end:
            self._take_paired(position)
            return start
        records = self._history[position:end]
        if not self._is_plain(reply):
            records = [self._portable(records[0], keep_calls=True), *records[1:]]
        self.dialogue += records
        return end

    def _take_paired(self, position: int) -> None:
        reply = with_distinct_call_ids(self._history[position], self._ids, self._spare_ids)
        self.dialogue.append(self._portable(reply, keep_calls=True))
        for number, call in enumerate(calls_of(reply)):
            self._ids.add(id := call["id"] or "")
            result = self._result(call, (position, number))
            has_id = result.tool_call_id == id
            self.dialogue.append(result if has_id else varied(result, {"tool_call_id": id}))

    def _end_of_results(self, calls: Sequence[Call], start: int) -> int | None:
        """If each call is well formed, has an id of its own, and has its text in order there."""
        history, taken, end = self._history, self._ids, start
        for call in calls:
            result = history[end] if end < len(history) else None
            if not (
                type(result) is ToolMessage
                and (id := (fields := result.__dict__)["tool_call_id"])
                and id == call["id"]
                and id not in taken
                and type(fields["content"]) is str
                and type(call["args"]) is dict
                and (name := call["name"])
                and valid_name(name) == name
            ):
                taken.difference_update(call["id"] for call in calls[: end - start])
                return None
            taken.add(id)
            end += 1
        return end
