"""Holding a step's result until it passes its checks, and asking again when it does not."""

import json
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from agentpatterns._checks.kinds import Checks, Findings
from agentpatterns._checks.witness import ToolResult, Witness, not_among, results_in, showing
from agentpatterns._core.bounds import Bound, in_sequence, repeated
from agentpatterns._core.flow import Flow
from agentpatterns._core.outcome import Outcome, Status, outcome
from agentpatterns._core.pattern import Pattern
from agentpatterns._core.state.messages import with_id
from agentpatterns._core.state.reducers import Write
from agentpatterns._core.steps.drafts import (
    spoken_text,
    tool_records,
    without_inline_thinking,
    words_in,
)
from agentpatterns._core.steps.result import Result
from agentpatterns._core.stop import Stop
from agentpatterns._core.turn import Next, Turn
from agentpatterns._core.voice import held
from agentpatterns._models.history import FEEDBACK, shorten
from agentpatterns._models.replies import unfinished

CHECK = "check"  # the node that reviews a held result

_HELD = "_held"  # the latest result, and what its witness saw
_REJECTIONS = "_rejections"  # the draft and the feedback of each rejected attempt
_EVIDENCE = "_evidence"  # the unpublished tool results of those attempts

_ANSWERED = ("ok", "partial", "fallback")  # after any other status, a reply is only a notice
_UNFINISHED = {
    "cut_off": "The reply was cut off. Write a shorter one.",
    "refused": "The model refused to reply.",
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
        details: dict[str, Any] = {"attempts": self.number, "problems": list(self.problems)}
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
        pattern.scratch(_HELD)
        pattern.scratch(_REJECTIONS, [])
        pattern.scratch(_EVIDENCE, [])
        if self.checks.schemas:
            pattern.parses(self.checks.schemas[-1])

    def bound(self, source: Bound) -> Bound:
        return repeated(self.max_attempts, in_sequence(source, self.checks.bound), "max_attempts")

    def run_step(self, turn: Turn) -> Flow[Next]:
        """The body of `source`, if that is a step."""
        overlay = {"messages": self.conversation(turn)} if turn[_REJECTIONS] else None
        witness = Witness()
        with held(), showing(turn[_EVIDENCE]):
            result = yield from witness.watch(turn.run_step(overlay))
        unpublished = not_among(results_in(result.messages), witness.results)
        return self.hold(turn, result, unpublished, saw_gate=witness.saw_gate)

    def conversation(self, turn: Turn) -> list[BaseMessage]:
        """The history, then each rejected draft and its problems."""
        feedback = (message for rejection in turn[_REJECTIONS] for message in rejection["messages"])
        return [*turn.messages, *feedback]

    def hold(
        self, turn: Turn, result: Result, seen: Sequence[ToolResult] = (), *, saw_gate: bool = False
    ) -> Next:
        """Hand a result to `CHECK`, a node of its own so that no check makes a step run twice."""
        data = without_inline_thinking(result).to_data()
        turn.write(_HELD, {"result": data, "unpublished": list(seen), "saw_gate": saw_gate})
        return CHECK

    def review(
        self, turn: Turn, attempt: Attempt, texts: Sequence[str], faults: Sequence[str] = ()
    ) -> Flow[Attempt]:
        """Run the checks on `texts` of an attempt, unless it has `faults` already."""
        result = attempt.result
        if why := result.reply and unfinished(result.reply):
            cut_short: tuple[Status, str] | None = ("failed", why) if why == "refused" else None
            return replace(attempt, problems=[_UNFINISHED[why]], cut_short=cut_short)
        if faults:
            return replace(attempt, problems=faults)
        try:
            with showing([*turn[_EVIDENCE], *attempt.unpublished]):
                problems, writes = yield from self._findings(turn, result, texts)
        except Stop as stop:
            unchecked = ["A limit was reached before the reply could be checked."]
            return replace(attempt, problems=unchecked, cut_short=("exhausted", stop.reason))
        result = replace(result, writes=[*result.writes, *writes])
        return replace(attempt, result=result, problems=problems)

    def latest(self, turn: Turn) -> Attempt:
        data = turn[_HELD]
        result = Result.from_data(data["result"])
        return Attempt(len(turn[_REJECTIONS]) + 1, result, data["unpublished"], data["saw_gate"])

    def may_repeat(self, attempt: Attempt) -> bool:
        is_safe = attempt.result.status == "ok" and not (attempt.saw_gate or attempt.cut_short)
        return is_safe and attempt.number < self.max_attempts

    def repeat(self, turn: Turn, attempt: Attempt) -> Next:
        """Reject the attempt and go round again."""
        withhold(turn, attempt, keep_writes=attempt.had_effects)
        # Inside a dict, the draft stays off the `messages` stream.
        rejection = {"messages": _feedback(attempt, turn.messages)}
        turn.write(_REJECTIONS, [*turn[_REJECTIONS], rejection])
        turn.write(_EVIDENCE, [*turn[_EVIDENCE], *attempt.unpublished])
        return self.source

    def _findings(self, turn: Turn, result: Result, texts: Sequence[str]) -> Flow[Findings]:
        if not self.checks:
            return Findings([], [])
        reply = result.reply
        is_answer = result.status in _ANSWERED and "handoff" not in result.outcome
        parse = (spoken_text(reply) if reply else "") if is_answer else None
        state_after = partial(state_before_reply, turn, result)
        return (yield from self.checks.run(texts, state_after, parse=parse))


def state_before_reply(turn: Turn, result: Result, writes: Sequence[Write] = ()) -> Any:
    """The state as a step left it, with `writes`, less the reply that is under review."""
    reply = result.reply
    others = [message for message in result.messages if message is not reply]
    return turn.view(replace(result, messages=others, writes=[*result.writes, *writes]))


def withhold(turn: Turn, attempt: Attempt, *, keep_writes: bool) -> None:
    """Commit the record of what a rejected attempt did, and nothing that it said."""
    result = attempt.result
    rewrites_replies = words_in(Result(edits=result.edits), turn.messages)
    edits = result.edits if keep_writes and not rewrites_replies else []
    writes = [
        (key, value)
        for key, value in result.writes
        if key == "outcomes" or (keep_writes and key != "structured_response")
    ]
    turn.commit(Result(tool_records(result.messages), edits, writes, result.outcome))


def _feedback(attempt: Attempt, history: Sequence[BaseMessage]) -> list[BaseMessage]:
    lines = ["That reply was not sent, because of these problems:"]
    lines += (f"- {problem}" for problem in attempt.problems)
    if attempt.unpublished and not tool_records(attempt.result.messages):  # a private transcript
        quoted = shorten(json.dumps(attempt.unpublished, ensure_ascii=False), _MAX_REMINDER_CHARS)
        lines.append(f"These tools have already run, and need not run again: {quoted}")
    lines.append("Write the whole reply again without the problems. Do not mention this message.")
    draft = "\n\n".join(words_in(attempt.result, history))
    shown = (AIMessage(draft), HumanMessage("\n".join(lines)))
    return [with_id(message, f"{FEEDBACK}{uuid.uuid4()}") for message in shown if message.content]
