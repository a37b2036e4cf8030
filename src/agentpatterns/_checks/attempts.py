"""Holding a step's result until it passes its checks, and asking again when it does not."""

import json
import uuid
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from agentpatterns._base.bounds import Bound, in_sequence, repeated
from agentpatterns._base.flow import Flow
from agentpatterns._base.outcome import Outcome, Status, amended, outcome
from agentpatterns._base.stored import FEEDBACK_ID
from agentpatterns._checks.kinds import Checks, Findings, secrets_in, without_secrets
from agentpatterns._checks.said import (
    ANSWERED,
    closing_results,
    output_keys,
    records_of,
    reply_keys,
)
from agentpatterns._checks.tool_recorder import (
    ToolRecorder,
    ToolResult,
    not_among,
    results_in,
    showing,
)
from agentpatterns._checks.user_input import HAS_FEEDBACK
from agentpatterns._core.builder.node import Next, NodeContext
from agentpatterns._core.builder.pattern import Pattern
from agentpatterns._core.limits.stop import Stop
from agentpatterns._core.limits.visibility import held
from agentpatterns._core.messages.history import FEEDBACK_OPENING, shorten
from agentpatterns._core.messages.reading import text_of
from agentpatterns._core.messages.replies import spoken_text, unfinished
from agentpatterns._core.state.reducers import Write
from agentpatterns._core.steps.data_keys import FEEDBACK, as_text, results_among
from agentpatterns._core.steps.drafts import tool_records, without_inline_thinking, words_in
from agentpatterns._core.steps.result import Result
from agentpatterns._core.steps.spec import Var

CHECK = "check"  # the node that reviews a held result

_HELD = Var[Any]("_held", None)  # the latest result, and what its recorder saw
# The draft and the feedback of each rejected attempt.
_REJECTIONS = Var[list[dict[str, list[BaseMessage]]]]("_rejections", [])
# The unpublished tool results of those attempts.
_EVIDENCE = Var[list[ToolResult]]("_evidence", [])

_UNFINISHED = {
    "cut_off": "The reply was cut off. Write a shorter one.",
    "refused": "The model refused to reply.",
    "too_long": "The message is too long for the model.",
}
_MAX_REMINDER_CHARS = 20_000


@dataclass(frozen=True)
class Attempt:
    """One run of the step, and what was found wrong with it.

    Attributes:
        result: With the parsed object among its writes, if it passed.
        unpublished: The tool results that it produced and that are not among its messages.
        cut_short: How the pattern must end if the model refused or a limit stopped the checks.
    """

    number: int
    result: Result
    unpublished: list[ToolResult]
    saw_gate: bool
    problems: Sequence[str] = ()
    cut_short: tuple[Status, str] | None = None

    @property
    def had_effects(self) -> bool:
        return bool(self.unpublished or self.saw_gate or tool_records(self.result.messages))

    def ending(self, status: Status | None = None, reason: str | None = None) -> Outcome:
        """The pattern's outcome: `status`, or else the step's own."""
        problems = without_secrets(self.problems)
        details: dict[str, Any] = {"attempts": self.number, "problems": problems}
        if status is None:
            return self.result.ending(**details)
        status, reason = self.cut_short or (status, reason)
        return outcome(status, reason, **details)


