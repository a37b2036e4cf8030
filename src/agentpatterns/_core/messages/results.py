"""A tool's result, in a form and a size that providers accept and checkpointers store."""

import json
import logging
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from agentpatterns._core.messages.reading import (
    Block,
    Content,
    blocks_of,
    is_media,
    join_contents,
    media_of,
    text_in,
    text_of,
    type_of,
    with_content,
)
from agentpatterns._core.messages.values import well_encoded
from agentpatterns._langgraph.savers import can_store

NOT_STORED = "The tool ran, but some of what it returned cannot be stored, and was left out."

_MEDIA_FOLLOWS = "[Its pictures and files follow the results.]"
_TEXT_KEYS = frozenset(
    {"type", "text", "id", "index", "annotations", "citations", "extras"}
    | {"cache_control", "prompt_cache_breakpoint"}
)
# Blocks that one provider takes in a result, and a key that each must have.
_PROVIDER_BLOCKS = {
    "search_result": "content",
    "tool_reference": "tool_name",
    "custom_tool_call_output": "output",
    "cachePoint": "cachePoint",
}

logger = logging.getLogger("agentpatterns")


def safe_result(result: ToolMessage, limit: int | None) -> ToolMessage:
    """`result`, fit to send and to store, with at most `limit` characters of text."""
    result = well_encoded(_cut(sendable(result), limit))
    is_plain = isinstance(result.content, str) and result.artifact is None
    return result if is_plain or can_store(result) else not_stored(result)


def not_stored(result: ToolMessage) -> ToolMessage:
    """An error with only the text of `result`, for a call whose output the saver cannot store."""
    logger.error("Tool %r returned a value that the checkpointer cannot store.", result.name)
    text = f"{text_of(result)}\n[{NOT_STORED}]".lstrip()
    return ToolMessage(
        text, tool_call_id=result.tool_call_id, name=result.name, id=result.id, status="error"
    )


def sendable(result: ToolMessage) -> ToolMessage:
    """LangChain takes a list of strings, or of records that have a `type`, for content blocks."""
    parts = result.content
    if isinstance(parts, str) or (parts and all(map(_is_block, parts))):
        return result
    if not any(map(_is_block, parts)):
        return with_content(result, value_text(parts))
    return with_content(result, [part if _is_block(part) else _as_block(part) for part in parts])


def as_reply(results: Sequence[BaseMessage]) -> AIMessage:
    """The reply that results make which go straight to the user, pictures and files included."""
    text = join_contents([text_of(result) for result in results], "\n\n")
    media: list[Block] = [block for result in results for block in media_of(result)]
    return AIMessage(join_contents([text, media], ""))


def with_media_after_results(request: Sequence[BaseMessage]) -> Iterator[BaseMessage]:
    """For an API that takes pictures and files only from the user. One message has a round's."""
    for are_results, messages in groupby(request, lambda m: isinstance(m, ToolMessage)):
        moved: list[Block] = []
        for message in messages:
            if are_results and (media := media_of(message)):
                source = f"[From the tool {message.name!r}, not the user:]"
                moved += [_as_block(source), *media]
                message = with_content(message, f"{text_of(message)}\n{_MEDIA_FOLLOWS}".lstrip())
            yield message
        if moved:
            yield HumanMessage(moved)


def _is_block(part: Block) -> bool:
    if isinstance(part, str):
        return False
    if text_in(part) is not None:
        return part.keys() <= _TEXT_KEYS
    return is_media(part) or _PROVIDER_BLOCKS.get(type_of(part)) in part


def _as_block(part: Block) -> Block:
    return {"type": "text", "text": value_text(part)}


def value_text(value: Any) -> str:
    """Text as it is, and anything else as JSON if it can be."""
    if isinstance(value, str):
        return value
    try:
        return json.dumps(value, ensure_ascii=False, default=str)
    except (TypeError, ValueError):  # a key that JSON cannot have, or a cycle
        return str(value)
    except RecursionError:
        return "[The result is nested too deeply to be shown.]"


def _cut(result: ToolMessage, limit: int | None) -> ToolMessage:
    blocks = blocks_of(result)
    length = sum(len(_shown(block)) for block in blocks if not is_media(block))
    if limit is None or length <= limit:
        return result
    note = f"\n[Cut off: these are the first {limit:,} of {length:,} characters.]"
    kept: Content = (
        result.content[:limit] if isinstance(result.content, str) else [*_within(blocks, limit)]
    )
    return result.model_copy(update={"content": join_contents([kept, note], "")})


def _within(blocks: Sequence[Block], room: int) -> Iterator[Block]:
    for block in blocks:
        if is_media(block):
            yield block
        elif room > 0:
            text = _shown(block)
            yield block if len(text) <= room else _as_block(text[:room])
            room -= len(text)


def _shown(block: Block) -> str:
    text = text_in(block)
    return value_text(block) if text is None else text
