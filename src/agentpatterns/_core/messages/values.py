"""Text and data from outside, which a client may fail to send or a checkpointer to store."""

import math
import re
from typing import Any

from agentpatterns._langgraph.savers import can_store

MAX_DEPTH = 64  # serializers give up at 200 or so, and a checkpoint adds levels of its own

_HALF_CHARACTER = re.compile("[\ud800-\udfff]")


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


def well_encoded(value: Any) -> Any:
    """Text or blocks with U+FFFD for each half of a character, which UTF-8 cannot hold."""
    if isinstance(value, str) and _is_broken(value):
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, list):
        return [well_encoded(item) for item in value]
    if isinstance(value, dict) and "text" in value:
        return {**value, "text": well_encoded(value["text"])}
    return value


def _is_broken(text: str) -> bool:
    return not text.isascii() and _HALF_CHARACTER.search(text) is not None
