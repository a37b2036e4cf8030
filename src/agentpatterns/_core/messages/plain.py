"""Telling at a glance that a history needs no repair, as most need none."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolCall, ToolMessage

from agentpatterns._core.messages.names import valid_name
from agentpatterns._core.messages.portable import PROVIDER_KWARGS
from agentpatterns._core.messages.replies import without_thinking

_USUAL = frozenset({HumanMessage, AIMessage, ToolMessage, SystemMessage})


def is_plain(messages: Sequence[Any]) -> bool:
    """Whether each is text that any provider takes, and each call has its result straight after.

    It runs on the whole history at every turn, so it is one loop that calls next to nothing.
    """
    calls: list[ToolCall] = []
    answered = 0
    for message in messages:
        kind = type(message)
        if kind not in _USUAL:
            return False
        fields = message.__dict__  # an attribute costs several times as much
        if type(text := fields["content"]) is not str:
            return False
        if kind is ToolMessage:
            if answered == len(calls) or calls[answered]["id"] != fields["tool_call_id"]:
                return False
            answered += 1
        elif answered < len(calls):
            return False
        elif kind is AIMessage:
            if (
                fields["invalid_tool_calls"]
                or not (fields["tool_calls"] or text.strip())
                or ("<" in text and without_thinking(text) != text)
                or not PROVIDER_KWARGS.isdisjoint(fields["additional_kwargs"])
                or fields["response_metadata"].get("output_version") == "v1"
            ):
                return False
            calls += fields["tool_calls"]
        elif kind is HumanMessage and not text.strip():
            return False
    return answered == len(calls) and _are_well_formed(calls)


def _are_well_formed(calls: Sequence[ToolCall]) -> bool:
    ids = {call["id"] for call in calls if call["id"] and type(call["args"]) is dict}
    names = {call["name"] for call in calls}
    return len(ids) == len(calls) and all(name and valid_name(name) == name for name in names)
