"""What happens below a step, whether or not the step reports it: tool results and approvals."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypedDict
from uuid import UUID

from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.tools import ToolException
from langgraph.errors import GraphInterrupt

from agentpatterns._base.flow import Flow
from agentpatterns._base.scope import ScopeKey, configured
from agentpatterns._base.stored import APPROVAL_PAYLOAD, TOOL_RESULTS_MEMO
from agentpatterns._core.builder.task_memo import recall, remember
from agentpatterns._core.messages.calls import UNKNOWN_TOOL, calls_of, pair_results
from agentpatterns._core.messages.portable import standard
from agentpatterns._core.messages.reading import text_of
from agentpatterns._core.messages.results import safe_result, value_text
from agentpatterns._core.state.message_changes import messages_in
from agentpatterns._core.steps.result import Result
from agentpatterns._core.turns.calls import results_of_tool
from agentpatterns._core.turns.idempotency import GateListener

_SHOWN: "ScopeKey[tuple[ToolResult, ...]]" = ScopeKey(())
RESULT_LIMIT = ScopeKey[int | None](None)  # how much of a result the calling agent will keep


class ToolResult(TypedDict):
    """One run of a tool, as plain text."""

    tool: str
    args: str
    result: str
    is_error: bool


class ToolRecorder(GateListener):
    """Listens to one run of a step, at any depth and in foreign graphs too."""

    run_inline = True
    ignore_llm = ignore_chat_model = ignore_retriever = True

    def __init__(self) -> None:
        self.results: list[ToolResult] = []
        self._running: dict[UUID, tuple[str, Any, int | None]] = {}

    def watch(self, step: Flow[Result]) -> Flow[Result]:
        """Run `step`. What finished before a pause does not run again, so it is noted down."""
        if earlier := (yield from recall(TOOL_RESULTS_MEMO)):
            self.results, self.saw_gate = list(earlier["results"]), earlier["saw_gate"]
        try:
            with configured(callbacks=[self]):
                result = yield from step
        except Exception as error:
            self.saw_gate |= _asks_for_approval(error)
            if self.results or self.saw_gate:
                yield from remember(
                    TOOL_RESULTS_MEMO, {"results": self.results, "saw_gate": self.saw_gate}
                )
            raise
        self.saw_gate |= _passed_gate(result.outcome)
        return result

    def on_tool_start(
        self, serialized: dict[str, Any], input_str: str, *, run_id: UUID, **kwargs: Any
    ) -> None:
        args = kwargs.get("inputs") or input_str
        self._running[run_id] = serialized["name"], args, RESULT_LIMIT.get()

    def on_tool_end(self, output: Any, *, run_id: UUID, **kwargs: Any) -> None:
        self._note(run_id, results_of_tool(output))

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        is_read = isinstance(error, ToolException)  # any other may hold a secret
        message = ToolMessage(str(error), tool_call_id="", status="error")
        self._note(run_id, [message] if is_read else [])

    def _note(self, run_id: UUID, results: Iterable[ToolMessage]) -> None:
        tool, args, limit = self._running.pop(run_id)
        for result in results:
            kept = safe_result(result.model_copy(update={"artifact": None}), limit)
            self.results.append(_record(tool, args, kept))

    def on_chain_end(self, outputs: Any, **kwargs: Any) -> None:
        # A hand-written graph that keeps no `outcomes` would hide a gate's.
        if isinstance(outputs, dict) and _passed_gate(outputs.get("outcome")):
            self.saw_gate = True


def showing(results: Iterable[ToolResult]) -> AbstractContextManager[None]:
    """Let the checks that run inside the block see `results`."""
    shown = _SHOWN.get()
    return _SHOWN.set((*shown, *not_among(shown, results)))


def tool_results(state: Any) -> list[ToolResult]:
    """Inside a check, the tool results that `grounded_in_tools` and `judge` see.

    They are those in the history, and those produced below the guard or retry loop this turn that
    never reach `messages`: inside a supervisor's specialist, for instance.

    Args:
        state: The state that the check was given.

    Returns:
        A dict for each result. `tool`, `args` and `result` are text, and `is_error` is a `bool`.

    Example:
        >>> from agentpatterns import make_guardrails, make_tool_agent_subgraph
        >>> from agentpatterns.testing import ScriptedChatModel, tool_call
        >>> def stock() -> str:
        ...     '''How many loaves are left.'''
        ...     return "Sold out."
        >>> def admits_it(text, state):
        ...     is_sold_out = any(found["result"] == "Sold out." for found in tool_results(state))
        ...     if is_sold_out and "sold out" not in text:
        ...         return "Say that it is sold out."
        >>> model = ScriptedChatModel([tool_call("stock"), "We have plenty."])
        >>> agent = make_tool_agent_subgraph(model, [stock], output_mode="last_message")
        >>> guarded = make_guardrails(agent, output_checks=admits_it)
        >>> guarded.invoke({"messages": "Any rye?"})["outcome"]["problems"]
        ['Say that it is sold out.']
    """
    return known_results(messages_in(state))


def known_results(messages: Sequence[BaseMessage]) -> list[ToolResult]:
    """What a check may rely on: the results in `messages`, then those that were only recorded."""
    published = results_in(messages)
    return [*published, *not_among(published, _SHOWN.get())]


def results_in(messages: Sequence[BaseMessage]) -> list[ToolResult]:
    answers, orphans = pair_results(messages)
    found = [_record(UNKNOWN_TOOL, "", messages[position]) for position in sorted(orphans)]
    for (position, number), message in answers.items():
        call = calls_of(messages[position])[number]
        found.append(_record(call["name"] or UNKNOWN_TOOL, call["args"], message))
    return found


def not_among(known: Iterable[ToolResult], results: Iterable[ToolResult]) -> list[ToolResult]:
    seen = {(result["tool"], result["result"]) for result in known}
    return [result for result in results if (result["tool"], result["result"]) not in seen]


def _record(tool: str, args: Any, message: BaseMessage) -> ToolResult:
    return ToolResult(
        tool=tool,
        args=value_text(args),
        result=text_of(standard(message)),
        is_error=getattr(message, "status", None) == "error",
    )


def _passed_gate(ended: Any) -> bool:
    return isinstance(ended, dict) and ("approvals" in ended or ended.get("status") == "pending")


def _asks_for_approval(error: Exception) -> bool:
    """Whether it is a pause with either payload of LangChain's middleware, which gates share."""
    pauses = error.args[0] if isinstance(error, GraphInterrupt) else ()
    payloads = (pause.value for pause in pauses if isinstance(pause.value, dict))
    return any("action_requests" in p or p.get("type") == APPROVAL_PAYLOAD for p in payloads)
