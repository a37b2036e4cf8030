"""The agent's tools: what the model is told of them, running one call, and reading its output."""

import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, Literal, TypeAlias

from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.tools import BaseTool, ToolException
from langgraph.prebuilt import ToolNode, ToolRuntime
from langgraph.runtime import get_runtime
from langgraph.types import Command, RetryPolicy

from agentpatterns._base.errors import InvalidStepResultError, MisuseError, can_handle
from agentpatterns._base.flow import Flow, invoke
from agentpatterns._base.functions import UserFunction
from agentpatterns._base.scope import current_config
from agentpatterns._core.limits.visibility import muted
from agentpatterns._core.messages.calls import bad_arguments, calls_of, error_result
from agentpatterns._core.messages.names import DistinctNames
from agentpatterns._core.messages.results import not_stored
from agentpatterns._core.state.keys import Keys
from agentpatterns._core.state.message_changes import with_id
from agentpatterns._core.state.reducers import Write
from agentpatterns._core.steps.result import Result, read_writes, writes_of
from agentpatterns._core.turns.attempts import in_attempts
from agentpatterns._langgraph.savers import can_store
from agentpatterns._langgraph.tools import as_tool_call, sees_state, with_injected_arguments
from agentpatterns._patterns.tool_agent.arguments import (
    argument_problems,
    shielded,
    with_own_runtime,
)

OnToolError: TypeAlias = Callable[..., Any] | Literal["raise"] | None

FAILED = "The tool failed."

logger = logging.getLogger("agentpatterns")

DONE = "Done."


class Toolbox:
    """The model knows each tool by a name that providers accept, and may use its own too.

    Attributes:
        of_provider: The dicts that describe tools which the provider runs itself, by name.
    """

    def __init__(self, tools: Any, retry_policy: RetryPolicy | None, on_error: OnToolError) -> None:
        given = _as_list(tools)
        self.tools = tuple(_as_tool(tool) for tool in given if not isinstance(tool, dict))
        self._node = ToolNode(self.tools)
        self._retry_policy = retry_policy
        self._raises = on_error == "raise"
        self._on_error = UserFunction.optional(
            "on_tool_error", None if self._raises else on_error, "exception -> str"
        )
        self.by_name: dict[str, BaseTool] = {}
        self.known_as = DistinctNames(tool.name for tool in self.tools)
        for tool in self.tools:
            if tool.name in self.by_name:
                raise ValueError(f"tools: two go by the name {tool.name!r}. Rename one.")
            self.by_name.update({self.known_as[tool.name]: tool, tool.name: tool})
        self.of_provider: dict[str, dict[str, Any]] = {}
        for described in (tool for tool in given if isinstance(tool, dict)):
            name = _name_in(described)
            if name in self.by_name or name in self.of_provider:
                raise ValueError(f"tools: two go by the name {name!r}. Rename one.")
            self.of_provider[name] = described

    def is_final(self, result: ToolMessage) -> bool:
        """Whether a result is meant for the customer, not for the model."""
        return result.status == "success" and self.by_name[result.name or ""].return_direct

    def runtime_for(self, tool_call: ToolCall, state: Any) -> ToolRuntime[Any, Any]:
        runtime = get_runtime()
        return ToolRuntime(
            state=state,
            tool_call_id=tool_call["id"],
            config=current_config(),
            tools=list(self.tools),
            context=runtime.context,
            store=runtime.store,
            stream_writer=runtime.stream_writer,
            execution_info=runtime.execution_info,
            server_info=runtime.server_info,
        )

    def run(self, tool_call: ToolCall, view: Callable[[], Any]) -> Flow[Any]:
        """What the tool returned, or an error result. `view` gives each attempt its state."""
        tool = self.by_name[tool_call["name"]]

        def attempt() -> Flow[Any]:
            state = view() if sees_state(self._node, tool.name) else None
            return invoke(tool, self._injected(tool, tool_call, state))

        with muted(), as_tool_call(tool_call["id"]):
            try:
                return (yield from in_attempts(self._retry_policy, attempt))
            except Exception as error:
                if not can_handle(error):
                    raise
                return error_result(tool_call, (yield from self._explain(tool, tool_call, error)))

    def _injected(self, tool: BaseTool, tool_call: ToolCall, state: Any) -> ToolCall:
        named: ToolCall = {**tool_call, "name": tool.name, "type": "tool_call"}
        try:
            injected = with_injected_arguments(self._node, named, self.runtime_for(named, state))
        except (KeyError, AttributeError) as error:
            raise MisuseError(
                f"Tool {tool.name!r} takes the state key {error}, which has no value. Declare it "
                "in state_schema=, and pass it in the input."
            ) from error
        except ValueError as error:
            raise MisuseError(f"Tool {tool.name!r} takes the store: pass store=.") from error
        return with_own_runtime(tool, named, injected)

    def _explain(self, tool: BaseTool, tool_call: ToolCall, error: Exception) -> Flow[str]:
        if isinstance(error, ToolException):
            return str(error) or FAILED
        if problems := argument_problems(tool, tool_call, error):
            return bad_arguments(problems)
        if self._raises:
            raise error
        logger.error("Tool %r failed.", tool.name, exc_info=error)
        return FAILED if self._on_error is None else str((yield from self._on_error(error)))


def _as_list(tools: Any) -> list[Any]:
    if isinstance(tools, BaseTool | str | Mapping) or not isinstance(tools, Iterable):
        raise TypeError(f"tools must be a list of tools, not a {type(tools).__name__}.")
    return list(tools)


def _name_in(tool: dict[str, Any]) -> str:
    """Anthropic's have a name, OpenAI's a type or an MCP server's label, and Google's one key."""
    if not tool or tool.get("type") == "function" or {"parameters", "input_schema"} & tool.keys():
        raise TypeError(
            f"tools: {tool!r:.80} has no code to run. A dict must be one of the provider's own "
            "tools, such as its web search. Pass any other as a function."
        )
    names = (tool.get(key) for key in ("name", "server_label", "mcp_server_name", "type"))
    return str(next(filter(None, names), next(iter(tool))))


def _as_tool(tool: Any) -> BaseTool:
    if not (isinstance(tool, BaseTool) or callable(tool)):
        raise TypeError(f"tools must hold tools or functions, not a {type(tool).__name__}.")
    try:
        [converted] = ToolNode([tool]).tools_by_name.values()
    except (ValueError, TypeError) as error:
        raise ValueError(f"tools: {tool!r} cannot be made a tool. {error}") from error
    return shielded(converted)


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
    if not can_store([others, changes.edits, changes.writes]):
        return not_stored(_answering(call, result)), Result()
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
