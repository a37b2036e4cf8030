"""A reply's tool calls as the model wrote them, with those that cannot be used marked.

LangChain reads streamed arguments leniently, so `{"amount": 12` or `{amount}` arrives as a good
call with 12 or with nothing. The same reply, not streamed, has an invalid call.
"""

import json
from dataclasses import dataclass, field
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, ToolCallChunk
from langchain_core.messages.tool import invalid_tool_call
from pydantic import ValidationError

from agentpatterns._base.flow import Flow
from agentpatterns._base.scope import configured
from agentpatterns._core.messages.calls import UNKNOWN_TOOL, with_unusable_calls
from agentpatterns._core.messages.values import fault_in


@dataclass
class _StreamedCall:
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)

    def arguments(self) -> object:
        """What the pieces say together, or `None` if that is not JSON."""
        try:
            return json.loads("".join(self.pieces).strip() or "{}", strict=False)
        except (ValueError, RecursionError):
            return None


class _Fragments(BaseCallbackHandler):
    """The text of each streamed call's arguments, as the provider sent it."""

    run_inline = True
    ignore_chat_model = True  # or LangChain renders each request as text for `on_llm_start`

    def __init__(self) -> None:
        self.calls: list[_StreamedCall] = []
        self._open: dict[object, _StreamedCall] = {}

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **kwargs: Any) -> None:
        for part in getattr(getattr(chunk, "message", None), "tool_call_chunks", ()):
            if self._begins_a_call(part):
                self.calls.append(_StreamedCall())
                self._open[part.get("index")] = self.calls[-1]
            call = self._open[part.get("index")]
            call.id = part.get("id") or call.id
            call.name += part.get("name") or ""
            call.pieces.append(part.get("args") or "")

    def on_llm_error(self, error: BaseException, **kwargs: Any) -> None:
        self.calls, self._open = [], {}  # a fallback model may answer next

    def _begins_a_call(self, part: ToolCallChunk) -> bool:
        """Some providers give every call the same index, and some give none."""
        call = self._open.get(part.get("index"))
        if call is None or (part.get("index") is None and part.get("name")):
            return True
        return bool(part.get("id") and call.id) and part["id"] != call.id


def with_calls_as_written(model_call: Flow[AIMessage]) -> Flow[AIMessage]:
    """The reply of `model_call`, in which a call whose arguments cannot be used is marked."""
    fragments = _Fragments()
    try:
        with configured(callbacks=[fragments]):
            reply = yield from model_call
    except ValidationError as error:
        if not _is_about_arguments(error):
            raise
        return AIMessage("", invalid_tool_calls=[invalid_tool_call(name=UNKNOWN_TOOL, args="")])
    if fragments.calls:
        reply = _reassembled(reply, fragments.calls)
    faults = {n: fault for n, c in enumerate(reply.tool_calls) if (fault := fault_in(c["args"]))}
    return with_unusable_calls(reply, faults) if faults else reply


def _is_about_arguments(error: ValidationError) -> bool:
    """A client cannot build its message if a call's arguments are JSON but not an object."""
    places = (detail["loc"] for detail in error.errors())
    return error.title == "AIMessage" and all(at[::2] == ("tool_calls", "args") for at in places)


def _reassembled(reply: AIMessage, streamed: list[_StreamedCall]) -> AIMessage:
    """LangChain makes a nameless call of each piece that has no index, and drops its arguments."""
    written: dict[tuple[str, str], list[_StreamedCall]] = {}
    for source in streamed:
        written.setdefault((source.id, source.name), []).append(source)
    valid, invalid = [], list(reply.invalid_tool_calls)
    for call in reply.tool_calls:
        sources = written.get((call["id"] or "", call["name"]), [])
        meant = [source.arguments() for source in sources]
        if not all(isinstance(arguments, dict) for arguments in meant):
            text = "".join(sources[-1].pieces)
            invalid.append(invalid_tool_call(name=call["name"], id=call["id"], args=text))
        else:
            valid.append({**call, "args": meant[0]} if len(meant) == 1 else call)
    if all(source.name for source in streamed):
        valid = [call for call in valid if call["name"]]
        invalid = [call for call in invalid if call["name"]]
    return reply.model_copy(update={"tool_calls": valid, "invalid_tool_calls": invalid})
