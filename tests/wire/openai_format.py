"""OpenAI's chat completions: what it refuses, and how it answers."""

import json
import uuid

from tests.wire import rules
from tests.wire.rules import require
from tests.wire.script import pieces

SYSTEM_ROLES = ("system", "developer")
PART_TYPES = ("text", "refusal", "image_url", "input_audio", "file")
ERRORS = {  # status: (type, code)
    401: ("invalid_request_error", "invalid_api_key"),
    429: ("requests", "rate_limit_exceeded"),
}


class OpenAIFormat:
    path = "/v1/chat/completions"

    def system(self, body):
        system = [message for message in body["messages"] if message["role"] in SYSTEM_ROLES]
        return "".join(rules.text_of(message["content"]) for message in system)

    def tool_names(self, body):
        return [tool["function"]["name"] for tool in body.get("tools", ())]

    def check(self, body):
        messages, tools = body["messages"], self.tool_names(body)
        require(body.get("tools") != [], "tools must not be an empty list")
        require(tools or "parallel_tool_calls" not in body, "parallel_tool_calls needs tools")
        forces_tool = body.get("tool_choice", "auto") not in ("auto", "none")
        rules.check_settings(body, tools, forces_tool=forces_tool)
        rules.check_tool_results(map(_tool_ids, messages), has_tools=bool(tools))
        rules.check_ending(messages)
        for position, message in enumerate(messages):
            _check_message(position, message)

    def error(self, failure):
        status = 503 if failure.status == 529 else failure.status
        default = "server_error" if status >= 500 else "invalid_request_error"
        kind, code = ERRORS.get(status, (default, None))
        if failure.code == "insufficient_quota":
            kind = failure.code
        error = {"message": failure.message, "type": kind, "param": None}
        return status, {"error": {**error, "code": failure.code or code}}

    def response(self, body, reply):
        message = {"role": "assistant", "content": None, "refusal": None}
        if reply.text or not reply.calls:
            message[_text_field(reply)] = reply.text
        if reply.calls:
            message["tool_calls"] = [_tool_call(call, call.arguments) for call in reply.calls]
        choice = {"index": 0, "message": message, "finish_reason": _finish_reason(reply)}
        return {**_envelope(body, "chat.completion"), "choices": [choice], **_usage(reply)}

    def stream(self, body, reply):
        """The events that carry the content, and those that end the stream."""
        envelope = _envelope(body, "chat.completion.chunk")

        def chunk(delta, finish_reason=None):
            choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
            return self.event({**envelope, "choices": [choice]})

        ending = [chunk({}, _finish_reason(reply))]
        if reply.usage and body.get("stream_options", {}).get("include_usage"):
            ending.append(self.event({**envelope, "choices": [], **_usage(reply)}))
        return [chunk(delta) for delta in _deltas(reply)], [*ending, "data: [DONE]\n\n"]

    def event(self, data):
        return f"data: {json.dumps(data)}\n\n"


def _check_message(position, message):
    role, content = message["role"], message.get("content")
    require(position == 0 or role not in SYSTEM_ROLES, "only one system message, and it is first")
    require(role != "user" or not rules.is_blank(content), "a user message is empty")
    require(content is not None or message.get("tool_calls"), "content must not be null")
    if "name" in message:
        rules.require_name(message["name"], "message name")
    for part in rules.blocks_of(content):
        require(part["type"] in PART_TYPES, f"unknown content type {part['type']!r}")
        require(role != "tool" or part["type"] == "text", "a tool message takes only text")
    for call in message.get("tool_calls", ()):
        rules.require_name(call["function"]["name"], "tool call name")
        require(isinstance(call["function"]["arguments"], str), "arguments must be a string")


def _tool_ids(message):
    answered = [message["tool_call_id"]] if message["role"] == "tool" else []
    return answered, [call["id"] for call in message.get("tool_calls", ())]


def _deltas(reply):
    yield {"role": "assistant", "content": ""}
    for piece in pieces(reply.text):
        yield {_text_field(reply): piece}
    for index, call in enumerate(reply.calls):
        yield {"tool_calls": [{"index": index, **_tool_call(call, "")}]}
        for piece in pieces(call.arguments):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}


def _text_field(reply):
    return "refusal" if reply.refused else "content"


def _tool_call(call, arguments):
    call_id = f"call_{uuid.uuid4().hex}" if call.id is None else call.id
    function = {"name": call.name, "arguments": arguments}
    return {"id": call_id, "type": "function", "function": function}


def _finish_reason(reply):
    if reply.cut_off:
        return "length"
    return "tool_calls" if reply.calls else "stop"


def _envelope(body, kind):
    reply_id = f"chatcmpl-{uuid.uuid4().hex}"
    return {"id": reply_id, "object": kind, "created": 0, "model": body["model"]}


def _usage(reply):
    if reply.usage is None:
        return {}
    names = ("prompt_tokens", "completion_tokens", "total_tokens")
    return {"usage": dict(zip(names, (*reply.usage, sum(reply.usage)), strict=True))}
