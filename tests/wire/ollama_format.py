"""Ollama's chat: what it refuses, and how it answers. It has no way to mark a refusal."""

import json
from itertools import pairwise

from tests.wire import rules
from tests.wire.rules import require
from tests.wire.script import pieces


class OllamaFormat:
    path = "/api/chat"
    stream_type = "application/x-ndjson"

    def client(self, url, key, **options):
        from langchain_ollama import ChatOllama

        client = {"headers": {"Authorization": f"Bearer {key}"}}
        settings = {"base_url": url, "client_kwargs": client, "reasoning": True}
        return ChatOllama(model="loopback", **settings, **options)

    def system(self, body):
        return "".join(m["content"] for m in body["messages"] if m["role"] == "system")

    def tool_names(self, body):
        return [tool["function"]["name"] for tool in body.get("tools", ())]

    def check(self, body):
        """Ollama leaves the order to the model's chat template. These are Mistral's rules."""
        rules.check_ending(body["messages"])
        for before, message in pairwise(body["messages"]):
            roles = before["role"], message["role"]
            require(roles not in [("user", "user"), ("tool", "user")], f"{roles} in a row")
            require(message["role"] != "system", "only one system message, and it is first")

    def error(self, failure):
        return 503 if failure.status == 529 else failure.status, {"error": failure.message}

    def stream(self, body, reply):
        """Its client asks for a stream even when it is to return a whole reply."""
        calls = [{"function": {"name": c.name, "arguments": c.args or {}}} for c in reply.calls]
        deltas = [{"thinking": reply.thinking}] if reply.thinking else []
        deltas += [{"content": piece} for piece in pieces(reply.text)]
        deltas += [{"tool_calls": [call]} for call in calls]

        def line(delta, **fields):
            message = {"role": "assistant", "content": "", **delta}
            return self.event({"model": body["model"], "message": message, **fields})

        tokens = dict(zip(("prompt_eval_count", "eval_count"), reply.usage or (), strict=False))
        ending = line({}, done=True, done_reason="length" if reply.cut_off else "stop", **tokens)
        return [line(delta, done=False) for delta in deltas], [ending]

    def event(self, data):
        return json.dumps(data) + "\n"
