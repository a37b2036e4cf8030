"""What real providers reject in a request.

This shares no code with the library's repair of histories, so that it can catch faults there.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from agentpatterns._core.messages.replies import is_paused

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")

# Content blocks that clients send as tool calls, and the key that holds the call's id.
_CALL_BLOCKS = {"tool_use": "id", "tool_call": "id", "function_call": "call_id"}


def request_problems(
    messages: Sequence[BaseMessage], tools: Sequence[str], options: Mapping[str, Any]
) -> list[str]:
    """Each reason for which a provider would reject the request."""
    return [
        *_order_problems(messages),
        *_message_problems(messages),
        *(_pairing_problems(messages) if tools else _unbound_tool_problems(messages)),
        *_tool_name_problems(tools),
        *_option_problems(options),
    ]


def _order_problems(messages: Sequence[BaseMessage]) -> Iterator[str]:
    if all(isinstance(message, SystemMessage) for message in messages):
        yield "there is no user message"
    elif isinstance(messages[-1], AIMessage) and not is_paused(messages[-1]):
        yield "the last message is an assistant message"


def _message_problems(messages: Sequence[BaseMessage]) -> Iterator[str]:
    for index, message in enumerate(messages):
        if index and isinstance(message, SystemMessage):
            yield f"messages[{index}] is a system message, but only the first may be"
        if isinstance(message, HumanMessage) and _is_empty(message):
            yield f"messages[{index}] is an empty user message"
        # Clients do not send the name of a tool result.
        name = None if isinstance(message, ToolMessage) else message.name
        if name and not _NAME.fullmatch(name):
            yield f"messages[{index}] has the name {name!r}, which does not match {_NAME.pattern}"


def _pairing_problems(messages: Sequence[BaseMessage]) -> Iterator[str]:
    used: set[str | None] = set()
    waiting: dict[str | None, None] = {}
    for index, message in enumerate(messages):
        if isinstance(message, ToolMessage):
            if message.tool_call_id not in waiting:
                yield f"messages[{index}] answers {message.tool_call_id!r}, which is no open call"
            waiting.pop(message.tool_call_id, None)
            continue
        yield from _unanswered(waiting)
        calls = _calls(message)
        waiting = dict.fromkeys(call_id for call_id, _ in calls)
        for call_id, name in calls:
            if not call_id or not name:
                yield f"messages[{index}] has a tool call without an id or a name"
            elif call_id in used:
                yield f"messages[{index}] repeats the tool call id {call_id!r}"
            used.add(call_id)
    yield from _unanswered(waiting)


def _unanswered(waiting: Mapping[str | None, None]) -> Iterator[str]:
    return (f"the tool call {call_id!r} has no result straight after it" for call_id in waiting)


def _unbound_tool_problems(messages: Sequence[BaseMessage]) -> Iterator[str]:
    for index, message in enumerate(messages):
        if isinstance(message, ToolMessage) or _calls(message):
            yield f"messages[{index}] is a tool call or result, but no tools are bound"


def _tool_name_problems(tools: Sequence[str]) -> Iterator[str]:
    for name, count in Counter(tools).items():
        if count > 1:
            yield f"{count} tools are named {name!r}"
        if not _NAME.fullmatch(name):
            yield f"the tool name {name!r} does not match {_NAME.pattern}"


def _option_problems(options: Mapping[str, Any]) -> Iterator[str]:
    choice = options.get("tool_choice")
    kind = choice.get("type") if isinstance(choice, Mapping) else choice
    if kind and kind not in ("auto", "none"):
        yield f"tool_choice is forced to {choice!r}"
    if options.get("temperature") is not None:
        yield "temperature is set"


def _blocks(message: BaseMessage) -> list[dict[str, Any]]:
    if isinstance(message.content, str):
        return []
    return [block for block in message.content if isinstance(block, dict)]


def _is_empty(message: BaseMessage) -> bool:
    return not message.text.strip() and all(b.get("type") == "text" for b in _blocks(message))


def _calls(message: BaseMessage) -> list[tuple[str | None, str | None]]:
    """The id and name of each call that a client would send, from wherever the message keeps it."""
    if not isinstance(message, AIMessage):
        return []
    calls = [(c["id"], c["name"]) for c in (*message.tool_calls, *message.invalid_tool_calls)]
    if not calls:
        raw_calls = message.additional_kwargs.get("tool_calls") or ()
        calls = [(raw.get("id"), raw.get("function", {}).get("name")) for raw in raw_calls]
    listed = {call_id for call_id, _ in calls}
    for block in _blocks(message):
        id_key = _CALL_BLOCKS.get(block.get("type", ""))
        if id_key and block.get(id_key) not in listed:
            calls.append((block.get(id_key), block.get("name")))
    return calls


class ThinkingLedger:
    """Anthropic accepts a signed thinking block only unchanged, after the request that led to it.

    A block that this ledger never saw is accepted, as another process may have written it.
    """

    def __init__(self) -> None:
        self._issued: dict[str, set[tuple[str, int]]] = {}

    def record(
        self, reply: AIMessage, messages: Sequence[BaseMessage], tools: Sequence[str]
    ) -> None:
        for signature, thought in _signed_thoughts(reply):
            *_, context = _contexts(messages, tools)
            self._issued.setdefault(signature, set()).add((thought, context))

    def problems(self, messages: Sequence[BaseMessage], tools: Sequence[str]) -> Iterator[str]:
        if not self._issued:
            return
        contexts = list(_contexts(messages, tools))
        for index, message in enumerate(messages):
            for signature, thought in _signed_thoughts(message):
                issued = self._issued.get(signature)
                if issued and (thought, contexts[index]) not in issued:
                    yield (
                        f"messages[{index}] has a thinking block that was edited, or written for "
                        "other tools or earlier messages"
                    )


def _signed_thoughts(message: BaseMessage) -> Iterator[tuple[str, str]]:
    for block in _blocks(message):
        if block.get("type") == "thinking" and block.get("signature"):
            yield block["signature"], block.get("thinking", "")


def _contexts(messages: Sequence[BaseMessage], tools: Sequence[str]) -> Iterator[int]:
    """A hash of the tools and the first n messages, for n from zero."""
    context = hash(tuple(tools))
    yield context
    for message in messages:
        context = hash((context, message.type, message.text, *_calls(message)))
        yield context
