"""The two nodes: `model` decides what happens next, and each `tools` task runs one call."""

import time
from dataclasses import dataclass
from functools import cache
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langgraph.errors import GraphInterrupt
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import RetryPolicy, Send
from pydantic import BaseModel

from agentpatterns._approval.outdated import Undo
from agentpatterns._approval.tool_review import ToolReview
from agentpatterns._base.flow import Flow
from agentpatterns._base.outcome import Outcome, outcome
from agentpatterns._base.stored import TRANSCRIPT_MEMO
from agentpatterns._checks.tool_recorder import RESULT_LIMIT
from agentpatterns._core.builder.fitting import send_fitted
from agentpatterns._core.builder.node import Next, NodeContext
from agentpatterns._core.builder.task_memo import remember
from agentpatterns._core.limits.deadline import Deadline, within
from agentpatterns._core.limits.stop import Stop, StopFlag
from agentpatterns._core.limits.visibility import announce_timeout, mark_spoken
from agentpatterns._core.messages.calls import calls_of, error_result
from agentpatterns._core.messages.replies import is_paused, reply_text
from agentpatterns._core.messages.results import as_reply, safe_result
from agentpatterns._core.models.chat import answer, ask
from agentpatterns._core.models.streamed_calls import with_calls_as_written
from agentpatterns._core.models.structured import parse_into
from agentpatterns._core.models.tool_use import TakenIds, fault_of, refusals
from agentpatterns._core.models.transient import retrying
from agentpatterns._core.state.message_changes import with_id
from agentpatterns._core.steps.handoff import handoff_in, with_one_handoff
from agentpatterns._core.steps.kinds import NOT_RUN
from agentpatterns._core.steps.spec import Var
from agentpatterns._core.turns.calls import begin_call, finish_call, updates_to_keep
from agentpatterns._core.turns.idempotency import place_of_run, using_key
from agentpatterns._patterns.tool_agent.offer import Offers
from agentpatterns._patterns.tool_agent.prompt import Prompt
from agentpatterns._patterns.tool_agent.toolbox import Toolbox, read_output
from agentpatterns._patterns.tool_agent.transcript import (
    TRANSCRIPT,
    UPDATES,
    Transcript,
    commit_updates,
    hold_updates,
    recover,
    whole_transcript,
    write_entries,
)

MODEL, TOOLS, ON_EXHAUSTED = "model", "tools", "on_exhausted"
SAY_IT = "Your reply was empty. Give your answer now, even if that repeats what you said."
TIMED_OUT = "This call timed out after {:g} seconds. It may have run, or may still be running."
CUT_OFF = "This call began, but the time ran out before it reported. It may have run."
_TIME_LIMITS = ("seconds", "timeout")
BEGUN = Var("_begun", False)  # whether the transcript is this turn's


