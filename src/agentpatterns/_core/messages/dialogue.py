"""The turns of a history, with the results of their calls, in an order that providers accept."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import count
from typing import Any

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
    without_media,
)
from agentpatterns._core.messages.reading import is_blank
from agentpatterns._core.messages.results import sendable

OPENING_PROMPT = "(The conversation begins.)"
NO_REPLY = "(No reply yet.)"
NO_RESULT = "No result was recorded for this call. It may or may not have run."


class Reader:
    """Sorts a history into its system messages and its dialogue.

    Each `_take` method reads on from a position, and gives the first that it has left.

    Args:
        provider: The one whose own blocks may stay.
    """

    def __init__(self, provider: str | None) -> None:
        self.instructions: list[BaseMessage] = []
        self.dialogue: list[BaseMessage] = []
        self._history: Sequence[Any] = ()
        self._provider = provider
        self._is_users_turn = True
        self._names = DistinctNames()
        self._ids: set[str] = set()
        self._spare_ids = (f"call_repaired_{number}" for number in count(1))

    def read(self, history: Sequence[BaseMessage]) -> None:
        """Read a history or, after that, more of it that has no calls or results."""
        self._history, position = history, 0
        while (position := self._take_unchanged(position)) < len(history):
            position = self._take_repaired(position)
        if self.dialogue and isinstance(self.dialogue[0], AIMessage):
            self.dialogue.insert(0, HumanMessage(OPENING_PROMPT))

    def _take_unchanged(self, start: int) -> int:
        """As many as need no repair. It reads most of a history at each turn, and calls little."""
        history, position, is_users_turn = self._history, start, self._is_users_turn
        while position < len(history):
            message = history[position]
            kind, fields = type(message), message.__dict__  # an attribute costs several times more
            text, name = fields["content"], fields["name"]
            if type(text) is not str or (name and self._names[name] != name):
                break
            if kind is HumanMessage and is_users_turn and text.strip():
                position, is_users_turn = position + 1, False
            elif kind is not AIMessage or not _is_plain(fields):
                break
            elif not (calls := fields["tool_calls"]) and text.strip():
                position, is_users_turn = position + 1, True
            elif calls and (end := self._end_of_results(calls, position + 1)):
                position, is_users_turn = end, False
            else:
                break
        self.dialogue += history[start:position]
        self._is_users_turn = is_users_turn
        return position

    def _take_repaired(self, position: int) -> int:
        """One message, with its results if it has calls."""
        message = self._history[position]
        if isinstance(message, AIMessage):
            return self._take_reply(message, position)
        if isinstance(message, SystemMessage):
            self.instructions.append(message)
        if isinstance(message, ToolMessage) and position in self._pairs[1]:  # no call has it
            message = result_as_text(sendable(message), message.name)
        if isinstance(message, HumanMessage) and not is_blank(message):
            if not self._is_users_turn:  # Mistral and many chat templates would refuse it
                self.dialogue.append(AIMessage(NO_REPLY))
            self.dialogue.append(with_valid_name(message, self._names.__getitem__))
            self._is_users_turn = False
        return position + 1

    def _take_reply(self, reply: AIMessage, position: int) -> int:
        calls, start = calls_of(reply), position + 1
        if end := not reply.invalid_tool_calls and self._end_of_results(calls, start):
            results = self._history[start:end]
        else:
            reply = with_distinct_call_ids(reply, self._ids, self._spare_ids)
            calls = calls_of(reply)
            self._ids.update(call["id"] or "" for call in calls)
            results = [self._result(call, (position, n)) for n, call in enumerate(calls)]
        native = self._provider == reply.response_metadata.get("model_provider", "")
        reply = reply if native else without_media(reply)
        reply = portable_reply(reply, keep_calls=True, native=native)
        if calls or not is_blank(reply):
            self.dialogue += with_valid_name(reply, self._names.__getitem__), *results
            self._is_users_turn = not calls
        return end or start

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
                and _is_valid(call["name"])
            ):
                taken.difference_update(call["id"] for call in calls[: end - start])
                return None
            taken.add(id)
            end += 1
        return end

    @cached_property
    def _pairs(self) -> tuple[dict[Slot, ToolMessage], set[int]]:
        return pair_results(self._history)

    def _result(self, call: Call, slot: Slot) -> ToolMessage:
        result = sendable(self._pairs[0].get(slot) or error_result(call, NO_RESULT))
        has_id = result.tool_call_id == call["id"]
        return result if has_id else result.model_copy(update={"tool_call_id": call["id"]})


@lru_cache(maxsize=1024)
def _is_valid(tool: str | None) -> bool:
    return tool is not None and valid_name(tool) == tool


def _is_plain(reply: dict[str, Any]) -> bool:
    """Whether the fields of a reply hold no invalid call, `<think>` tag or provider's data."""
    kwargs, metadata = reply["additional_kwargs"], reply["response_metadata"]
    return not (
        reply["invalid_tool_calls"]
        or "<" in reply["content"]
        or (kwargs and not PROVIDER_KWARGS.isdisjoint(kwargs))
        or (metadata and metadata.get("output_version") == "v1")
    )
