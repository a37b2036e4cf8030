"""A tool agent's `interrupt_on`: which calls a person must decide, and what then runs."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NotRequired, TypedDict

from langchain_core.messages import ToolCall, ToolMessage, add_notification_metadata
from langchain_core.tools import BaseTool
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.runtime import get_runtime
from pydantic import BaseModel, ValidationError

from agentpatterns._approval.decisions import (
    DECISION_TYPES,
    CheckedDecision,
    Request,
    details_of,
    lets_it_run,
    refuse,
)
from agentpatterns._approval.declared_arguments import DeclaredArguments
from agentpatterns._approval.outdated import Describer, Undo, refuse_unless_still_exempt
from agentpatterns._approval.pause import await_verdict, close_request
from agentpatterns._base.errors import can_handle
from agentpatterns._base.flow import Flow
from agentpatterns._base.functions import UserFunction
from agentpatterns._base.validation import require_instance
from agentpatterns._core.limits.visibility import muted
from agentpatterns._core.messages.calls import bad_arguments, error_result
from agentpatterns._core.models.structured import problems_of
from agentpatterns._core.turns.attempts import digest
from agentpatterns._core.turns.idempotency import CallKey, key_for_call

# As in LangChain, `args_schema` is accepted and unused.
_OPTIONS = ("allowed_decisions", "description", "when", "args_schema")


class CallPlan(TypedDict):
    """Plain data that goes with one call: its idempotency key and, if it needs one, its request.

    `problems` are those of arguments that the tool does not declare, or that are so wrong that
    the policy could not be applied to them.
    """

    key: str
    request: NotRequired[Request]
    problems: NotRequired[list[str]]


@dataclass(frozen=True)
class Clearance:
    """What to do about one call.

    Attributes:
        call: What to run, with the reviewer's arguments if they edited it.
        instead: The result to use without running the tool, if there is one.
        details: For `ctx.pass_up`.
        edited: Whether the arguments are the reviewer's.
        request_id: Of the request that let the call run, if it needed one.
    """

    call: ToolCall
    instead: ToolMessage | None = None
    details: Mapping[str, Any] = field(default_factory=dict)
    edited: bool = False
    request_id: str | None = None

    def finish(self) -> Flow[None]:
        """Close the request, once the call has a result for the model."""
        if self.request_id:
            yield from close_request(self.request_id)

    def annotated(self, result: ToolMessage) -> ToolMessage:
        """The tool's result, which for an edited call first tells the model what really ran."""
        if not self.edited:
            return result
        args = json.dumps(self.call["args"], default=str, ensure_ascii=False)
        note = f"A reviewer changed the arguments to {args}. Do not repeat your own call. Result:\n"
        if isinstance(result.content, str):
            return result.model_copy(update={"content": note + result.content})
        blocks = [{"type": "text", "text": note}, *result.content]
        return result.model_copy(update={"content": blocks})


@dataclass(frozen=True)
class _Policy:
    allowed: list[str]
    description: str | UserFunction | None = None
    when: UserFunction | None = None


