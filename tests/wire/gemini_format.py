"""Gemini's generateContent: what it refuses, and how it answers."""

import base64
import json
import re
from itertools import pairwise

from tests.wire.rules import require
from tests.wire.script import pieces

FUNCTION_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.:-]{0,63}")
SIGNATURE = base64.b64encode(b"loopback signature").decode()
STATUSES = {400: "INVALID_ARGUMENT", 429: "RESOURCE_EXHAUSTED", 503: "UNAVAILABLE"}


class GeminiFormat:
    path = r"/v1beta/models/[\w.-]+:(generateContent|streamGenerateContent)"

    def client(self, url, key, **options):
        from langchain_google_genai import ChatGoogleGenerativeAI

        # Its `max_retries` counts the first attempt.
        settings = {"base_url": url, "api_key": key, "vertexai": False, "max_retries": 1}
        return ChatGoogleGenerativeAI(model="gemini-3-flash-preview", **settings, **options)

    def system(self, body):
        return "".join(part["text"] for part in body.get("systemInstruction", {}).get("parts", ()))

    def tool_names(self, body):
        return [f["name"] for tool in body.get("tools", ()) for f in tool["functionDeclarations"]]

    def check(self, body):
        contents = body["contents"]
        for name in self.tool_names(body):
            require(FUNCTION_NAME.fullmatch(name), f"invalid function name {name!r}")
        require(contents[-1]["role"] == "user", "the last turn must be the user's")
        require(all(turn.get("parts") for turn in contents), "a turn has no parts")
        for before, turn in pairwise([{"role": None, "parts": []}, *contents]):
            calls, results = _names(before, "functionCall"), _names(turn, "functionResponse")
            require(sorted(calls) == sorted(results), "each call needs a response straight after")
            if _names(turn, "functionCall"):
                require(before["role"] == "user", "a call must follow a user turn or a response")
        if _names(contents[-1], "functionResponse"):
            first = next(part for part in contents[-2]["parts"] if "functionCall" in part)
            require(first.get("thoughtSignature") == SIGNATURE, "a call lost its signature")

    def error(self, failure):
        status = 503 if failure.status == 529 else failure.status
        error = {"code": status, "message": failure.message, "status": STATUSES.get(status)}
        if failure.retry_after is not None:
            kind = "type.googleapis.com/google.rpc.RetryInfo"
            error["details"] = [{"@type": kind, "retryDelay": f"{failure.retry_after}s"}]
        return status, {"error": error}

    def response(self, body, reply):
        return _response(_parts(reply, [reply.text] if reply.text else []), reply)

    def stream(self, body, reply):
        *parts, last = _parts(reply, pieces(reply.text)) or [{"text": ""}]
        content = [self.event(_response([part])) for part in parts]
        return content, [self.event(_response([last], reply))]

    def event(self, data):
        return f"data: {json.dumps(data)}\r\n\r\n"


def _names(turn, kind):
    return [part[kind]["name"] for part in turn["parts"] if kind in part]


def _parts(reply, texts):
    thoughts = [] if reply.thinking is None else [{"text": reply.thinking, "thought": True}]
    calls = [{"functionCall": {"name": call.name, "args": call.args or {}}} for call in reply.calls]
    for first in calls[:1]:
        first["thoughtSignature"] = SIGNATURE
    return [*thoughts, *({"text": text} for text in texts), *calls]


def _response(parts, finished=None):
    candidate = {"content": {"role": "model", "parts": parts}, "index": 0}
    response = {"candidates": [candidate], "modelVersion": "gemini-3-flash-preview"}
    if finished:
        reason = "SAFETY" if finished.refused else "MAX_TOKENS" if finished.cut_off else "STOP"
        candidate["finishReason"] = reason
        tokens = finished.usage or (0, 0)
        names = ("promptTokenCount", "candidatesTokenCount", "totalTokenCount")
        response["usageMetadata"] = dict(zip(names, (*tokens, sum(tokens)), strict=True))
    return response
