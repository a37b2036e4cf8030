"""The two nodes: `model` decides what happens next, and each `tools` task runs one call."""

from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from langchain_core.messages import AIMessage, ToolCall
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.prebuilt import ToolRuntime
from langgraph.types import RetryPolicy, Send
from pydantic import BaseModel

from agentpatterns._approval.keys import using_key
from agentpatterns._approval.tool_review import ToolReview
from agentpatterns._core.flow import Flow
from agentpatterns._core.handoff import handoff_in
from agentpatterns._core.outcome import Outcome, outcome
from agentpatterns._core.state.messages import with_id
from agentpatterns._core.steps.kinds import NOT_RUN
from agentpatterns._core.stop import Stop
from agentpatterns._core.turn import Next, Turn
from agentpatterns._core.voice import mark_spoken, muted
from agentpatterns._models.calls import calls_of
from agentpatterns._models.chat import ChatModel, answer, ask
from agentpatterns._models.replies import reply_text
from agentpatterns._models.streamed_calls import unrepaired
from agentpatterns._models.structured import parse_into
from agentpatterns._models.tool_use import cut, distinct_reply, fault_of, is_repeating, refusals
from agentpatterns._models.transient import retrying
from agentpatterns._patterns.tool_agent import updates
from agentpatterns._patterns.tool_agent.abandoned import recover
from agentpatterns._patterns.tool_agent.prompt import Prompt
from agentpatterns._patterns.tool_agent.results import read_output
from agentpatterns._patterns.tool_agent.toolbox import Toolbox
from agentpatterns._patterns.tool_agent.transcript import TRANSCRIPT, Transcript, write_entries

MODEL, TOOLS, ON_EXHAUSTED = "model", "tools", "on_exhausted"
BEGUN = "_begun"  # whether the transcript is this turn's