@dataclass(frozen=True)
class Loop:
    offers: Offers
    prompt: Prompt
    toolbox: Toolbox
    review: ToolReview
    max_model_calls: int
    wrap_up: bool
    max_repeats: int | None
    max_calls_per_reply: int
    max_result_chars: int | None
    tool_timeout: float | None
    retry_policy: RetryPolicy | None
    response_format: type[BaseModel] | None
    parallel_tools: bool
    publishes_transcript: bool

    def decide(self, ctx: NodeContext) -> Flow[Next]:
        if ctx[TRANSCRIPT] and not ctx[BEGUN]:
            yield from recover(ctx, publish=self.publishes_transcript)
            return MODEL
        if ctx[UPDATES]:
            commit_updates(ctx)
            return MODEL
        transcript = Transcript.of(ctx)
        try:
            if limit := transcript.notes.get("stopped"):
                raise Stop(limit)
            if transcript.open_calls():
                return (yield from self._dispatch(ctx, transcript))
            return self._ending(ctx, transcript) or (yield from self._ask(ctx, transcript))
        except Stop as stop:
            transcript.close(NOT_RUN)
            self._publish(ctx, transcript)
            return outcome("exhausted", stop.reason)

    def run_call(self, ctx: NodeContext) -> Flow[Next]:
        call, plan = ctx.payload["call"], ctx.payload["ticket"]

        entries = yield from whole_transcript(ctx)

        @cache  # it is as long as the conversation, and most tools never ask
        def state() -> dict[str, Any]:
            return Transcript(entries).laid_over(ctx.state)

        def view(undo: Undo | None = None) -> Any:
            return ctx.keys.view(
                Transcript(entries).laid_over(undo(ctx.state)) if undo else state()
            )

        has_begun = False
        try:
            cleared = yield from self.review.clear(call, plan, view)
            ctx.pass_up(cleared.details)
            output = cleared.instead
            if output is None:
                yield from begin_call(plan["key"], call)
                has_begun = True
                with using_key(plan["key"], call["id"]), RESULT_LIMIT.set(self.max_result_chars):
                    run = self.toolbox.run(cleared.call, view)
                    output = yield from self._in_time(ctx, run)
        except Stop as stop:
            is_cut_off = has_begun and stop.reason in _TIME_LIMITS
            unknown = [with_id(error_result(call, CUT_OFF))] if is_cut_off else []
            write_entries(ctx, *unknown, {"stopped": stop.reason})
            return MODEL
        except GraphInterrupt:
            yield from remember(TRANSCRIPT_MEMO, entries)
            raise
        if has_timed_out := output is None:
            announce_timeout(call["id"])
            output = error_result(call, TIMED_OUT.format(self.tool_timeout))
        result, changes = read_output(output, call, ctx.keys, state)
        result = cleared.annotated(safe_result(result, self.max_result_chars))
        if cleared.instead is None:
            # An agent that is outermost finds its own in its checkpoints.
            updates = {} if ctx.invocation.is_root else updates_to_keep(changes.writes)
            yield from finish_call(plan["key"], result, **updates)
        if not has_timed_out:  # or its effect is unknown, and its request stays listed
            yield from cleared.finish()
        added = {"call": call["id"], "added": changes.messages, "edits": changes.edits}
        write_entries(ctx, result, *([added] if changes.messages or changes.edits else []))
        hold_updates(ctx, call["name"], changes.writes)
        return MODEL

    def _in_time(self, ctx: NodeContext, run: Flow[Any]) -> Flow[Any]:
        """The tool's output, or None after a timeout. A repeat then has the same key."""
        if self.tool_timeout is None:
            return (yield from run)
        deadline = Deadline(time.monotonic() + self.tool_timeout, StopFlag(), "tool_timeout")
        try:
            return (yield from within(deadline, run, grace=0))
        except Stop:
            if deadline.stop_flag.reason is None:
                raise
        ctx.pass_up(deadline.details)
        return None

    def _ending(self, ctx: NodeContext, transcript: Transcript) -> Next:
        """How the loop ends after the round that has just finished, if it does."""
        if not transcript.rounds:
            return None
        last = transcript.rounds[-1]
        results = last.results_in_order()
        if target := handoff_in([last.reply, *results]):
            self._publish(ctx, transcript)
            return outcome("ok", handoff=target)
        if results and all(map(self.toolbox.is_final, results)):
            reply = as_reply(results)
            if not self._parse(ctx, reply):  # or else the model puts it in the right form
                self._publish(ctx, transcript, reply)
                return outcome("ok")
        if self.max_repeats is not None and transcript.repeats() >= self.max_repeats:
            return self._give_up(ctx, transcript, outcome("exhausted", "max_repeats"))
        if len(transcript.rounds) >= self.max_model_calls:
            return self._give_up(ctx, transcript, outcome("exhausted", "max_model_calls"))
        return None

    def _ask(self, ctx: NodeContext, transcript: Transcript) -> Flow[Next]:
        is_last = self.wrap_up and len(transcript.rounds) + 1 == self.max_model_calls
        offer = yield from self.offers.for_call(
            lambda: ctx.keys.view(transcript.laid_over(ctx.state)), with_tools=not is_last
        )
        material = yield from self.prompt.material(ctx, transcript, offer, is_last=is_last)
        speak = ask if self.response_format else answer  # what must parse is a draft until it does

        def send(request: list[BaseMessage]) -> Flow[AIMessage]:
            return retrying(
                self.retry_policy, lambda: with_calls_as_written(speak(offer.model, request))
            )

        reply = yield from send_fitted(send, material, self.prompt.trim)
        earlier = [*ctx.messages, *[round.reply for round in transcript.rounds]]
        reply = ctx.invocation.shared(TakenIds).distinct(reply, earlier)
        if is_last:
            return self._wrap_up(ctx, transcript, reply)
        if is_paused(reply) and not calls_of(reply):
            _record(ctx, transcript, reply)
            return MODEL
        fault = fault_of(reply)
        if fault == "empty" and _spoke_beside_its_calls(transcript):
            _record(ctx, transcript, {"draft": reply, "feedback": SAY_IT})
            return MODEL
        if fault:
            return self._give_up(ctx, transcript, outcome("failed", fault))
        if not calls_of(reply):
            return self._accept(ctx, transcript, reply)
        errors = refusals(reply, offer.tools, self.max_calls_per_reply)
        _record(ctx, transcript, reply, *map(with_id, errors))
        return (yield from self._dispatch(ctx, transcript))

    def _wrap_up(self, ctx: NodeContext, transcript: Transcript, reply: AIMessage) -> Next:
        ending = outcome("exhausted", "max_model_calls")
        if fault_of(reply) or calls_of(reply) or self._parse(ctx, reply):
            return self._give_up(ctx, transcript, ending)
        self._publish(ctx, transcript, reply)
        return ending

    def _accept(self, ctx: NodeContext, transcript: Transcript, reply: AIMessage) -> Next:
        if problems := self._parse(ctx, reply):
            feedback = "\n".join(["That reply cannot be used:", *problems])
            _record(ctx, transcript, {"draft": reply, "feedback": feedback})
            return MODEL
        self._publish(ctx, transcript, reply)
        return outcome("ok")

    def _parse(self, ctx: NodeContext, reply: AIMessage) -> list[str]:
        """Write `structured_response`, if one is wanted, or give the problems that prevent it."""
        if not self.response_format:
            return []
        parsed, problems = parse_into(self.response_format, reply_text(reply))
        if not problems:
            ctx.write("structured_response", parsed)
        return problems

    def _dispatch(self, ctx: NodeContext, transcript: Transcript) -> Flow[Next]:
        """Start the open calls. Whether one needs review is settled here, before it can pause."""

        def view() -> Any:
            return ctx.keys.view(transcript.laid_over(ctx.state))

        if "place" not in transcript.notes:
            transcript.record(ctx, {"place": place_of_run()})
        sends = []
        for call in transcript.open_calls()[: None if self.parallel_tools else 1]:
            plan = yield from self.review.plan(call, transcript.key_of(call), view)
            sends.append(Send(TOOLS, {"call": call, "ticket": plan}))
        return sends or MODEL

    def _give_up(self, ctx: NodeContext, transcript: Transcript, ending: Outcome) -> str:
        self._publish(ctx, transcript)
        ctx.reset(TRANSCRIPT)
        return ctx.close_with(ON_EXHAUSTED, ending)

    def _publish(self, ctx: NodeContext, transcript: Transcript, *reply: AIMessage) -> None:
        if transcript.edits:  # only of earlier messages: the loop's own are a record
            editable = {REMOVE_ALL_MESSAGES, *(message.id for message in ctx.messages)}
            ctx.write("messages", [edit for edit in transcript.edits if edit.id in editable])
        if not self.response_format:
            mark_spoken([round.reply for round in transcript.rounds])
        records = with_one_handoff(transcript.messages()) if self.publishes_transcript else []
        ctx.publish([*records, *reply])


def _spoke_beside_its_calls(transcript: Transcript) -> bool:
    """A model that has done so may think that it has answered, and say no more."""
    return any(calls_of(last.reply) and reply_text(last.reply) for last in transcript.rounds[-1:])


def _record(ctx: NodeContext, transcript: Transcript, *entries: Any) -> None:
    if not ctx[BEGUN]:
        ctx[BEGUN] = True
        transcript.record(ctx, {"after": ctx.messages[-1].id if ctx.messages else None})
    transcript.record(ctx, *entries)
