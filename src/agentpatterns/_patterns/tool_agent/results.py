"""Reading what a tool returned: one result of bounded size, and whatever else it changed."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from langchain_core.messages import ToolCall, ToolMessage
from langgraph.types import Command

from agentpatterns._core.errors import InvalidStepResultError
from agentpatterns._core.state.keys import Keys
from agentpatterns._core.state.messages import with_id
from agentpatterns._core.state.reducers import Write
from agentpatterns._core.steps.result import Result
from agentpatterns._core.steps.updates import read_writes, writes_of
from agentpatterns._models.calls import calls_of

DONE = "Done."


def read_output(
    output: Any, call: ToolCall, keys: Keys, state: Callable[[], Mapping[str, Any]]
) -> tuple[ToolMessage, Result]:
    """The call's result, and the tool's other changes to the state."""
    if isinstance(output, ToolMessage):
        return _answering(call, output), Result()
    parts = output if isinstance(output, list) else [output]
    writes = [write for part in parts for write in _writes(part, call)]
    changes = read_writes(writes, keys, state(), call["name"])
    results = [message for message in changes.messages if isinstance(message, ToolMessage)]
    result = next((r for r in results if r.tool_call_id == call["id"]), None)
    if result is None:
        only_results = results and len(results) == len(changes.messages)
        result = results[0] if only_results else ToolMessage(DONE, tool_call_id="")
    # A further result stays only beside its call, as in the transcript of an agent that it ran.
    own_calls = {c["id"] for m in changes.messages for c in calls_of(m)} - {call["id"]}
    others = [
        m for m in changes.messages if not isinstance(m, ToolMessage) or m.tool_call_id in own_calls
    ]
    return _answering(call, result), replace(changes, messages=others)


def _writes(part: Any, call: ToolCall) -> list[Write]:
    if isinstance(part, ToolMessage):
        return [("messages", [with_id(part)])]
    if isinstance(part, Command) and (part.goto or part.graph):
        raise InvalidStepResultError(
            f"Tool {call['name']!r} returned a Command with goto or graph, which would leave calls "
            "unanswered. Return Command(update=...), and to pass control on, use handoff_tool()."
        )
    return writes_of(part, call["name"])


def _answering(call: ToolCall, result: ToolMessage) -> ToolMessage:
    return with_id(result.model_copy(update={"tool_call_id": call["id"], "name": call["name"]}))
