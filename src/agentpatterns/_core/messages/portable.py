"""Single messages, in a form that any provider accepts whoever wrote them."""

import json
import re
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    ChatMessage,
    FunctionMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    convert_to_messages,
)
from langchain_core.messages.tool import tool_call

from agentpatterns._core.messages.calls import UNKNOWN_TOOL, Call, calls_of
from agentpatterns._core.messages.reading import Block, author_of, is_media, join_contents, text_of
from agentpatterns._core.messages.replies import without_thinking

_NOT_IN_NAME = re.compile(r"[^A-Za-z0-9_-]")
_MAX_NAME_LENGTH = 64
_MEDIA_BLOCKS = frozenset({"image", "image_url", "audio", "video", "file", "document"})
_REASONING_BLOCKS = frozenset({"thinking", "redacted_thinking", "reasoning", "reasoning_content"})
_CLASS_OF_AUTHOR: dict[str | None, type[BaseMessage]] = {
    "assistant": AIMessage,
    "system": SystemMessage,
}
# Where clients keep reasoning, and their own copies of calls.
_PROVIDER_KWARGS = frozenset(
    {
        "reasoning",
        "reasoning_content",
        "reasoning_details",
        "tool_calls",
        "tool_outputs",
        "function_call",
        "__openai_function_call_ids__",
    }
)


def standard(message: Any) -> BaseMessage:
    """A message of one of the usual classes, from anything that `add_messages` would take."""
    if not isinstance(message, BaseMessage):
        [message] = convert_to_messages([message])
    if isinstance(message, ChatMessage):
        message_class = _CLASS_OF_AUTHOR.get(author_of(message), HumanMessage)
        return message_class(content=message.content, name=message.name, id=message.id)
    if isinstance(message, FunctionMessage):
        return result_as_text(message, message.name)
    return message  # type: ignore[no-any-return]


def has_reasoning(reply: AIMessage) -> bool:
    blocks = [] if isinstance(reply.content, str) else reply.content
    return any(_type_of(block) in _REASONING_BLOCKS for block in blocks) or any(
        key.startswith("reasoning") or "thought_signature" in key for key in reply.additional_kwargs
    )


def valid_name(name: str) -> str:
    return _NOT_IN_NAME.sub("_", name[:_MAX_NAME_LENGTH])


def with_valid_name(message: BaseMessage) -> BaseMessage:
    if not message.name:
        return message
    name = valid_name(message.name)
    return message if name == message.name else message.model_copy(update={"name": name})


def portable_reply(reply: AIMessage, *, keep_calls: bool) -> AIMessage:
    """An assistant message with only its words, its media and its calls, or a note of each call.

    Whatever else a provider put there is tied to the reasoning or to the tools of the request that
    it answered.
    """
    content = _portable_content(reply.content, keep_calls=keep_calls)
    has_calls_to_rewrite = reply.invalid_tool_calls or (reply.tool_calls and not keep_calls)
    if (
        content == reply.content
        and not has_calls_to_rewrite
        and _PROVIDER_KWARGS.isdisjoint(reply.additional_kwargs)
    ):
        return reply

    calls = calls_of(reply)
    if not keep_calls:
        content = join_contents([content, *map(_call_as_text, calls)], "\n")
        calls = []
    kwargs = {k: v for k, v in reply.additional_kwargs.items() if k not in _PROVIDER_KWARGS}
    update = {
        "content": content,
        "tool_calls": [_well_formed(call) for call in calls],
        "invalid_tool_calls": [],
        "additional_kwargs": kwargs,
        "response_metadata": {},  # it tells clients how to read the content that was there
    }
    return reply.model_copy(update=update)


def with_well_formed_calls(reply: AIMessage) -> AIMessage:
    """`reply` as it was, reasoning included, but with no arguments in place of malformed ones."""
    if not reply.invalid_tool_calls:
        return reply
    calls = [_well_formed(call) for call in calls_of(reply)]
    return reply.model_copy(update={"tool_calls": calls, "invalid_tool_calls": []})


def result_as_text(result: ToolMessage | FunctionMessage, tool: str | None) -> HumanMessage:
    """A result for a model that cannot be sent one. Quoted, so as not to pose as the user."""
    kind = "Error from" if getattr(result, "status", None) == "error" else "Result of"
    blocks = [] if isinstance(result.content, str) else result.content
    media = [block for block in blocks if is_media(block)]
    data = [block for block in blocks if not _is_text(block) and not is_media(block)]
    facts = " ".join(_quoted(part) for part in (text_of(result), *data))
    text = f"[{kind} the tool {_quoted(tool or UNKNOWN_TOOL)}: {facts}]"
    return HumanMessage(join_contents([text, media], "\n"), id=result.id)


def _portable_content(content: str | list[Block], *, keep_calls: bool) -> str | list[Block]:
    if isinstance(content, str):
        return without_thinking(content)
    kept: list[dict[str, Any]] = []
    for part in content:
        block = {"type": "text", "text": part} if isinstance(part, str) else part
        kind = block.get("type")
        if kind == "text":
            if text := without_thinking(block.get("text") or ""):
                cache_control = {k: v for k, v in block.items() if k == "cache_control"}
                kept.append({"type": "text", "text": text, **cache_control})
        elif kind in _MEDIA_BLOCKS:
            kept.append(block)
        elif kind == "custom_tool_call" and keep_calls:
            # OpenAI cannot rebuild this kind from `tool_calls`. The item's id needs its reasoning.
            kept.append({k: v for k, v in block.items() if k != "id"})
    if all(block.keys() == {"type", "text"} for block in kept):
        return "".join(block["text"] for block in kept)
    return list(kept)


def _well_formed(call: Call) -> Call:
    """Not every provider takes back arguments that are not a JSON object."""
    if isinstance(call["args"], dict):
        return call
    return tool_call(name=call["name"] or UNKNOWN_TOOL, args={}, id=call["id"])


def _call_as_text(call: Call) -> str:
    return f"[Called the tool {_quoted(call['name'] or UNKNOWN_TOOL)} with {_quoted(call['args'])}]"


def _quoted(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str, skipkeys=True)


def _type_of(block: Block) -> str | None:
    return "text" if isinstance(block, str) else block.get("type")


def _is_text(block: Block) -> bool:
    return _type_of(block) == "text"
