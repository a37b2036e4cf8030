"""Text and data from outside, which a client may fail to send or a checkpointer to store."""

import math
from collections.abc import Iterable
from typing import Any

from langchain_core.messages import BaseMessage

from agentpatterns._core.messages.reading import text_in, texts_of
from agentpatterns._langgraph.messages import MessageT
from agentpatterns._langgraph.savers import can_store

MAX_DEPTH = 64  # serializers give up at 200 or so, and a checkpoint adds levels of its own


def fault_in(value: object) -> str | None:
    """Why JSON that a model wrote cannot be used, in words meant for the model."""
    level = [value]
    for _ in range(MAX_DEPTH):
        below: list[object] = []
        for item in level:
            if isinstance(item, dict):
                below += [*item, *item.values()]
            elif isinstance(item, list):
                below += item
            elif isinstance(item, str) and _is_broken(item):
                return "a string has half of a Unicode character."
            elif isinstance(item, float) and not math.isfinite(item):
                return "a number is not finite."
            elif isinstance(item, int) and item.bit_length() > 63 and not can_store(item):
                return "a number is too long to be stored. Write it as a string."
        if not (level := below):
            return None
    return f"the nesting is more than {MAX_DEPTH} levels deep."


def well_encoded(message: MessageT) -> MessageT:
    """`message` with U+FFFD for each half of a character, which UTF-8 cannot hold."""
    if not any(map(_is_broken, texts_of(message))):
        return message
    return message.model_copy(update={"content": _mended(message.content)})


def all_well_encoded(messages: Iterable[BaseMessage]) -> list[BaseMessage]:
    """`well_encoded` for a whole request, with few calls for a message that is one sound text."""
    return [
        m
        if type(text := m.content) is str and (text.isascii() or not _is_broken(text))
        else well_encoded(m)
        for m in messages
    ]


def _mended(content: Any) -> Any:
    if isinstance(content, str):
        return content.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(content, list):
        return [_mended(block) for block in content]
    return {**content, "text": _mended(content["text"])} if text_in(content) else content


def _is_broken(text: str) -> bool:
    try:
        if not text.isascii():
            text.encode()
    except UnicodeEncodeError:
        return True
    return False
