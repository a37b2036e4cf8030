"""Bedrock's Converse API: what it refuses, and how it answers.

botocore checks the shape of each request against AWS's own model of the API before it is sent.
"""

import json
import struct
import uuid
import zlib
from itertools import pairwise

from tests.wire import rules
from tests.wire.rules import require
from tests.wire.script import pieces

SIGNATURE = "loopback signature"
ERRORS = {400: "ValidationException", 429: "ThrottlingException"}


class BedrockFormat:
    path = r"/model/[^/]+/converse(-stream)?"
    stream_type = "application/vnd.amazon.eventstream"

    def client(self, url, key, **options):
        from botocore.config import Config
        from langchain_aws import ChatBedrockConverse

        return ChatBedrockConverse(
            model="us.amazon.nova-pro-v1:0",
            base_url=url,
            region_name="us-east-1",
            aws_access_key_id=key,
            aws_secret_access_key="loopback",
            config=Config(retries={"total_max_attempts": 1}, defaults_mode="legacy"),
            **options,
        )

    def system(self, body):
        return "".join(block["text"] for block in body.get("system", ()))

    def tool_names(self, body):
        return [tool["toolSpec"]["name"] for tool in body.get("toolConfig", {}).get("tools", ())]

    def check(self, body):
        messages, tools = body["messages"], self.tool_names(body)
        rules.check_settings(body, tools, forces_tool=False)
        rules.check_tool_results(map(_tool_ids, messages), has_tools=bool(tools))
        rules.check_ending(messages)
        roles = ["assistant", *(message["role"] for message in messages)]
        require(all(a != b for a, b in pairwise(roles)), "roles must alternate, the user's first")
        for block in (block for message in messages for block in message["content"]):
            require(block.get("text", "-").strip(), "a text block is blank")
            if thought := block.get("reasoningContent"):
                require(thought["reasoningText"].get("signature") == SIGNATURE, "bad signature")

    def error(self, failure):
        status = 503 if failure.status == 529 else failure.status
        kind = ERRORS.get(status, "ServiceUnavailableException")
        return status, {"__type": kind, "message": failure.message}

    def response(self, body, reply):
        content = []
        if reply.thinking is not None:
            thought = {"text": reply.thinking, "signature": SIGNATURE}
            content.append({"reasoningContent": {"reasoningText": thought}})
        if reply.text:
            content.append({"text": reply.text})
        content += [{"toolUse": {**_call(call), "input": call.args or {}}} for call in reply.calls]
        message = {"role": "assistant", "content": content}
        return {"output": {"message": message}, "stopReason": _stop_reason(reply), **_usage(reply)}

    def stream(self, body, reply):
        events = [_frame("messageStart", {"role": "assistant"})]
        for index, (start, deltas) in enumerate(_streamed_blocks(reply)):
            place = {"contentBlockIndex": index}
            events += [_frame("contentBlockStart", {"start": start, **place})] if start else []
            events += [_frame("contentBlockDelta", {"delta": delta, **place}) for delta in deltas]
            events.append(_frame("contentBlockStop", place))
        stop = _frame("messageStop", {"stopReason": _stop_reason(reply)})
        return events, [stop, _frame("metadata", _usage(reply))]

    def event(self, error):
        return _frame("serviceUnavailableException", {"message": error["message"]}, "exception")


def _tool_ids(message):
    def ids(kind):
        return [block[kind]["toolUseId"] for block in message["content"] if kind in block]

    return ids("toolResult"), ids("toolUse")


def _call(call):
    return {"toolUseId": call.id or f"tooluse_{uuid.uuid4().hex[:22]}", "name": call.name}


def _streamed_blocks(reply):
    if reply.thinking is not None:
        parts = ({"text": reply.thinking}, {"signature": SIGNATURE})
        yield None, [{"reasoningContent": part} for part in parts]
    if reply.text:
        yield None, [{"text": piece} for piece in pieces(reply.text)]
    for call in reply.calls:
        yield {"toolUse": _call(call)}, [{"toolUse": {"input": p}} for p in pieces(call.arguments)]


def _stop_reason(reply):
    if reply.refused:
        return "guardrail_intervened"
    return "max_tokens" if reply.cut_off else "tool_use" if reply.calls else "end_turn"


def _usage(reply):
    tokens = reply.usage or (0, 0)
    names = ("inputTokens", "outputTokens", "totalTokens")
    usage = dict(zip(names, (*tokens, sum(tokens)), strict=True))
    return {"usage": usage, "metrics": {"latencyMs": 1}}


def _frame(name, payload, kind="event"):
    """One message of AWS's binary event stream: lengths, headers, JSON, and two checksums."""
    fields = {":message-type": kind, f":{kind}-type": name, ":content-type": "application/json"}
    headers = b"".join(
        bytes([len(key)]) + key.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for key, value in fields.items()
    )
    data = json.dumps(payload).encode()
    prelude = struct.pack(">II", len(headers) + len(data) + 16, len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + data
    return message + struct.pack(">I", zlib.crc32(message))
