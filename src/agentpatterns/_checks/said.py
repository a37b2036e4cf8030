"""What a step says to the user, in whatever form: reading it, rewriting it and holding it back.

Most of it is in assistant messages. But an agent may also end its turn with a tool's result, as it
does for a `return_direct` tool and for `create_agent`'s `ToolStrategy`.
"""

import dataclasses
import json
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from itertools import pairwise, takewhile
from typing import Any, TypeAlias

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from pydantic import BaseModel

from agentpatterns._base.flow import Flow, run_sync
from agentpatterns._base.values import fields_of
from agentpatterns._checks.typography import unescaped
from agentpatterns._core.messages.portable import portable_reply
from agentpatterns._core.messages.reading import (
    author_of,
    blocks_of,
    text_of,
    texts_of,
    with_content,
    with_text,
)
from agentpatterns._core.messages.replies import spoken_text
from agentpatterns._core.messages.results import as_reply
from agentpatterns._core.steps.drafts import tool_records
from agentpatterns._core.steps.result import Result
from agentpatterns._core.steps.spec import PatternSpec
from agentpatterns._core.turns.finished_work import WITHHELD

Rewrite: TypeAlias = Callable[[str], Flow[str]]

ANSWERED = ("ok", "partial", "fallback")  # after any other status, a reply is only a notice

_PARSED = "structured_response"
_JSON_STRING = re.compile(r'("(?:[^"\\]|\\.)*+")', re.DOTALL)
_COLLECTIONS = (list, tuple, set, frozenset)
_REASONING = re.compile("reasoning|thinking")  # in the type of a block, or a provider's own key


def readings(message: BaseMessage) -> list[str]:
    """Its text. If a word may end or go on where two blocks meet, the text both ways."""
    blocks = texts_of(message)
    is_reply = author_of(message) == "assistant"
    found = [spoken_text(message) if is_reply else text_of(message)]
    if any(left[-1].isalnum() and right[0].isalnum() for left, right in pairwise(blocks)):
        found += ["".join(blocks), "\n".join(blocks)]
    elif not is_reply and len(blocks) > 1:
        found.append("".join(blocks))
    if is_reply:
        found[1:] = (spoken_text(AIMessage(text)) for text in found[1:])
    return list(dict.fromkeys(map(_without_needless_escapes, found)))


def texts_in(result: Result, history: Sequence[BaseMessage]) -> list[str]:
    """Every reading of all that a step says, for the checks."""
    closing = closing_results(result)
    said = [*_new_replies(result, history), *(() if result.reply else closing)]
    texts = [text for message in said for text in readings(message) if text]
    if closing and (parsed := dict(result.writes).get(_PARSED)) is not None:
        texts += _strings_in(parsed)  # the result may only acknowledge it
    return texts


def closing_results(result: Result) -> list[ToolMessage]:
    """The tool results that end the turn, or that the final reply only repeats."""
    if result.status not in ANSWERED or "handoff" in result.outcome:
        return []
    reply = result.reply
    newest_first = (message for message in reversed(result.messages) if message is not reply)
    last = takewhile(lambda message: isinstance(message, ToolMessage), newest_first)
    results = [message for message in last if isinstance(message, ToolMessage)][::-1]
    is_reply = not (reply and results) or text_of(reply) == text_of(as_reply(results))
    return results if is_reply else []


def closing_words(result: Result) -> str:
    """The text that ends the step's turn: its reply, or else the results that stand for one."""
    return "\n\n".join(map(text_of, [result.reply] if result.reply else closing_results(result)))


def output_keys(spec: PatternSpec, result: Result) -> frozenset[str]:
    """The keys with a step's results. That of any map in it counts unless a reply follows it."""
    has_reply = result.reply or closing_results(result)
    return spec.result_keys.union(result.late_keys) if has_reply else spec.answer_keys


def reply_keys(spec: PatternSpec, result: Result) -> set[str]:
    """The keys that hold a step's reply in another form."""
    return {_PARSED, *output_keys(spec, result)}


def rewritten(message: BaseMessage, rewrite: Rewrite) -> Flow[BaseMessage]:
    """The message with its text rewritten, or the same object if there was nothing to change."""
    for text in filter(None, readings(message)):
        if (new := (yield from _rewritten_text(text, rewrite))) != text:
            return with_text(message, new)
    return message


def redacted(
    result: Result, history: Sequence[BaseMessage], keys: Collection[str], rewrite: Rewrite
) -> Flow[Result]:
    """The result with all that it says rewritten, and what it writes to `keys`."""
    closing = closing_results(result)
    new: dict[int, BaseMessage] = {}
    for message in (*_new_replies(result, history), *closing):
        new[id(message)] = yield from rewritten(message, rewrite)
    messages = [new.get(id(message), message) for message in result.messages]
    writes = []
    for key, value in result.writes:
        writes.append((key, (yield from each_string(value, rewrite)) if key in keys else value))
    return replace(
        result,
        messages=(yield from _with_arguments(messages, closing, rewrite)),
        edits=[new.get(id(message), message) for message in result.edits],
        writes=writes,
    )


