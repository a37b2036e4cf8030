"""Single messages, in a form that any provider accepts whoever wrote them."""

import json
from collections.abc import Callable
from json.encoder import encode_basestring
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
from agentpatterns._core.messages.names import valid_name
from agentpatterns._core.messages.reading import (
    Block,
    Content,
    author_of,
    blocks_of,
    is_media,
    join_contents,
    media_of,
    phase_of,
    text_in,
    text_of,
    texts_of,
    type_of,
    with_content,
)
from agentpatterns._core.messages.replies import without_thinking
from agentpatterns._core.messages.results import sendable
from agentpatterns._langgraph.messages import varied

_REASONING_BLOCKS = frozenset({"thinking", "redacted_thinking", "reasoning", "reasoning_content"})
_NEVER_KEPT = ("tool_use", "tool_call", "function_call", *_REASONING_BLOCKS)
_CLASS_OF_AUTHOR: dict[str | None, type[BaseMessage]] = {
    "assistant": AIMessage,
    "system": SystemMessage,
}
_quoted = json.JSONEncoder(ensure_ascii=False, default=str, skipkeys=True).encode
# Where clients keep reasoning, and their own copies of calls.
PROVIDER_KWARGS = frozenset(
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
    """A message of a usual class that can be sent, from anything that `add_messages` takes."""
    if not isinstance(message, BaseMessage):
        [message] = convert_to_messages([message])
    if type(message) in (HumanMessage, AIMessage):  # most are, and `isinstance` is slow on these
        return message  # type: ignore[no-any-return]
    if isinstance(message, ToolMessage):
        return sendable(message)
    if isinstance(message, ChatMessage):
        message_class = _CLASS_OF_AUTHOR.get(author_of(message), HumanMessage)
        return message_class(content=message.content, name=message.name, id=message.id)
    if isinstance(message, FunctionMessage):
        return result_as_text(message, message.name)
    return message  # type: ignore[no-any-return]


def with_valid_name(message: BaseMessage, name: Callable[[str], str] = valid_name) -> BaseMessage:
    if not message.name or name(message.name) == message.name:
        return message
    return message.model_copy(update={"name": name(message.name)})


def has_reasoning(reply: AIMessage) -> bool:
    return any(type_of(block) in _REASONING_BLOCKS for block in blocks_of(reply)) or any(
        key.startswith("reasoning") or "thought_signature" in key for key in reply.additional_kwargs
    )


def portable_reply(
    reply: AIMessage, *, keep_calls: bool, keep_media: bool = True, native: bool = False
) -> AIMessage:
    """An assistant message with only its words and, if they are kept, its media and its calls.

    Whatever else a provider put there is tied to the reasoning or to the tools of the request that
    it answered. `native` keeps what that provider asks to be sent in later turns too.
    """
    fields = reply.__dict__  # an attribute costs several times as much
    if isinstance(content := fields["content"], str):
        content = without_thinking(content)
    elif (content := _only_words(content, native)) is None:
        shown = reply if keep_media else _without_media(reply)
        content = _portable_content(shown, keep_calls=keep_calls, native=native)
    valid, invalid = fields["tool_calls"], fields["invalid_tool_calls"]
    calls = [*map(_well_formed, (*valid, *invalid))] if keep_calls and (valid or invalid) else []
    kwargs = fields["additional_kwargs"]
    if (
        content == fields["content"]
        and calls == valid
        and not invalid
        and PROVIDER_KWARGS.isdisjoint(kwargs)
        and fields["response_metadata"].get("output_version") != "v1"
    ):
        return reply
    changes = {
        "content": content,
        "tool_calls": calls,
        "invalid_tool_calls": [],
        "additional_kwargs": {k: kwargs[k] for k in kwargs if k not in PROVIDER_KWARGS}
        if kwargs
        else {},
        "response_metadata": {},  # it tells clients how to read the content that was there
    }
    return varied(reply, changes)


def _only_words(blocks: list[Any], native: bool) -> str | None:
    """`_portable_content` for the usual reply, which has one text at most, and nothing to keep."""
    words = None
    for block in blocks:
        if type(block) is not dict:
            return None
        if (kind := block.get("type")) in _NEVER_KEPT:
            continue
        if kind != "text" or words is not None or type(words := block.get("text")) is not str:
            return None
        if "cache_control" in block or (native and phase_of(block)):
            return None
    return without_thinking(words) if words else ""


def _without_media(reply: AIMessage) -> AIMessage:
    """`reply` with a note for each picture or file. Few providers take one from the assistant."""
    if not (media := media_of(reply)):
        return reply
    notes = [f"[A file was attached: {block.get('mime_type', type_of(block))}]" for block in media]
    return with_content(reply, join_contents([text_of(reply), *notes], "\n"))


def with_well_formed_calls(reply: AIMessage) -> AIMessage:
    """`reply` as it was, reasoning included, but with calls that a provider will take back."""
    calls = [_well_formed(call) for call in calls_of(reply)]
    if calls == reply.tool_calls:
        return reply
    return reply.model_copy(update={"tool_calls": calls, "invalid_tool_calls": []})


def call_note(call: Call) -> str:
    return f"[Called the tool {_quoted(call['name'])} with {_quoted(call['args'])}]"


def result_as_text(result: BaseMessage, tool: str | None) -> HumanMessage:
    return HumanMessage(result_note(result, _quoted(tool or UNKNOWN_TOOL)), id=result.id)


def result_note(result: BaseMessage, tool: str) -> Content:
    """A result for a model that cannot be sent one. Quoted, so as not to pose as the user."""
    fields = result.__dict__
    kind = "Error from" if fields.get("status") == "error" else "Result of"
    if isinstance(text := fields["content"], str):
        return f"[{kind} the tool {tool}: {encode_basestring(text)}]"
    result = sendable(result) if isinstance(result, ToolMessage) else result
    data = [block for block in blocks_of(result) if text_in(block) is None and not is_media(block)]
    facts = " ".join(_quoted(part) for part in (*(texts_of(result) or [""]), *data))
    return join_contents([f"[{kind} the tool {tool}: {facts}]", [*media_of(result)]], "\n")


def _portable_content(reply: AIMessage, *, keep_calls: bool, native: bool) -> Content:
    if isinstance(reply.content, str):
        return without_thinking(reply.content)
    kept: list[Block] = []
    for part in reply.content:
        block: dict[str, Any] = {"text": part} if isinstance(part, str) else part
        if block.get("type") == "non_standard":  # LangChain's wrapping of a provider's own block
            block = block.get("value", {})
        kind = block.get("type")
        if text := without_thinking(text_in(block) or ""):
            marks = {
                "cache_control": block.get("cache_control"),
                "phase": native and phase_of(block),
            }
            kept.append({"type": "text", "text": text, **{k: v for k, v in marks.items() if v}})
        elif is_media(block):
            kept.append(block)
        elif kind == "compaction" and native:  # or the provider summarises it all again
            kept.append({k: v for k, v in block.items() if k != "index"})
        elif kind == "custom_tool_call" and keep_calls:
            # OpenAI cannot rebuild this kind from `tool_calls`. The item's id needs its reasoning.
            kept.append({k: v for k, v in block.items() if k != "id"})
    is_plain = all(isinstance(b, dict) and b.keys() == {"type", "text"} for b in kept)
    return without_thinking(text_of(reply)) if is_plain else kept


def _well_formed(call: Call) -> Call:
    """Not every provider takes back a made-up name, or arguments that are not a JSON object."""
    name = valid_name(call["name"] or UNKNOWN_TOOL)
    if not isinstance(call["args"], dict):
        return tool_call(name=name, args={}, id=call["id"])
    return call if name == call["name"] else tool_call(name=name, args=call["args"], id=call["id"])
