"""Agents as the model sees them: tools that take a task and give a report."""

from collections.abc import Collection
from itertools import takewhile
from typing import Any

from langchain_core.messages import AIMessage, ToolCall, ToolMessage

from agentpatterns._core.handoff import handoff_in
from agentpatterns._core.steps.result import Result
from agentpatterns._models.calls import error_result
from agentpatterns._models.replies import reply_text, unfinished
from agentpatterns._models.tool_use import refusals

FAILED = "The agent failed."
NO_REPLY = "The agent finished without a reply."
NO_TASK = 'This call was not run. It takes one argument, "task": text that says what to do.'
ALREADY_ASKED = (
    "This call was not run, because an agent takes one task at a time. "
    "If the task still needs doing, call the agent again."
)


def as_tool(name: str, description: str) -> dict[str, Any]:
    task = {"type": "string", "description": "What to do. The agent sees nothing else."}
    parameters = {"type": "object", "properties": {"task": task}, "required": ["task"]}
    return {
        "type": "function",
        "function": {
            "name": name,
            "description": description or f"Ask the agent {name}.",
            "parameters": parameters,
        },
    }


def read_calls(
    reply: AIMessage, agents: Collection[str]
) -> tuple[dict[str, ToolCall], list[ToolMessage]]:
    """The call for each agent that is to run, and an error result for every other call."""
    errors = refusals(reply, agents)
    refused = {error.tool_call_id for error in errors}
    tasks: dict[str, ToolCall] = {}
    for call in reply.tool_calls:
        if call["id"] in refused:
            continue
        task = call["args"].get("task")
        if not (isinstance(task, str) and task.strip()):
            errors.append(error_result(call, NO_TASK))
        elif call["name"] in tasks:
            errors.append(error_result(call, ALREADY_ASKED))
        else:
            tasks[call["name"]] = call
    return tasks, errors


def report_of(call: ToolCall, result: Result) -> ToolMessage:
    """An agent's reply, after a note of how it ended unless that was `ok`."""
    text = reply_text(result.reply) if result.reply else _closing_results(result)
    status, reason = result.status, result.outcome.get("reason")
    if status == "ok" and result.reply and (fault := unfinished(result.reply)):
        status, reason, text = "failed", fault, ""  # a foreign agent passes on half an answer
    if status != "ok":
        because = f" ({reason})" if reason else ""
        text = f"[The agent ended with the status {status}{because}.]\n{text}".strip()
    if status == "failed":
        return error_result(call, text)
    return ToolMessage(text or NO_REPLY, tool_call_id=call["id"], name=call["name"])


def _closing_results(result: Result) -> str:
    """`create_agent` gives a `response_format` or a `return_direct` answer as a tool result."""
    if result.status != "ok" or handoff_in(result.messages):
        return ""
    last_first = takewhile(lambda m: isinstance(m, ToolMessage), reversed(result.messages))
    return "\n\n".join(reversed([message.text for message in last_first]))
