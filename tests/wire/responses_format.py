"""OpenAI's Responses API: what it refuses, and how it answers."""

import json
import uuid

from tests.wire import rules
from tests.wire.openai_format import SYSTEM_ROLES, OpenAIFormat
from tests.wire.rules import require
from tests.wire.script import pieces

ITEM_TYPES = ("message", "function_call", "function_call_output", "reasoning", "compaction")
INPUT_PARTS = ("input_text", "input_image", "input_file")


class ResponsesFormat:
    path = "/v1/responses"
    error = OpenAIFormat.error

    def __init__(self):
        self._reasoned_before = {}  # an item's id, and that of the reasoning which led to it

    def client(self, url, key, **options):
        from langchain_openai import ChatOpenAI

        settings = {"base_url": f"{url}/v1", "api_key": key, "max_retries": 0}
        return ChatOpenAI(model="gpt-loopback", use_responses_api=True, **settings, **options)

    def system(self, body):
        system = [item for item in body["input"] if item.get("role") in SYSTEM_ROLES]
        return "".join(rules.text_of(item["content"]) for item in system)

    def tool_names(self, body):
        return [tool["name"] for tool in body.get("tools", ())]

    def check(self, body):
        items, tools = body["input"], self.tool_names(body)
        rules.check_settings(body, tools, forces_tool=body.get("tool_choice", "auto") != "auto")
        rules.check_tool_results(_tool_ids(items), has_tools=bool(tools))
        require(items[-1].get("role") != "assistant", "the request ends on an assistant message")
        sent = {item.get("id") for item in items}
        for item in items:
            _check_item(item)
            reasoning = self._reasoned_before.get(item.get("id"))
            require(not reasoning or reasoning in sent, "an item was sent without its reasoning")

    def response(self, body, reply):
        output = list(_output(reply))
        if reply.thinking is not None:
            reasoning = {"type": "reasoning", "id": _id("rs"), "summary": []}
            self._reasoned_before |= {item["id"]: reasoning["id"] for item in output}
            output.insert(0, reasoning)
        if reply.compaction:
            summary = {"id": _id("cmp"), "encrypted_content": reply.compaction}
            output.insert(0, {"type": "compaction", **summary})
        return {
            "id": _id("resp"),
            "object": "response",
            "created_at": 0,
            "model": body["model"],
            "status": "incomplete" if reply.cut_off else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if reply.cut_off else None,
            "output": output,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": reply.usage and _usage(*reply.usage),
        }

    def stream(self, body, reply):
        response = self.response(body, reply)
        opened = {**response, "status": "in_progress", "output": [], "usage": None}
        events = [{"type": "response.created", "response": opened}]
        for index, item in enumerate(response["output"]):
            events += [{**event, "output_index": index} for event in _item_events(item)]
        ending = {"type": f"response.{response['status']}", "response": response}
        return list(map(self.event, events)), [self.event(ending)]

    def event(self, data):
        if "error" in data:
            data = {**data["error"], "type": "error", "code": "server_error"}
        return f"event: {data['type']}\ndata: {json.dumps({**data, 'sequence_number': 0})}\n\n"


def _check_item(item):
    kind = item.get("type", "message")
    require(kind in ITEM_TYPES, f"unknown item type {kind!r}")
    if kind == "function_call":
        rules.require_name(item["name"], "tool call name")
    content = item.get("content", item.get("output"))
    allowed = ("output_text", "refusal") if item.get("role") == "assistant" else INPUT_PARTS
    for part in content if isinstance(content, list) else ():
        require(part["type"] in allowed, f"unknown content type {part['type']!r}")


def _tool_ids(items):
    """Calls that follow each other are one reply's."""
    called = []
    for item in items:
        if item.get("type") == "function_call":
            called.append(item["call_id"])
            continue
        if called:
            yield [], called
            called = []
        yield [item["call_id"]] if item.get("type") == "function_call_output" else [], []
    yield [], called


def _output(reply):
    if reply.commentary:
        yield _message({"type": "output_text", "text": reply.commentary}, "commentary")
    if reply.refused:
        yield _message({"type": "refusal", "refusal": reply.text}, "final_answer")
    elif reply.text:
        phase = "commentary" if reply.calls else "final_answer"
        yield _message({"type": "output_text", "text": reply.text}, phase)
    for call in reply.calls:
        ids = {"id": _id("fc"), "call_id": call.id or _id("call")}
        yield {"type": "function_call", "name": call.name, "arguments": call.arguments, **ids}


def _message(part, phase):
    part = {**part, "annotations": []} if "text" in part else part
    fields = {"role": "assistant", "status": "completed", "phase": phase, "content": [part]}
    return {"type": "message", "id": _id("msg"), **fields}


def _item_events(item):
    empty = {"message": {"content": []}, "function_call": {"arguments": ""}}.get(item["type"], {})
    yield {"type": "response.output_item.added", "item": item | empty}
    for piece in pieces(item.get("arguments", "")):
        kind = "response.function_call_arguments.delta"
        yield {"type": kind, "item_id": item["id"], "delta": piece}
    for part in item.get("content", ()):
        place = {"item_id": item["id"], "content_index": 0}
        for piece in pieces(part.get("text") or part["refusal"]):
            yield {"type": f"response.{part['type']}.delta", "delta": piece, **place}
        yield {**part, "type": f"response.{part['type']}.done", **place}
    yield {"type": "response.output_item.done", "item": item}


def _usage(input_tokens, output_tokens):
    return {
        "input_tokens": input_tokens,
        "input_tokens_details": {"cached_tokens": 0},
        "output_tokens": output_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": input_tokens + output_tokens,
    }


def _id(prefix):
    return f"{prefix}_{uuid.uuid4().hex}"
