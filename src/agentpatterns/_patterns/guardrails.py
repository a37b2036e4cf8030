"""The single exit: check what comes in, hold what goes out until it passes, and sign it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import dropwhile, takewhile
from typing import Any, Unpack

from langchain_core.messages import BaseMessage, HumanMessage
from langgraph.constants import END

from agentpatterns._base.bounds import in_sequence
from agentpatterns._base.errors import InvalidStepResultError
from agentpatterns._base.flow import Flow, call
from agentpatterns._base.outcome import outcome
from agentpatterns._base.validation import require_count, require_text_and_state
from agentpatterns._checks.attempts import CHECK, Attempts, state_before_reply, withhold
from agentpatterns._checks.kinds import Check, Checks
from agentpatterns._core.builder.graph import Context, Graph
from agentpatterns._core.builder.node import ENDING, Next, NodeContext
from agentpatterns._core.builder.pattern import GraphOptions, Pattern
from agentpatterns._core.limits.stop import Stop
from agentpatterns._core.limits.visibility import held
from agentpatterns._core.messages.history import without_feedback
from agentpatterns._core.messages.reading import with_text
from agentpatterns._core.messages.replies import spoken_text
from agentpatterns._core.steps.drafts import tool_records, words_in
from agentpatterns._core.steps.kinds import Step
from agentpatterns._core.steps.result import Result

BLOCKED = "Sorry, I cannot help with that."


def make_guardrails(
    step: Step,
    *,
    input_checks: Check | Sequence[Check] = (),
    output_checks: Check | Sequence[Check] = (),
    max_attempts: int = 1,
    finalize: Callable[[str, Any], Any] | None = None,
    on_blocked: Step = BLOCKED,
    **options: Unpack[GraphOptions[Context]],
) -> Graph[Context]:
    """Give a step a single exit, through which nothing leaves unchecked.

    The step's output is held until it passes, so a guarded reply is streamed whole. Blocked text
    reaches neither `messages`, nor the `messages` stream, nor `stream_reply`. What the step did
    stands: its tool calls and their results are published without the words around them, and its
    updates to other keys are kept. Inline `<think>` blocks are removed, not checked. Debugging
    streams, traces and checkpoints do show drafts.

    A check is `(text, state) -> None | str | list[str]`, sync or async, and gives the problems that
    it found; `agentpatterns.checks` has common ones. It may also be a Pydantic class that the
    message or the final reply must parse into; the object goes to `structured_response`, where
    the checks beside it find it (`None` if the text did not parse).

    Args:
        step: What to guard.
        input_checks: Run on each new user message, before the step. A message with no text, or
            none at all, is checked as `""`.
        output_checks: Run on each assistant message that the step adds or rewrites, words before a
            tool call included, however the step ended. Their `state` is as the step left it,
            without its final reply. They also guard the action of a pending approval below, when
            it is resolved.
        max_attempts: How often the step may run. It is run again as in `make_retry_loop`: only if
            it ended `ok` and came to no approval gate.
        finalize: `(text, state) -> str`, sync or async. It edits the final reply once, whatever the
            status and `on_blocked`'s too, so a signature appears once. Its result is not checked.
            Earlier messages of the turn are not edited: keep text out of those with a check.
        on_blocked: The step that replies in place of what was blocked. Its reply is not checked.
        **options: See `GraphOptions`.

    Returns:
        A graph whose outcome has the details `attempts` and `problems` (those of the last attempt).
        Its status is the step's own if all checks passed, and otherwise:

        - `rejected`, with the reason `"input_checks"` or `"output_checks"`. A reply that was cut
          off never passes;
        - `failed`, with the reason `"refused"`, if the reply was a model's refusal;
        - `exhausted`, if an enclosing budget left nothing for a check. The output is withheld.

    Example:
        >>> from agentpatterns import checks
        >>> guarded = make_guardrails(
        ...     "You will get a full refund.",
        ...     output_checks=[checks.forbid("refund")],
        ...     on_blocked="A teammate will reply.",
        ...     finalize=lambda text, state: f"{text} - Team Crumb",
        ... )
        >>> result = guarded.invoke({"messages": "My cake is late."})
        >>> result["messages"][-1].text, result["outcome"]["status"]
        ('A teammate will reply. - Team Crumb', 'rejected')
    """
    require_count("max_attempts", max_attempts)
    if finalize is not None:
        require_text_and_state("finalize", finalize, "str")
    attempts = Attempts("step", Checks("output_checks", output_checks), max_attempts)
    guard = _Guard(Checks("input_checks", input_checks), attempts, finalize)

    pattern = Pattern("guardrails", **options)
    attempts.declare(pattern)
    if guard.input_checks.schemas:
        pattern.parses(guard.input_checks.schemas[-1])
    if guard.input_checks:
        pattern.node("admit", guard.admit, to=["step", "on_blocked"])
    child = pattern.step("step", step, attempts.run, to=[CHECK])
    again = ["step"] if max_attempts > 1 else []
    pattern.node(CHECK, guard.check, to=[*again, "on_blocked", END])
    pattern.declare(ENDING)
    blocked = pattern.step("on_blocked", on_blocked, guard.block)

    finalized = partial(make_guardrails, finalize=finalize, **options)
    return pattern.compile(
        bound=in_sequence(guard.input_checks.bound, attempts.bound(child.bound), blocked.bound),
        supersteps=2 * max_attempts + 2,
        rewrap={
            # An approved action has no input to check, and must never run twice.
            "step": partial(finalized, output_checks=output_checks, on_blocked=on_blocked),
            "on_blocked": finalized,
        },
    )


@dataclass(frozen=True)
class _Guard:
    input_checks: Checks
    attempts: Attempts
    finalize: Callable[[str, Any], Any] | None

    def admit(self, ctx: NodeContext) -> Flow[Next]:
        texts = _latest_user_texts(ctx.messages) or [""]
        problems, writes = yield from self.input_checks.run(
            texts, lambda parsed: ctx.view(Result(writes=parsed)), parse=texts[-1]
        )
        if problems:
            ending = outcome("rejected", "input_checks", attempts=0, problems=problems)
            return ctx.close_with("on_blocked", ending)
        ctx.keep(Result(writes=writes))
        return "step"

    def check(self, ctx: NodeContext) -> Flow[Next]:
        attempt = self.attempts.latest(ctx)
        texts = words_in(attempt.result, ctx.messages)
        attempt = yield from self.attempts.review(ctx, attempt, texts)
        if not attempt.problems:
            yield from self._release(ctx, attempt.result)
            return attempt.ending()
        if self.attempts.may_repeat(attempt):
            return self.attempts.repeat(ctx, attempt)
        withhold(ctx, attempt, keep_writes=True)
        return ctx.close_with("on_blocked", attempt.ending("rejected", "output_checks"))

    def block(self, ctx: NodeContext) -> Flow[Next]:
        with held():
            result = yield from ctx.run()
        yield from self._release(ctx, result)
        return ctx[ENDING]

    def _release(self, ctx: NodeContext, result: Result) -> Flow[None]:
        if self.finalize and (reply := result.reply):
            state = state_before_reply(ctx, result)
            try:
                with held():
                    text = yield from call(self.finalize, spoken_text(reply), state)
            except Stop:  # it called a model that a budget refused
                ctx.keep(replace(result, messages=tool_records(result.messages)))
                raise
            if not isinstance(text, str):
                raise InvalidStepResultError(
                    f"finalize gave a {type(text).__name__}. Return the text to send, as a str."
                )
            final = with_text(reply, text)
            result = replace(result, messages=[final if m is reply else m for m in result.messages])
        ctx.keep(result)


def _latest_user_texts(messages: Sequence[BaseMessage]) -> list[str]:
    """The last user message and those sent with it, so that none slips in behind another."""
    newest_first = reversed(without_feedback(messages))
    from_last = dropwhile(lambda message: not isinstance(message, HumanMessage), newest_first)
    together = takewhile(lambda message: isinstance(message, HumanMessage), from_last)
    return [str(message.text) for message in together][::-1]