def records_of(result: Result) -> list[BaseMessage]:
    """The record of a step's tool calls, without anything that it says."""
    closing = closing_results(result)
    answer = "\n".join(map(text_of, closing))
    is_parsed = dict(result.writes).get(_PARSED) is not None

    def withhold(argument: str) -> Flow[str]:
        yield from ()
        return WITHHELD if is_parsed or argument in answer else argument

    messages = [with_content(m, WITHHELD) if m in closing else m for m in result.messages]
    return tool_records(run_sync(_with_arguments(messages, closing, withhold)))


def without_reasoning(result: Result) -> Result:
    """Checks do not read a model's reasoning, so it may not go out with a checked reply."""
    return replace(result, messages=[*map(_without_reasoning, result.messages)])


def _without_reasoning(message: BaseMessage) -> BaseMessage:
    if author_of(message) != "assistant":
        return message
    kwargs = {k: v for k, v in message.additional_kwargs.items() if not _REASONING.search(k)}
    blocks = [
        # OpenAI refuses a block's id without the reasoning that came with it.
        block if isinstance(block, str) else _without_item_id(block)
        for block in blocks_of(message)
        if isinstance(block, str) or not _REASONING.search(str(block.get("type")))
    ]
    if len(blocks) < len(blocks_of(message)):
        message = with_content(message, blocks or "")
    return message.model_copy(update={"additional_kwargs": kwargs})


def _without_item_id(block: dict[str, Any]) -> dict[str, Any]:
    is_item = str(block.get("id")).startswith(("msg_", "fc_"))
    return {key: value for key, value in block.items() if key != "id"} if is_item else block


def _new_replies(result: Result, history: Sequence[BaseMessage]) -> list[BaseMessage]:
    """The assistant messages that the step added or rewrote."""
    before = {message.id: message.content for message in history} if result.edits else {}
    changed = (m for m in (*result.edits, *result.messages) if before.get(m.id) != m.content)
    return [message for message in changed if author_of(message) == "assistant"]


def _split_json(text: str) -> list[str]:
    """If `text` is JSON with escapes in it, its parts, of which every second one is a string."""
    is_json = "\\" in text and text.lstrip().startswith(("{", "[", '"', "```"))
    return _JSON_STRING.split(text) if is_json else [text]


def _quoted(text: str) -> str:
    """As a JSON string. Half of a surrogate pair stays an escape, as it cannot be stored."""
    return json.dumps(text, ensure_ascii=False).encode(errors="backslashreplace").decode()


def _without_needless_escapes(text: str) -> str:
    """JSON stays JSON, so that a check can still parse it."""
    parts = _split_json(text)
    parts[1::2] = (_quoted(unescaped(s[1:-1])) if "\\u" in s else s for s in parts[1::2])
    return "".join(parts)


def _rewritten_text(text: str, rewrite: Rewrite) -> Flow[str]:
    """An escape such as `\\n` would hide the start of a word, so its string is rewritten first."""
    parts = _split_json(text)
    for position in range(1, len(parts), 2):
        if "\\" in parts[position]:
            value = unescaped(parts[position][1:-1])
            if (new := (yield from rewrite(value))) != value:
                parts[position] = _quoted(new)
    return (yield from rewrite("".join(parts)))


def _with_arguments(
    messages: Sequence[BaseMessage], results: Sequence[ToolMessage], rewrite: Rewrite
) -> Flow[list[BaseMessage]]:
    """`messages`, with the strings rewritten in the calls that gave `results`."""
    ids = {result.tool_call_id for result in results}
    changed = list(messages)
    for position, message in enumerate(messages):
        if isinstance(message, AIMessage) and any(c["id"] in ids for c in message.tool_calls):
            calls = []
            for call in message.tool_calls:
                values = yield from each_string([*call["args"].values()], rewrite)
                calls.append({**call, "args": dict(zip(call["args"], values, strict=True))})
            if calls != message.tool_calls:  # a provider's own copies of the calls go too
                portable = portable_reply(message, keep_calls=True)
                changed[position] = portable.model_copy(update={"tool_calls": calls})
    return changed


def _strings_in(value: Any) -> list[str]:
    if isinstance(value, str):
        return [value]
    parts = value if isinstance(value, _COLLECTIONS) else (fields_of(value) or {}).values()
    keys = value if isinstance(value, dict) else ()
    return [text for part in (*keys, *parts) for text in _strings_in(part)]


def each_string(value: Any, rewrite: Rewrite) -> Flow[Any]:
    """`value` with its strings rewritten at any depth, a dict's keys included."""
    if type(value) is str:
        return (yield from rewrite(value))
    is_sequence = type(value) in _COLLECTIONS
    old: dict[Any, Any] = dict(enumerate(value)) if is_sequence else fields_of(value) or {}
    new = {}
    for key, part in old.items():
        key = (yield from each_string(key, rewrite)) if isinstance(value, dict) else key
        new[key] = yield from each_string(part, rewrite)
    if new == old:
        return value
    if isinstance(value, BaseModel):
        return value.model_copy(update=new)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return replace(value, **new)
    return type(value)(new.values()) if is_sequence else new