class ToolReview:
    """Checks `interrupt_on` against `tools`, by every name that a call may use."""

    def __init__(
        self, interrupt_on: object, tools: Mapping[str, BaseTool], runtime_for: Callable[..., Any]
    ) -> None:
        given = {} if interrupt_on is None else interrupt_on
        if not isinstance(given, Mapping):
            raise TypeError('interrupt_on must be a dict by tool name, such as {"refund": True}.')
        self._tools, self._runtime_for = tools, runtime_for
        self._declared = {name: DeclaredArguments(tool) for name, tool in tools.items()}
        self._policies: dict[str, _Policy] = {}
        for name, config in given.items():
            if name not in tools:
                raise ValueError(
                    f"interrupt_on names {name!r}, which is no tool. Choose from {sorted(tools)}."
                )
            if config is not False:
                self._policies[tools[name].name] = _read_policy(f"interrupt_on[{name!r}]", config)

    def plan(self, tool_call: ToolCall, own: CallKey, state: Callable[[], Any]) -> Flow[CallPlan]:
        """Ask `when`, and make the call's key and request. Store it before the call's superstep.

        `state` gives what the tool would get. It is called only for a tool in `interrupt_on`.
        """
        tool = self._tools[tool_call["name"]]
        if undeclared := self._declared[tool.name].problems(tool_call["args"]):
            return {"key": "", "problems": undeclared}
        named: ToolCall = {**tool_call, "name": tool.name}
        policy = self._policies.get(tool.name)
        description = None
        if policy:
            try:
                if not (yield from self._is_exempt(tool, tool_call, state)):
                    description = yield from _description(policy, tool_call, tool, state())
            except Exception as error:
                _, problems = _parsed(tool, tool_call["args"])
                if not (problems and can_handle(error)):
                    raise
                return {"key": "", "problems": problems}
        key = yield from key_for_call(named, own.key, is_reviewed=description is not None)
        if policy is None or description is None:
            return {"key": key}
        request = Request(
            key=digest(key, own.repeats) if own.repeats else key,  # a repeat is asked about again
            tool_call_id=tool_call["id"] or "",
            name=tool.name,
            args=tool_call["args"],
            description=description,
            terms={
                "allowed": policy.allowed,
                "name": tool.name,
                "editable": None,
                "expires_at": None,
            },
        )
        return {"key": key, "request": request}

    def clear(
        self, tool_call: ToolCall, plan: CallPlan, state: Callable[[Undo], Any]
    ) -> Flow[Clearance]:
        """Pause for the call's decision, if it needs one. Each call needs a task of its own."""
        if "problems" in plan:
            return Clearance(tool_call, error_result(tool_call, bad_arguments(plan["problems"])))
        tool = self._tools.get(tool_call["name"])
        if "request" not in plan:
            if tool and tool.name in self._policies:
                is_exempt = partial(self._is_exempt, tool, tool_call, lambda: state(Undo()))
                yield from refuse_unless_still_exempt(tool.name, is_exempt)
            return Clearance(tool_call)
        request = plan["request"]
        schema: Any = tool.tool_call_schema if tool else {}  # a deploy may have removed the tool
        shown = schema if isinstance(schema, dict) else schema.model_json_schema()
        describer = self._describer(tool, {**tool_call, "args": request["args"]}, state)
        check = partial(self._check_edit, tool)
        verdict = yield from await_verdict(request, shown, check, describer)
        decision, details = verdict["decision"], details_of(verdict)
        if not lets_it_run(decision):
            return Clearance(tool_call, _in_place_of(tool_call, decision), details)
        edited = decision.get("edited_action")
        approved: ToolCall = {**tool_call, "args": (edited or request)["args"]}
        if tool is None or tool.name != request["name"]:
            problems = [f"There is no longer a tool {request['name']!r}"]
        else:  # it may no longer take an argument that the reviewer saw
            problems = self._declared[tool.name].problems(approved["args"])
        instead = error_result(tool_call, bad_arguments(problems)) if problems else None
        return Clearance(approved, instead, details, bool(edited), verdict["id"])

    def _is_exempt(self, tool: BaseTool, call: ToolCall, state: Callable[[], Any]) -> Flow[bool]:
        if (when := self._policies[tool.name].when) is None:
            return False
        call, runtime = _as_read_by(tool, call), self._runtime_for(call, state())
        request = ToolCallRequest(tool_call=call, tool=tool, state=runtime.state, runtime=runtime)
        with muted():
            return (yield from when(request, state=runtime.state)) is False

    def _describer(
        self, tool: BaseTool | None, tool_call: ToolCall, state: Callable[[Undo], Any]
    ) -> Describer | None:
        """A `description` function may tell of the state, which the tool will read as it is now."""
        policy = self._policies.get(tool.name) if tool else None
        if not (tool and policy and callable(policy.description)):
            return None
        return Describer(state, partial(_description, policy, tool_call, tool))

    def _check_edit(self, tool: BaseTool | None, args: dict[str, Any]) -> None:
        problems = tool and (self._declared[tool.name].problems(args) or _parsed(tool, args)[1])
        if problems:
            refuse(f"The edited arguments do not fit the tool: {'; '.join(problems)}")


def _read_policy(argument: str, config: object) -> _Policy:
    if config is True:
        return _Policy(list(DECISION_TYPES))
    if not isinstance(config, Mapping):
        raise TypeError(f'{argument} must be True, False or a dict with "allowed_decisions".')
    if unknown := [key for key in config if key not in _OPTIONS]:
        raise ValueError(f"{argument} has no option {unknown[0]!r}. Choose from {_OPTIONS}.")
    allowed = config.get("allowed_decisions")
    is_list = isinstance(allowed, list | tuple | set | frozenset)
    if not (allowed and is_list and all(kind in DECISION_TYPES for kind in allowed)):
        raise ValueError(
            f'{argument}["allowed_decisions"] must list one or more of {DECISION_TYPES}.'
        )
    description, when = config.get("description"), config.get("when")
    if callable(description):
        shape = "tool_call, state, runtime -> str"
        description = UserFunction(f'{argument}["description"]', description, shape)
    else:
        require_instance(f'{argument}["description"]', description, str | None, "a str or function")
    when = UserFunction.optional(f'{argument}["when"]', when, "request -> bool")
    return _Policy(list(dict.fromkeys(allowed)), description, when)


def _description(policy: _Policy, call: ToolCall, tool: BaseTool, state: Any) -> Flow[str]:
    call = _as_read_by(tool, call)
    if callable(policy.description):
        with muted():
            return str((yield from policy.description(call, state, get_runtime())))
    if policy.description is None:
        return f"Tool execution requires approval\n\nTool: {tool.name}\nArgs: {call['args']}"
    return policy.description


def _as_read_by(tool: BaseTool, call: ToolCall) -> ToolCall:
    """A tool reads `"900"` as 900, and so must its policy."""
    parsed, _ = _parsed(tool, args := call["args"])
    numbers = {name: parsed[name] for name in args if isinstance(parsed.get(name), int | float)}
    return {**call, "name": tool.name, "args": {**args, **numbers}}


def _parsed(tool: BaseTool, args: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The arguments as the tool gets them, and their problems."""
    schema = tool.tool_call_schema
    if not (isinstance(schema, type) and issubclass(schema, BaseModel)):
        return args, []
    try:
        return dict(schema.model_validate(args)), []
    except ValidationError as error:
        return args, problems_of(error)


def _in_place_of(tool_call: ToolCall, decision: CheckedDecision) -> ToolMessage:
    """It names no call id, so that asking again for a rejected call counts as a repeat."""
    responds, message = decision["type"] == "respond", decision.get("message")
    rejection = f"A reviewer rejected this call to `{tool_call['name']}`, so it did not run. " + (
        f"Their reason: {message}" if message else "Do not make it again unless the user asks."
    )
    result = ToolMessage(
        message if responds else rejection,
        name=tool_call["name"],
        tool_call_id=tool_call["id"],
        status="success" if responds else "error",
    )
    data = {"decision": decision["type"]}
    return add_notification_metadata(result, source="hitl_interrupt_decision", data=data)