@dataclass(frozen=True)
class Loop:
    model: ChatModel
    prompt: Prompt
    toolbox: Toolbox
    review: ToolReview
    max_model_calls: int
    max_repeats: int | None
    max_result_chars: int | None
    retry_policy: RetryPolicy | None
    response_format: type[BaseModel] | None
    parallel_tools: bool
    publishes_transcript: bool

    def decide(self, turn: Turn) -> Flow[Next]:
        if turn[TRANSCRIPT] and not turn[BEGUN]:
            yield from recover(turn, publish=self.publishes_transcript)
            return MODEL
        if turn[updates.UPDATES]:
            updates.commit(turn)
            return MODEL
        transcript = Transcript.of(turn)
        try:
            if limit := transcript.notes.get("stopped"):
                raise Stop(limit)
            if transcript.open_calls():
                return (yield from self._dispatch(turn, transcript))
            return self._ending(turn, transcript) or (yield from self._ask(turn, transcript))
        except Stop as stop:
            transcript.close(NOT_RUN)
            self._publish(turn, transcript)
            return outcome("exhausted", stop.reason)

    def run_call(self, turn: Turn) -> Flow[Next]:
        call, ticket = turn.payload["call"], turn.payload["ticket"]

        @cache  # it is as long as the conversation, and most tools never ask
        def state() -> dict[str, Any]:
            return Transcript(turn[TRANSCRIPT]).laid_over(turn.state)

        try:
            cleared = yield from self.review.clear(call, ticket)
            turn.pass_up(cleared.details)
            with using_key(ticket["key"], call["id"]):
                output = cleared.instead or (
                    yield from self.toolbox.run(cleared.call, lambda: turn.keys.view(state()))
                )
        except Stop as stop:
            write_entries(turn, {"stopped": stop.reason})
            return MODEL
        result, changes = read_output(output, call, turn.keys, state)
        entries: list[Any] = [cleared.annotated(cut(result, self.max_result_chars))]
        if changes.messages or changes.edits:
            entries.append({"call": call["id"], "added": changes.messages, "edits": changes.edits})
        write_entries(turn, *entries)
        updates.hold(turn, call["name"], changes.writes)
        return MODEL

    def _ending(self, turn: Turn, transcript: Transcript) -> Next:
        """How the loop ends after the round that has just finished, if it does."""
        if not transcript.rounds:
            return None
        last = transcript.rounds[-1]
        results = last.results_in_order()
        if target := handoff_in([last.reply, *results]):
            self._publish(turn, transcript)
            return outcome("ok", handoff=target)
        if results and all(map(self.toolbox.is_final, results)):
            self._publish(turn, transcript, AIMessage("\n\n".join(r.text for r in results)))
            return outcome("ok")
        if self.max_repeats is not None and is_repeating(
            transcript.exchanges, latest=len(results), times=self.max_repeats
        ):
            return self._give_up(turn, transcript, outcome("exhausted", "max_repeats"))
        if len(transcript.rounds) >= self.max_model_calls:
            return self._give_up(turn, transcript, outcome("exhausted", "max_model_calls"))
        return None

    def _ask(self, turn: Turn, transcript: Transcript) -> Flow[Next]:
        request = yield from self.prompt.request(turn, transcript)
        speak = ask if self.response_format else answer  # what must parse is a draft until it does
        reply = yield from retrying(
            self.retry_policy, lambda: unrepaired(speak(self.model, request))
        )
        reply = distinct_reply(
            reply, [*turn.messages, *(round.reply for round in transcript.rounds)]
        )
        if fault := fault_of(reply):
            return self._give_up(turn, transcript, outcome("failed", fault))
        if not calls_of(reply):
            return self._accept(turn, transcript, reply)
        errors = [with_id(error) for error in refusals(reply, self.toolbox.by_name)]
        _record(turn, transcript, reply, *errors)
        return (yield from self._dispatch(turn, transcript))

    def _accept(self, turn: Turn, transcript: Transcript, reply: AIMessage) -> Next:
        if self.response_format:
            parsed, problems = parse_into(self.response_format, reply_text(reply))
            if problems:
                feedback = "\n".join(["That reply cannot be used:", *problems])
                _record(turn, transcript, {"draft": reply, "feedback": feedback})
                return MODEL
            turn.write("structured_response", parsed)
        self._publish(turn, transcript, reply)
        return outcome("ok")

    def _dispatch(self, turn: Turn, transcript: Transcript) -> Flow[Next]:
        """Start the open calls. Whether one needs review is settled here, before it can pause."""

        def runtime_for(call: ToolCall) -> ToolRuntime[Any, Any]:
            return self.toolbox.runtime_for(call, turn.keys.view(transcript.laid_over(turn.state)))

        sends = []
        for call in transcript.open_calls()[: None if self.parallel_tools else 1]:
            with muted():
                ticket = yield from self.review.ticket(call, partial(runtime_for, call))
            sends.append(Send(TOOLS, {"call": call, "ticket": ticket}))
        return sends or MODEL

    def _give_up(self, turn: Turn, transcript: Transcript, ending: Outcome) -> str:
        self._publish(turn, transcript)
        turn.reset(TRANSCRIPT)
        return turn.close_with(ON_EXHAUSTED, ending)

    def _publish(self, turn: Turn, transcript: Transcript, *reply: AIMessage) -> None:
        if transcript.edits:  # only of earlier messages: the loop's own are a record
            editable = {REMOVE_ALL_MESSAGES, *(message.id for message in turn.messages)}
            turn.write("messages", [edit for edit in transcript.edits if edit.id in editable])
        if not self.response_format:
            mark_spoken([round.reply for round in transcript.rounds])
        turn.publish([*(transcript.messages() if self.publishes_transcript else ()), *reply])


def _record(turn: Turn, transcript: Transcript, *entries: Any) -> None:
    if not turn[BEGUN]:
        turn.write(BEGUN, True)
        transcript.record(turn, {"after": turn.messages[-1].id if turn.messages else None})
    transcript.record(turn, *entries)
