"""What a recording keeps of a model call: the request as it is compared, and the reply.

Every field is chosen by name, so that a key or header cannot reach the file. The result is a
stored format: a change here must still match the requests in files that exist.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ChatMessage, ToolMessage
from langchain_core.utils.function_calling import convert_to_json_schema, convert_to_openai_tool

Json = dict[str, Any]

_ROLES = {"human": "user", "HumanMessageChunk": "user", "SystemMessageChunk": "system"}
_INCIDENTAL_BLOCK_KEYS = ("id", "index", "cache_control")
_REPLY_EXTRAS = ("refusal", "reasoning", "reasoning_content")
_REPLY_METADATA = (
    "model_name",
    "model",
    "model_provider",
    "output_version",
    "normalized_finish_reason",
    "finish_reason",
    "finish_state",
    "stop_reason",
    "stop_details",
    "stopReason",
    "done_reason",
    "status",
    "incomplete_details",
)


def describe_request(messages: Sequence[BaseMessage], options: Mapping[str, Any]) -> Json:
    """The request as plain JSON, without what differs between two runs of one program."""
    call_numbers: dict[str | None, int] = {}
    tools = [_describe_tool(tool) for tool in options.get("tools") or ()]
    response_format = options.get("response_format")
    if isinstance(response_format, type):
        response_format = convert_to_json_schema(response_format)
    request = _without_empty(
        messages=[_describe_message(message, call_numbers) for message in messages],
        tools=sorted(tools, key=lambda tool: str(tool["name"])),
        tool_choice=options.get("tool_choice"),
        response_format=response_format,
        stop=options.get("stop"),
    )
    return _plain(request)


def describe_reply(reply: AIMessage) -> Json:
    """The arguments that rebuild `reply` as a new `AIMessage`."""
    fields = _without_empty(
        name=reply.name,
        tool_calls=reply.tool_calls,
        invalid_tool_calls=reply.invalid_tool_calls,
        additional_kwargs=_pick(reply.additional_kwargs, _REPLY_EXTRAS),
        response_metadata=_pick(reply.response_metadata, _REPLY_METADATA),
        usage_metadata=reply.usage_metadata,
    )
    return _plain({"content": reply.content, **fields})


def fingerprint(value: Json) -> str:
    """A short text that is equal for equal values, whatever the order of their keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _describe_message(message: BaseMessage, call_numbers: dict[str | None, int]) -> Json:
    def number(call_id: str | None) -> int:
        return call_numbers.setdefault(call_id, len(call_numbers) + 1)

    lines = message.text.split("\n")  # a list of lines reads and diffs better than one long string
    said = _without_empty(name=message.name, text=lines if len(lines) > 1 else lines[0])
    if isinstance(message, AIMessage):
        # Its other blocks are left out: their shape depends on whether the reply was streamed.
        calls = [
            {"call": number(call["id"]), "name": call["name"], "args": call["args"]}
            for call in (*message.tool_calls, *message.invalid_tool_calls)
        ]
        return _without_empty(role="assistant", **said, tool_calls=calls)

    said |= _without_empty(attachments=_describe_attachments(message))
    if isinstance(message, ToolMessage):
        call = number(message.tool_call_id)
        return {"role": "tool", "call": call, "status": message.status, **said}
    if isinstance(message, ChatMessage):
        return {"role": message.role, **said}
    return {"role": _ROLES.get(message.type, message.type), **said}


def _describe_attachments(message: BaseMessage) -> list[Json]:
    """Images and files by fingerprint alone: they are large, and their URLs may be signed."""
    if isinstance(message.content, str):
        return []
    attachments = []
    for block in message.content:
        if isinstance(block, dict) and block.get("type") != "text":
            kept = {key: block[key] for key in block if key not in _INCIDENTAL_BLOCK_KEYS}
            attachments.append({"type": block.get("type"), "sha256": fingerprint(_plain(kept))})
    return attachments


def _describe_tool(tool: Any) -> Json:
    if isinstance(tool, dict) and not tool.keys() & {"function", "name", "title", "toolSpec"}:
        # A tool that the provider runs. Its settings may hold credentials, as an MCP server's do.
        return {"name": tool.get("type") or ", ".join(tool)}
    schema = convert_to_openai_tool(tool)
    return _pick(schema.get("function", schema), ("name", "description", "parameters"))


def _pick(source: Mapping[str, Any], keys: Sequence[str]) -> Json:
    return {key: source[key] for key in keys if source.get(key) is not None}


def _without_empty(**fields: Any) -> Json:
    return {key: value for key, value in fields.items() if value}


def _plain(value: Json) -> Json:
    copy: Json = json.loads(json.dumps(value, default=str))
    return copy
