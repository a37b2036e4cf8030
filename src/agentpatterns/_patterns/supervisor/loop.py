"""The nodes: the model delegates, each agent works on its task, and the reports are collected."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

from langchain_core.messages import BaseMessage, HumanMessage

from agentpatterns._approval.keys import key_for_call, using_key
from agentpatterns._core.errors import can_handle
from agentpatterns._core.flow import Flow, call
from agentpatterns._core.outcome import outcome
from agentpatterns._core.parallel import commit_together, hold_result, take_results
from agentpatterns._core.steps.result import Result
from agentpatterns._core.stop import raise_if_stopped
from agentpatterns._core.turn import Next, Turn
from agentpatterns._core.voice import held, muted
from agentpatterns._models.calls import calls_of, error_result
from agentpatterns._models.chat import ChatModel, TrimHistory, answer, trimmed
from agentpatterns._models.history import prepare_history
from agentpatterns._models.portable import with_valid_name, with_well_formed_calls
from agentpatterns._models.streamed_calls import unrepaired
from agentpatterns._models.tool_use import (
    Exchange,
    SystemPrompt,
    as_system_message,
    cut,
    distinct_reply,
    fault_of,
    is_repeating,
)
from agentpatterns._patterns.supervisor.delegation import FAILED, read_calls, report_of

OnAgentError: TypeAlias = Callable[[Exception], Any] | Literal["raise"] | None

# Messages are kept inside dicts, where they stay off the `messages` stream.
OPENING = "_opening"  # {"messages"}: the first request, if making it again might give another
HOPS = "_hops"  # [{"reply", "results"}]: the finished hops
OPEN_HOP = "_open_hop"  # {"reply", "tasks", "errors"}

logger = logging.getLogger("agentpatterns")


@dataclass(frozen=True)
class Loop:
    """`nodes` gives each agent's node; `supervise`, `collect` and `closing` name the others."""

    model: ChatModel
    system_prompt: SystemPrompt
    trim_history: TrimHistory | None
    max_hops: int
    max_repeats: int | None
    max_result_chars: int | None
    on_agent_error: OnAgentError
    nodes: Mapping[str, str]
    supervise: str
    collect: str
    closing: str

    def decide(self, turn: Turn) -> Flow[Next]:
        # Providers tie reasoning to all that came before it, so each request extends the last.
        request = [*(yield from self._opening(turn)), *_as_sent(turn[HOPS])]
        reply = yield from unrepaired(answer(self.model, request))
        reply = distinct_reply(reply, [*turn.messages, *request])
        hops = len(turn[HOPS])
        if fault := fault_of(reply):
            return turn.close_with(self.closing, outcome("failed", fault, hops=hops))
        if not calls_of(reply):
            turn.publish([reply])
            return outcome("ok", hops=hops)
        if hops == self.max_hops:
            return turn.close_with(self.closing, outcome("exhausted", "max_hops", hops=hops))
        tasks, errors = read_calls(reply, self.nodes)
        turn.write(OPEN_HOP, {"reply": reply, "tasks": tasks, "errors": errors})
        return [self.nodes[name] for name in tasks] or self.collect

    def work(self, name: str, turn: Turn) -> Flow[Next]:
        """Run one agent. Its report takes the place of the messages that it wrote."""
        hop = turn[OPEN_HOP]
        asked = hop["tasks"][name]
        # An id of its own, for an agent that keeps a memory.
        task = HumanMessage(asked["args"]["task"], id=f"task-{hop['reply'].id}")
        with held(), using_key((yield from key_for_call(asked))):
            try:
                result = yield from turn.run_step({"messages": [task]})
                report = report_of(asked, result)
            except Exception as error:
                report = error_result(asked, (yield from self._explain(name, error)))
                result = Result(writes=[("outcomes", {turn.node: outcome("failed", "error")})])
        result = replace(result, messages=[cut(report, self.max_result_chars)])
        hold_result(turn, result.without_detail("handoff"))  # control always comes back here
        return None

    def collect_reports(self, turn: Turn) -> Next:
        hop = turn[OPEN_HOP]
        done = take_results(turn, (self.nodes[name] for name in hop["tasks"])).values()
        commit_together(turn, [replace(result, messages=[]) for result in done])
        reports: list[Any] = [*hop["errors"], *(result.messages[0] for result in done)]
        by_call = {report.tool_call_id: report for report in reports}
        results = [by_call[asked["id"]] for asked in calls_of(hop["reply"])]
        hops = [*turn[HOPS], {"reply": hop["reply"], "results": results}]
        turn.write(HOPS, hops)
        turn.reset(OPEN_HOP)
        raise_if_stopped()
        limit = self.max_repeats
        if limit and is_repeating(_exchanges(hops), latest=len(results), times=limit):
            ending = outcome("exhausted", "max_repeats", hops=len(hops))
            return turn.close_with(self.closing, ending)
        return self.supervise

    def _explain(self, name: str, error: Exception) -> Flow[str]:
        explain = self.on_agent_error
        if explain == "raise" or not can_handle(error):
            raise error
        logger.error("Agent %r failed.", name, exc_info=error)
        return FAILED if explain is None else str((yield from call(explain, error)))

    def _opening(self, turn: Turn) -> Flow[list[BaseMessage]]:
        if turn[OPENING]:
            return list(turn[OPENING]["messages"])
        prompt = self.system_prompt
        with muted():
            system = (yield from call(prompt, turn.view())) if callable(prompt) else prompt
            history = yield from trimmed(self.trim_history, turn.messages)
        opening = prepare_history(
            [as_system_message(system), *history], system=None, tools_bound=True
        )
        if callable(prompt) or self.trim_history is not None:
            turn.write(OPENING, {"messages": opening})
        return opening


def _as_sent(hops: list[dict[str, Any]]) -> list[BaseMessage]:
    return [
        message
        for hop in hops
        for message in (with_well_formed_calls(hop["reply"]), *map(with_valid_name, hop["results"]))
    ]


def _exchanges(hops: list[dict[str, Any]]) -> list[Exchange]:
    return [
        pair for hop in hops for pair in zip(calls_of(hop["reply"]), hop["results"], strict=True)
    ]
