"""The provider rules that the formats share. They read wire JSON and use none of the library."""

import re

NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class BrokenRuleError(Exception):
    """The request gets a 400 with this message."""


def require(condition, message):
    if not condition:
        raise BrokenRuleError(message)


def require_name(name, what):
    require(NAME.fullmatch(name or ""), f"{what} {name!r} does not match {NAME.pattern}")


def check_settings(body, tool_names, *, forces_tool):
    require("temperature" not in body, "temperature is not supported by this model")
    require(not forces_tool, "a forced tool_choice is not supported by this model")
    require(tool_names or "tool_choice" not in body, "tool_choice needs tools")
    require(len(set(tool_names)) == len(tool_names), "tool names must be unique")
    for name in tool_names:
        require_name(name, "tool name")


def check_ending(messages):
    require(messages, "messages must not be empty")
    require(messages[-1]["role"] != "assistant", "the request must not end on an assistant message")


def check_tool_results(turns, *, has_tools):
    """`turns` holds, for each message in order, the ids that it answers and the ids it calls."""
    seen, waiting = set(), set()
    for answered, called in turns:
        require(has_tools or not (answered or called), "tool calls and results need tools")
        require(answered or not waiting, f"tool calls have no result straight after: {waiting}")
        for call_id in answered:
            require(call_id in waiting, f"tool result {call_id!r} answers no open call")
            waiting.remove(call_id)
        for call_id in called:
            require(call_id, "a tool call has no id")
            require(call_id not in seen, f"tool call id {call_id!r} is used twice")
            seen.add(call_id)
            waiting.add(call_id)
    require(not waiting, f"tool calls have no result straight after: {waiting}")


def blocks_of(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def text_of(content):
    """The text in `content`, that of tool results included."""
    return "".join(
        block.get("text") or text_of(block.get("content")) for block in blocks_of(content)
    )


def is_blank(content):
    return all(
        block["type"] == "text" and not block["text"].strip() for block in blocks_of(content)
    )
