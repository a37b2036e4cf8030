"""Undoing what streaming does to malformed arguments.

LangChain reads streamed arguments leniently, so `{"amount": 12` or `{amount}` arrives as a good
call with 12 or with nothing. The same reply, not streamed, has an invalid call.
"""

import json
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, ToolCall
from langchain_core.messages.tool import invalid_tool_call

from agentpatterns._base.flow import Flow
from agentpatterns._base.scope import configured


class _Fragments(BaseCallbackHandler):
    """The text of each streamed call's arguments, as the provider sent it."""

    run_inline = True
    ignore_chat_model = True  # or LangChain renders each request as text for `on_llm_start`

    def __init__(self) -> None:
        self._calls: dict[object, dict[str, list[str]]] = {}

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **kwargs: Any) -> None:
        for part in getattr(getattr(chunk, "message", None), "tool_call_chunks", ()):
            index = part.get("index")
            call = self._calls.setdefault(object() if index is None else index, {})
            if part.get("id") and call.get("id", [part["id"]]) != [part["id"]]:
                self._calls[object()] = dict(call)  # some providers give every call one index
                call.clear()
            for field in ("name", "args"):
                call.setdefault(field, []).append(part.get(field) or "")
            if part.get("id"):
                call["id"] = [part["id"]]

    def on_llm_error(self, error: BaseException, **kwargs: Any) -> None:
        self._calls.clear()  # a fallback model may answer next

    def malformed(self) -> dict[tuple[str, str], str]:
        """The arguments that are no JSON, by the id and the name of their call."""
        calls = [{key: "".join(texts) for key, texts in c.items()} for c in self._calls.values()]
        return {(c.get("id", ""), c["name"]): c["args"] for c in calls if not _is_json(c["args"])}


def unrepaired(model_call: Flow[AIMessage]) -> Flow[AIMessage]:
    """The reply of `model_call`, in which a call with malformed arguments is an invalid call."""
    fragments = _Fragments()
    with configured(callbacks=[fragments]):
        reply = yield from model_call
    malformed = fragments.malformed()
    repaired = [call for call in reply.tool_calls if _identity(call) in malformed]
    if not repaired:
        return reply
    invalid = [
        invalid_tool_call(name=call["name"], id=call["id"], args=malformed[_identity(call)])
        for call in repaired
    ]
    return reply.model_copy(
        update={
            "tool_calls": [call for call in reply.tool_calls if call not in repaired],
            "invalid_tool_calls": [*reply.invalid_tool_calls, *invalid],
        }
    )


def _identity(call: ToolCall) -> tuple[str, str]:
    return call["id"] or "", call["name"]


def _is_json(arguments: str) -> bool:
    try:
        json.loads(arguments.strip() or "{}", strict=False)
    except (ValueError, RecursionError):
        return False
    return True
