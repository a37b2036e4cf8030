"""The replies of a history with the results of their calls, in a form that providers accept."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import count
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from agentpatterns._core.messages.calls import (
    Call,
    Slot,
    calls_of,
    error_result,
    pair_results,
    with_distinct_call_ids,
)
from agentpatterns._core.messages.names import valid_name
from agentpatterns._core.messages.portable import (
    PROVIDER_KWARGS,
    calls_as_text,
    portable_reply,
    result_as_text,
    results_as_text,
    without_media,
)
from agentpatterns._core.messages.reading import is_blank
from agentpatterns._core.messages.results import sendable

NO_RESULT = "No result was recorded for this call. It may or may not have run."


class Replies:
    """Reads the replies of one history, in their order.

    Attributes:
        read_up_to: The position after the last result that came straight after its call.
    """

    def __init__(self, history: Sequence[Any], tools_bound: bool, provider: str | None) -> None:
        self.read_up_to = 0
        self._history = history
        self._tools_bound = tools_bound
        self._provider = provider
        self._ids: set[str] = set()
        self._spare_ids = (f"call_repaired_{number}" for number in count(1))

    def exchange_at(self, position: int) -> list[BaseMessage]:
        """The reply there, and a result for each call or one message that tells of them all."""
        reply = self._history[position]
        fields = reply.__dict__  # an attribute costs several times as much
        is_plain = _is_plain(fields)
        if not (calls := fields["tool_calls"] or fields["invalid_tool_calls"]):
            if is_plain and fields["content"].strip():
                return [reply]
            return [] if is_blank(reply := self._portable(reply)) else [reply]
        end = position + 1 + len(calls)
        results = self._history[position + 1 : end]
        if not fields["invalid_tool_calls"] and (ids := self._ids_in_order(calls, results)):
            self.read_up_to = end
            self._ids |= ids
        else:
            reply, is_plain = with_distinct_call_ids(reply, self._ids, self._spare_ids), False
            calls = calls_of(reply)
            self._ids.update(call["id"] or "" for call in calls)
            results = [self._result(call, (position, n)) for n, call in enumerate(calls)]
        if not is_plain:
            reply = self._portable(reply)
        elif not self._tools_bound:
            reply = calls_as_text(reply, fields["content"], calls)
        return [reply, *results] if self._tools_bound else [reply, results_as_text(results, calls)]

    def orphan_at(self, position: int) -> BaseMessage | None:
        """The result there as text, if no call has it."""
        result = self._history[position]
        is_orphan = position in self._pairs[1]
        return result_as_text(sendable(result), result.name) if is_orphan else None

    @cached_property
    def _pairs(self) -> tuple[dict[Slot, ToolMessage], set[int]]:
        return pair_results(self._history)

    def _ids_in_order(self, calls: Sequence[Call], results: Sequence[Any]) -> set[str] | None:
        """The calls' ids, if each is well formed, has its own, and has its text in `results`."""
        ids: set[str] = set()
        for result in results:
            call, fields = calls[len(ids)], result.__dict__
            if not (
                type(result) is ToolMessage
                and (id := fields["tool_call_id"])
                and id == call["id"]
                and not (id in self._ids or id in ids)
                and type(fields["content"]) is str
                and type(call["args"]) is dict
                and _is_valid(call["name"])
            ):
                return None
            ids.add(id)
        return ids if len(ids) == len(calls) else None

    def _result(self, call: Call, slot: Slot) -> ToolMessage:
        result = sendable(self._pairs[0].get(slot) or error_result(call, NO_RESULT))
        has_id = result.tool_call_id == call["id"]
        return result if has_id else result.model_copy(update={"tool_call_id": call["id"]})

    def _portable(self, reply: AIMessage) -> AIMessage:
        native = self._provider == reply.response_metadata.get("model_provider", "")
        reply = reply if native else without_media(reply)
        return portable_reply(reply, keep_calls=self._tools_bound, native=native)


@lru_cache(maxsize=1024)
def _is_valid(tool: str | None) -> bool:
    return tool is not None and valid_name(tool) == tool


def _is_plain(reply: dict[str, Any]) -> bool:
    """Whether the fields of a reply hold nothing of a provider's own, and no `<think>` tag."""
    return (
        type(text := reply["content"]) is str
        and "<" not in text
        and PROVIDER_KWARGS.isdisjoint(reply["additional_kwargs"])
        and reply["response_metadata"].get("output_version") != "v1"
    )