@dataclass(frozen=True)
class Attempts:
    """The loop of the node `source` and the node `CHECK`. The pattern says how it ends."""

    source: str
    checks: Checks
    max_attempts: int

    def declare(self, pattern: Pattern) -> None:
        pattern.declare(_HELD, _REJECTIONS, _EVIDENCE)
        if self.checks.schemas:
            pattern.parses(self.checks.schemas[-1])

    def bound(self, source: Bound) -> Bound:
        return repeated(self.max_attempts, in_sequence(source, self.checks.bound), "max_attempts")

    def run(self, ctx: NodeContext) -> Flow[Next]:
        """The body of `source`, if that is a step."""
        recorder = ToolRecorder()
        with held():
            result = yield from self.run_step(ctx, recorder)
        return self.hold(ctx, result, recorder)

    def run_step(self, ctx: NodeContext, recorder: ToolRecorder) -> Flow[Result]:
        overlay = {}
        with ExitStack() as stack:
            stack.enter_context(showing(ctx[_EVIDENCE]))
            if ctx[_REJECTIONS]:
                overlay["messages"] = messages = self.conversation(ctx)
                feedback = [m for m in messages if str(m.id).startswith(FEEDBACK_ID)]
                stack.enter_context(HAS_FEEDBACK.set(True))
                stack.enter_context(FEEDBACK.set((feedback, ctx.invocation.spec.all_data)))
            return (yield from recorder.watch(ctx.run(overlay)))

    def conversation(self, ctx: NodeContext) -> list[BaseMessage]:
        """The history, then each rejected draft and its problems."""
        feedback = (message for rejection in ctx[_REJECTIONS] for message in rejection["messages"])
        return [*ctx.messages, *feedback]

    def hold(self, ctx: NodeContext, result: Result, recorder: ToolRecorder | None = None) -> Next:
        """Hand a result to `CHECK`, a node of its own so that no check makes a step run twice."""
        fault = result.reply and unfinished(result.reply)
        if fault and result.ending() == outcome("failed", fault):
            # `review` rejects such a reply, whether or not a pattern in between has noticed it.
            result = replace(result, outcome=amended(result.outcome, status="ok", reason=None))
        data = without_inline_thinking(result).to_data()
        seen = not_among(results_in(result.messages), recorder.results) if recorder else []
        saw_gate = bool(recorder and recorder.saw_gate)
        ctx[_HELD] = {"result": data, "unpublished": seen, "saw_gate": saw_gate}
        return CHECK

    def review(
        self, ctx: NodeContext, attempt: Attempt, texts: Sequence[str], faults: Sequence[str] = ()
    ) -> Flow[Attempt]:
        """Run the checks on `texts` of an attempt, unless it has `faults` already."""
        result = attempt.result
        if why := result.reply and unfinished(result.reply):
            cut_short: tuple[Status, str] | None = ("failed", why) if why != "cut_off" else None
            return replace(attempt, problems=[_UNFINISHED[why]], cut_short=cut_short)
        if faults:
            return replace(attempt, problems=faults)
        try:
            with showing([*ctx[_EVIDENCE], *attempt.unpublished]):
                problems, writes, _ = yield from self._findings(ctx, result, texts)
        except Stop as stop:
            unchecked = ["A limit was reached before the reply could be checked."]
            return replace(attempt, problems=unchecked, cut_short=("exhausted", stop.reason))
        result = replace(result, writes=[*result.writes, *writes])
        return replace(attempt, result=result, problems=problems)

    def latest(self, ctx: NodeContext) -> Attempt:
        data = ctx[_HELD]
        result = Result.from_data(data["result"])
        return Attempt(len(ctx[_REJECTIONS]) + 1, result, data["unpublished"], data["saw_gate"])

    def may_repeat(self, attempt: Attempt) -> bool:
        is_safe = attempt.result.status == "ok" and not (attempt.saw_gate or attempt.cut_short)
        return is_safe and attempt.number < self.max_attempts

    def repeat(self, ctx: NodeContext, attempt: Attempt) -> Next:
        """Reject the attempt and go round again."""
        withhold(ctx, attempt, keep_writes=attempt.had_effects)
        # Inside a dict, the draft stays off the `messages` stream.
        rejection = {"messages": _feedback(ctx, attempt)}
        ctx[_REJECTIONS] = [*ctx[_REJECTIONS], rejection]
        ctx[_EVIDENCE] = [*ctx[_EVIDENCE], *attempt.unpublished]
        return self.source

    def _findings(self, ctx: NodeContext, result: Result, texts: Sequence[str]) -> Flow[Findings]:
        if not self.checks:
            return Findings([], [])
        reply = result.reply
        is_answer = result.status in ANSWERED and "handoff" not in result.outcome
        answer = spoken_text(reply) if reply else _closing_text(ctx, result)
        parse = answer if is_answer else None
        state_after = partial(state_before_reply, ctx, result)
        return (yield from self.checks.run(texts, state_after, parse=parse))


def results_as_text(ctx: NodeContext, result: Result) -> list[str]:
    """What a step put in an `output_key`, which is checked as a reply is."""
    results = results_among(result.writes, output_keys(ctx.invocation.spec, result))
    return [as_text(value, str) for value in results]


def _closing_text(ctx: NodeContext, result: Result) -> str:
    """What stands for the reply of a step that has none."""
    return "\n\n".join(results_as_text(ctx, result)[-1:] or map(text_of, closing_results(result)))


def state_before_reply(ctx: NodeContext, result: Result, writes: Sequence[Write] = ()) -> Any:
    """The state as a step left it, with `writes`, less the reply that is under review."""
    reply = result.reply
    others = [message for message in result.messages if message is not reply]
    return ctx.view(replace(result, messages=others, writes=[*result.writes, *writes]))


def withhold(ctx: NodeContext, attempt: Attempt, *, keep_writes: bool) -> None:
    """Commit the record of what a rejected attempt did, and nothing that it said."""
    result = attempt.result
    rewrites_replies = words_in(Result(edits=result.edits), ctx.messages)
    edits = result.edits if keep_writes and not rewrites_replies else []
    said = reply_keys(ctx.invocation.spec, result)
    writes = [w for w in result.writes if w[0] == "outcomes" or (keep_writes and w[0] not in said)]
    ctx.keep(Result(records_of(result), edits, writes, result.outcome))


def give_up(ctx: NodeContext, attempt: Attempt, *, keep_writes: bool) -> None:
    """Withhold the last attempt, and leave no older result where its own would have gone."""
    withhold(ctx, attempt, keep_writes=keep_writes)
    result = attempt.result
    ctx.clear_results(also=output_keys(ctx.invocation.spec, result) & dict(result.writes).keys())


def _feedback(ctx: NodeContext, attempt: Attempt) -> list[BaseMessage]:
    lines = [FEEDBACK_OPENING]
    lines += (f"- {problem}" for problem in dict.fromkeys(attempt.problems))
    if secrets := secrets_in(attempt.problems):
        quoted = shorten(json.dumps(secrets, ensure_ascii=False), _MAX_REMINDER_CHARS)
        lines.append(f"The text that matches is: {quoted}")
    if attempt.unpublished and not tool_records(attempt.result.messages):  # a private transcript
        quoted = shorten(json.dumps(attempt.unpublished, ensure_ascii=False), _MAX_REMINDER_CHARS)
        lines.append(f"These tools have already run, and need not run again: {quoted}")
    lines.append("Write the whole reply again without the problems. Do not mention this message.")
    words = "\n\n".join(words_in(attempt.result, ctx.messages))
    draft = words or _closing_text(ctx, attempt.result)
    shown = ((AIMessage, draft), (HumanMessage, "\n".join(lines)))
    return [kind(text, id=f"{FEEDBACK_ID}{uuid.uuid4()}") for kind, text in shown if text]
