"""Tool calls in a history: which result answers which, and an id of its own for each."""

import uuid
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any, TypeAlias

from langchain_core.messages import AIMessage, BaseMessage, InvalidToolCall, ToolCall, ToolMessage

from agentpatterns._base.stored import UNUSABLE_MARK

Call: TypeAlias = ToolCall | InvalidToolCall
Slot: TypeAlias = tuple[int, int]  # a message's position, and a call's position within it

UNKNOWN_TOOL = "unknown_tool"
MALFORMED = "This call was not run, because its arguments are not a valid JSON object. Try again."
UNUSABLE = "This call was not run, because in its arguments {fault}"

# Content blocks in which providers keep a copy of a call, and the key that holds the call's id.
_CALL_BLOCKS = {
    "tool_use": "id",
    "tool_call": "id",
    "tool_call_chunk": "id",
    "invalid_tool_call": "id",
    "function_call": "call_id",
    "custom_tool_call": "call_id",
}


def calls_of(message: BaseMessage) -> list[Call]:
    """Every call that needs a result: the valid ones, then the invalid."""
    if not isinstance(message, AIMessage):
        return []
    return [*message.tool_calls, *message.invalid_tool_calls]


def pair_results(messages: Sequence[BaseMessage]) -> tuple[dict[Slot, ToolMessage], set[int]]:
    """The result of each call that has one, and the positions of results that have no call.

    Some providers use the same ids in every reply, so a result answers the latest call with its
    id. A second result for one call is in neither collection.
    """
    results: dict[Slot, ToolMessage] = {}
    waiting: dict[str, deque[Slot]] = {}
    early: dict[int, ToolMessage] = {}
    for position, message in enumerate(messages):
        if isinstance(message, ToolMessage):
            slots = waiting.get(message.tool_call_id)
            if slots:
                results[slots.popleft()] = message
            elif slots is None:
                early[position] = message
        elif calls := calls_of(message):
            opened: dict[str, deque[Slot]] = defaultdict(deque)
            for number, call in enumerate(calls):
                opened[call["id"] or ""].append((position, number))
            waiting.update(opened)

    orphans = set()
    for position, result in early.items():
        if slots := waiting.get(result.tool_call_id):
            results[slots.popleft()] = result
        else:
            orphans.add(position)
    return results, orphans


def bad_arguments(problems: Sequence[str]) -> str:
    return "\n".join(["The arguments are not valid. Fix them and try again.", *problems])


def error_result(call: Call, note: str) -> ToolMessage:
    return ToolMessage(note, tool_call_id=call["id"] or "", name=call["name"], status="error")


def close_open_calls(messages: Sequence[BaseMessage], note: str) -> list[ToolMessage]:
    """An error result that says `note` for each call that has no result."""
    results, _ = pair_results(messages)
    return [
        error_result(call, note)
        for position, message in enumerate(messages)
        for number, call in enumerate(calls_of(message))
        if (position, number) not in results
    ]


def with_distinct_call_ids(
    reply: AIMessage, taken: Collection[str], spare_ids: Iterator[str] | None = None
) -> AIMessage:
    """`reply` with a new id for each call whose id is missing, repeated or `taken`.

    A call with no name gets one too, as no provider would take it back. New ids come from
    `spare_ids`, or are random.
    """
    calls = calls_of(reply)
    old_ids = [call["id"] for call in calls]
    new_ids = _distinct(old_ids, taken, spare_ids or _random_ids())
    if new_ids == old_ids and all(call["name"] for call in calls):
        return reply

    renamed = [
        {**call, "id": new_id, "name": call["name"] or UNKNOWN_TOOL}
        for call, new_id in zip(calls, new_ids, strict=True)
    ]
    renames = list(zip(old_ids, new_ids, strict=True))
    valid = len(reply.tool_calls)
    update: dict[str, Any] = {"tool_calls": renamed[:valid], "invalid_tool_calls": renamed[valid:]}
    if isinstance(reply.content, list):
        update["content"] = _rename_copies(reply.content, renames)
    if raw_calls := reply.additional_kwargs.get("tool_calls"):
        raw_calls = _rename_copies(raw_calls, renames, id_key="id")
        update["additional_kwargs"] = {**reply.additional_kwargs, "tool_calls": raw_calls}
    return reply.model_copy(update=update)


def with_unusable_calls(reply: AIMessage, faults: Mapping[int, str]) -> AIMessage:
    """`reply` without the arguments of the calls at these positions, and with a note of why.

    The calls stay where they are, because Gemini takes them back only in their order.
    """
    calls = [{**c, "args": {}} if n in faults else c for n, c in enumerate(reply.tool_calls)]
    note = {UNUSABLE_MARK: [[position, fault] for position, fault in faults.items()]}
    update = {"tool_calls": calls, "response_metadata": {**reply.response_metadata, **note}}
    if isinstance(reply.content, list):
        ids = {calls[position]["id"] for position in faults}
        update["content"] = [_without_arguments(block, ids) for block in reply.content]
    return reply.model_copy(update=update)


def unusable_calls(reply: AIMessage) -> list[ToolMessage]:
    """An error result for each call whose arguments cannot be used."""
    marked = reply.response_metadata.get(UNUSABLE_MARK, ())
    return [
        *(error_result(reply.tool_calls[n], UNUSABLE.format(fault=fault)) for n, fault in marked),
        *(error_result(call, MALFORMED) for call in reply.invalid_tool_calls),
    ]


def _without_arguments(block: Any, call_ids: Collection[object]) -> Any:
    key = _CALL_BLOCKS.get(block.get("type", "")) if isinstance(block, dict) else None
    if key is None or block.get(key) not in call_ids:
        return block
    blanks = {"input": {}, "args": {}, "partial_json": "{}", "arguments": "{}"}
    return {**block, **{field: blanks[field] for field in blanks if field in block}}


def _random_ids() -> Iterator[str]:
    return (f"call_{uuid.uuid4().hex[:24]}" for _ in count())


def _distinct(ids: list[str | None], taken: Collection[str], spare_ids: Iterator[str]) -> list[str]:
    chosen: dict[str, None] = {}
    for call_id in ids:
        candidate = call_id
        while not candidate or candidate in taken or candidate in chosen:
            candidate = next(spare_ids)
        chosen[candidate] = None
    return list(chosen)


def _rename_copies(
    items: Iterable[Any], renames: list[tuple[str | None, str]], id_key: str | None = None
) -> list[Any]:
    """The nth copy that has an old id gets the new id of the nth call that had it."""
    new_ids: dict[str, deque[str]] = defaultdict(deque)
    for old_id, new_id in renames:
        new_ids[old_id or ""].append(new_id)

    renamed = []
    for item in items:
        key = isinstance(item, dict) and (id_key or _CALL_BLOCKS.get(item.get("type", "")))
        queue = new_ids.get(item.get(key) or "") if key else None
        renamed.append({**item, key: queue.popleft()} if queue else item)
    return renamed
