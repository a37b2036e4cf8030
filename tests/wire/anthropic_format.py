"""Anthropic's messages: what it refuses, and how it answers."""

import hashlib
import json
import re
import uuid

from tests.wire import rules
from tests.wire.rules import blocks_of, require
from tests.wire.script import pieces

BLOCK_TYPES = ("text", "image", "document", "thinking", "tool_use", "tool_result")
ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


class AnthropicFormat:
    path = "/v1/messages"

    def __init__(self):
        self._thought_before = set()  # (tool call id, context) of the replies that had thinking

    def system(self, body):
        return rules.text_of(body.get("system"))

    def tool_names(self, body):
        return [tool["name"] for tool in body.get("tools", ())]

    def check(self, body):
        messages, tools = body["messages"], self.tool_names(body)
        forces_tool = body.get("tool_choice", {}).get("type") in ("any", "tool")
        rules.check_settings(body, tools, forces_tool=forces_tool)
        rules.check_tool_results(_tool_ids(messages), has_tools=bool(tools))
        rules.check_ending(messages)
        for position, message in enumerate(messages):
            _check_message(message)
            if message["role"] == "assistant":
                self._check_thinking(body, position)

    def _check_thinking(self, body, position):
        content = body["messages"][position]["content"]
        context = _context(body, position)
        thoughts = _of_type("thinking", content)
        for block in thoughts:
            require(
                block.get("signature") == _digest([context, block.get("thinking")]),
                "invalid signature in a thinking block: the block, the system prompt, the tools "
                "or an earlier message has changed",
            )
        if not thoughts and position == len(body["messages"]) - 2:
            for call in _of_type("tool_use", content):
                require(
                    (call["id"], context) not in self._thought_before,
                    "the thinking block before an open tool call must be sent back",
                )

    def error(self, failure):
        # Anthropic reports an empty account as a billing error, not as a rate limit.
        status = 402 if failure.code == "insufficient_quota" else failure.status
        kind = ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
        return status, {"type": "error", "error": {"type": kind, "message": failure.message}}

    def response(self, body, reply):
        context = _context(body, len(body["messages"]))
        calls = [_tool_use(call) for call in reply.calls]
        content = []
        if reply.thinking is not None:
            signature = _digest([context, reply.thinking])
            content.append({"type": "thinking", "thinking": reply.thinking, "signature": signature})
            self._thought_before.update((call["id"], context) for call in calls)
        if reply.text:
            content.append({"type": "text", "text": reply.text})
        input_tokens, output_tokens = reply.usage or (0, 0)
        return {
            "id": f"msg_{uuid.uuid4().hex}",
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "content": content + calls,
            "stop_reason": _stop_reason(reply),
            "stop_sequence": None,
            "usage": {"input_tokens": input_tokens, "output_tokens": output_tokens},
        }

    def stream(self, body, reply):
        """The events that carry the content, and those that end the stream."""
        message = self.response(body, reply)
        usage = message["usage"]
        opening = {"content": [], "stop_reason": None, "usage": {**usage, "output_tokens": 0}}
        events = [{"type": "message_start", "message": message | opening}]
        arguments = (call.arguments for call in reply.calls)
        for index, block in enumerate(message["content"]):
            empty, deltas = _in_pieces(block, arguments)
            events.append({"type": "content_block_start", "index": index, "content_block": empty})
            events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
            events.append({"type": "content_block_stop", "index": index})
        stop = {"stop_reason": message["stop_reason"], "stop_sequence": None}
        ending = [
            {"type": "message_delta", "delta": stop, "usage": usage},
            {"type": "message_stop"},
        ]
        return list(map(self.event, events)), list(map(self.event, ending))

    def event(self, data):
        return f"event: {data['type']}\ndata: {json.dumps(data)}\n\n"


def _check_message(message):
    role, blocks = message["role"], blocks_of(message["content"])
    require(role in ("user", "assistant"), "only one system message, and it is first")
    require(not rules.is_blank(blocks), f"a {role} message is empty")
    for block in blocks:
        require(block["type"] in BLOCK_TYPES, f"unknown content type {block['type']!r}")
        require(not rules.is_blank([block]), "a text block is empty")
    for call in _of_type("tool_use", blocks):
        require(re.fullmatch(r"[A-Za-z0-9_-]+", call["id"]), f"bad tool call id {call['id']!r}")
        require(isinstance(call["input"], dict), "a tool call's input must be an object")
        rules.require_name(call["name"], "tool call name")


def _tool_ids(messages):
    """Each block of a user message is a turn of its own, as results must come before any text."""
    for message in messages:
        if message["role"] == "assistant":
            yield [], [call["id"] for call in _of_type("tool_use", message["content"])]
            continue
        for block in blocks_of(message["content"]):
            yield [block["tool_use_id"]] if block["type"] == "tool_result" else [], []


def _of_type(kind, content):
    return [block for block in blocks_of(content) if block["type"] == kind]


def _context(body, position):
    """What a thinking block in the message at `position` is bound to."""
    earlier = [(m["role"], _uncached(m["content"])) for m in body["messages"][:position]]
    return _digest([_uncached(body.get("system")), _uncached(body.get("tools")), earlier])


def _uncached(content):
    return [{**block, "cache_control": None} for block in blocks_of(content)]


def _digest(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _tool_use(call):
    try:
        args = json.loads(call.arguments)
    except ValueError:
        args = {}
    call_id = f"toolu_{uuid.uuid4().hex}" if call.id is None else call.id
    args = args if isinstance(args, dict) else {}
    return {"type": "tool_use", "id": call_id, "name": call.name, "input": args}


def _in_pieces(block, arguments):
    """The block as a stream opens it, and the deltas that fill it."""
    if block["type"] == "tool_use":
        deltas = [{"type": "input_json_delta", "partial_json": p} for p in pieces(next(arguments))]
        return {**block, "input": {}}, deltas
    kind = block["type"]
    deltas = [{"type": f"{kind}_delta", kind: piece} for piece in pieces(block[kind])]
    if kind == "text":
        return {**block, "text": ""}, deltas
    signature = {"type": "signature_delta", "signature": block["signature"]}
    return {**block, "thinking": "", "signature": ""}, [*deltas, signature]


def _stop_reason(reply):
    if reply.refused:
        return "refusal"
    if reply.cut_off:
        return "max_tokens"
    return "tool_use" if reply.calls else "end_turn"
