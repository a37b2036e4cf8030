"""A finished reply, cut into the chunks that a provider would have streamed."""

import json
import re
from collections.abc import Iterator
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, InvalidToolCall
from langchain_core.messages.tool import tool_call_chunk

from agentpatterns._models.replies import unfinished

_WORD = re.compile(r"\s*\S+\s*|\s+")


def reply_chunks(reply: AIMessage) -> Iterator[AIMessageChunk]:
    """Words, then tool calls, then one last chunk with the metadata and usage."""
    for content in _content_pieces(reply):
        yield AIMessageChunk(content=content)

    calls = [(call["name"], call["id"], json.dumps(call["args"])) for call in reply.tool_calls]
    invalid = [(c["name"], c["id"], _invalid_args(c, reply)) for c in reply.invalid_tool_calls]
    for index, (name, call_id, args) in enumerate([*calls, *invalid]):
        for piece in (
            tool_call_chunk(name=name, id=call_id, args="", index=index),
            tool_call_chunk(args=args, index=index),
        ):
            yield AIMessageChunk(content=reply.content[:0], tool_call_chunks=[piece])

    yield AIMessageChunk(
        content=reply.content[:0],
        additional_kwargs={k: v for k, v in reply.additional_kwargs.items() if k != "tool_calls"},
        response_metadata=reply.response_metadata,
        usage_metadata=reply.usage_metadata,
        chunk_position="last",
    )


def _content_pieces(reply: AIMessage) -> Iterator[str | list[str | dict[str, Any]]]:
    if isinstance(reply.content, str):
        yield from _WORD.findall(reply.content)
        return
    for index, part in enumerate(reply.content):
        block = {"type": "text", "text": part} if isinstance(part, str) else part
        words = _WORD.findall(block["text"]) if block.get("type") == "text" else []
        if len(words) < 2:
            yield [block]
            continue
        # Blocks with one index are joined again by whoever adds up the chunks.
        yield [{**block, "text": words[0], "index": index}]
        for word in words[1:]:
            yield [{"type": "text", "text": word, "index": index}]


def _invalid_args(call: InvalidToolCall, reply: AIMessage) -> str:
    """Arguments that keep the call invalid once the chunks are added up.

    LangChain repairs any streamed text that starts like a JSON object, so such text is quoted.
    A cut-off reply is left to be repaired, as tests must be able to meet that danger.
    """
    args = call["args"] or ""
    repairable = not args or args.lstrip().startswith("{")
    return json.dumps(args) if repairable and unfinished(reply) != "cut_off" else args
