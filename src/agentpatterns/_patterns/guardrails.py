"""The single exit: check what comes in, hold what goes out until it passes, and sign it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Unpack

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langgraph.constants import END

from agentpatterns._base.bounds import in_sequence, unknown
from agentpatterns._base.errors import InvalidStepResultError
from agentpatterns._base.flow import Flow
from agentpatterns._base.functions import UserFunction
from agentpatterns._base.outcome import outcome
from agentpatterns._base.stored import WHOLE_MESSAGE
from agentpatterns._base.validation import require_choice, require_count
from agentpatterns._checks.attempts import (
    CHECK,
    Attempt,
    Attempts,
    give_up,
    results_as_text,
    state_before_reply,
)
from agentpatterns._checks.kinds import Check, Checks, without_secrets
from agentpatterns._checks.said import (
    Rewrite,
    closing_words,
    each_string,
    output_keys,
    readings,
    records_of,
    redacted,
    reply_keys,
    rewritten,
    texts_in,
    without_reasoning,
)
from agentpatterns._checks.tool_recorder import ToolRecorder, showing
from agentpatterns._checks.user_input import (
    examining,
    new_user_messages,
    note_for,
    replace_message,
    request_key,
)
from agentpatterns._core.builder.graph import Context, Graph
from agentpatterns._core.builder.node import ENDING, Next, NodeContext
from agentpatterns._core.builder.options import GraphOptions
from agentpatterns._core.builder.pattern import Pattern
from agentpatterns._core.limits.stop import Stop
from agentpatterns._core.limits.visibility import held, is_heard, mark_spoken
from agentpatterns._core.messages.reading import with_text
from agentpatterns._core.messages.replies import spoken_text
from agentpatterns._core.state.message_changes import with_id
from agentpatterns._core.steps.data_keys import as_text, results_among
from agentpatterns._core.steps.kinds import Step
from agentpatterns._core.steps.result import Result
from agentpatterns._core.steps.spec import Var
from agentpatterns._langgraph.graphs import overwrite
from agentpatterns._streaming.sentences import SentenceGate, Verdict, say_rest

BLOCKED = "Sorry, I cannot help with that."

# What was shown sentence by sentence: `shown`, `keys` and `problems`, as the gate had them.
_RELEASED = Var[dict[str, Any]]("_released", {})


def make_guardrails(
    step: Step,
    *,
    input_checks: Check | Sequence[Check] = (),
    output_checks: Check | Sequence[Check] = (),
    redact_input: Callable[..., Any] | None = None,
    redact_output: Callable[..., Any] | None = None,
    release: Literal["whole", "sentence"] = "whole",
    max_attempts: int = 1,
    finalize: Callable[..., Any] | None = None,
    on_blocked: Step = BLOCKED,
    **options: Unpack[GraphOptions[Context]],
) -> Graph[Context]:
    """Give a step a single exit, through which nothing leaves unchecked.

    The user's message is redacted and checked before the step sees it. A message that is rejected
    is replaced in the thread by a neutral note, so no model gets it on a later turn either.

    The step's output is held until it passes. Blocked text reaches neither `messages`, nor the
    `messages` stream, nor `stream_reply`. What the step did stands: its tool calls and their
    results are published without the words around them, and its updates to other keys are kept. A
    model's reasoning is removed, not checked. With no `output_checks`, `redact_output` or
    `finalize`, nothing is held and the reply streams as tokens. Debugging streams, traces and
    checkpoints do show drafts, and the message as the user sent it.

    A check is `(text, state) -> None | str | list[str]`, sync or async, and gives the problems that
    it found; `agentpatterns.checks` has common ones. It may also be a Pydantic class that the
    message or the final reply must parse into; the object goes to `structured_response`, where
    the checks beside it find it (`None` if the text did not parse).

    Args:
        step: What to guard.
        input_checks: Run on each user message that has had no reply, before the step. A message
            with no text, or none at all, is checked as `""`. They also run on the request under the
            step's `input_key`.
        output_checks: Run on each assistant message that the step adds or rewrites, words before a
            tool call included, however the step ended. They also run on a tool result that ends the
            turn, but on no other. Their `state` is as the step left it, without its final reply.
            They also guard the action of a pending approval below, when it is resolved.
        redact_input: `(text, state) -> str`, sync or async. It rewrites the user's message in the
            thread, before the checks and the step. It may be given text that it has rewritten.
        redact_output: The same for all that `output_checks` read, before they run, and for the
            strings in `structured_response` and in the step's `output_key`.
        release: With `"sentence"`, `stream_reply` and `stream_turn` show each sentence once the
            text up to its end has passed. The checks then get the `state` from before the step. The
            first failure stops the step, `on_blocked` replies, and there is no second attempt.
        max_attempts: How often the step may run. It is run again as in `make_retry_loop`: only if
            it ended `ok` and came to no approval gate and no form's `then`.
        finalize: `(text, state) -> str`, sync or async. It edits the final reply once, whatever the
            status and `on_blocked`'s too, so a signature appears once. Its result is not checked.
            Earlier messages of the turn are not edited: keep text out of those with a check.
        on_blocked: The step that replies in place of what was blocked. Its reply is neither
            checked nor redacted.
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
    require_choice("release", release, ("whole", "sentence"))
    by_sentence = release == "sentence"
    checks = Checks("output_checks", output_checks)
    if by_sentence and checks.schemas:
        raise ValueError(
            'release="sentence" shows a reply before its end, so output_checks cannot have a '
            'Pydantic class. Use release="whole".'
        )
    attempts = Attempts("step", checks, 1 if by_sentence else max_attempts)
    entrance = _Entrance(
        Checks("input_checks", input_checks), _editor("redact_input", redact_input)
    )
    exit = _Exit(
        attempts,
        _editor("redact_output", redact_output),
        _editor("finalize", finalize),
        by_sentence,
    )

    pattern = Pattern("guardrails", **options)
    attempts.declare(pattern)
    pattern.declare(_RELEASED)
    if entrance.checks.schemas:
        pattern.parses(entrance.checks.schemas[-1])
    if entrance.redact:  # a node of its own, so that it holds even if a check raises
        pattern.node("redact", entrance.rewrite, to=["admit" if entrance.checks else "step"])
    if entrance.checks:
        pattern.node("admit", entrance.admit, to=["step", "on_blocked"])
    child = pattern.step("step", step, exit.run, to=[CHECK])
    again = ["step"] if attempts.max_attempts > 1 else []
    pattern.node(CHECK, exit.check, to=[*again, "on_blocked", END])
    blocked = pattern.closing("on_blocked", on_blocked, exit.block)

    bounds = [entrance.checks.bound, attempts.bound(child.bound), blocked.bound]
    if by_sentence and checks.bound.model_calls:
        bounds.append(unknown("a judge for each sentence"))
    finalized = partial(make_guardrails, finalize=finalize, **options)
    return pattern.compile(
        bound=in_sequence(*bounds),
        supersteps=2 * attempts.max_attempts + 2 + bool(entrance.redact),
        rewrap={
            # An approved action has no input to check, and must never run twice.
            "step": partial(
                finalized,
                output_checks=output_checks,
                redact_output=redact_output,
                on_blocked=on_blocked,
            ),
            "on_blocked": finalized,
        },
    )


@dataclass(frozen=True)
class _Editor:
    """A user's function that rewrites a text."""

    argument: str
    function: UserFunction

    def __call__(self, text: str, *, state: Any) -> Flow[str]:
        with held():  # it may call a model
            edited = yield from self.function(text, state)
        if not isinstance(edited, str):
            raise InvalidStepResultError(
                f"{self.argument} gave a {type(edited).__name__}. Return the new text, as a str."
            )
        return edited


def _editor(argument: str, function: Callable[..., Any] | None) -> _Editor | None:
    if function is None:
        return None
    return _Editor(argument, UserFunction(argument, function, "text, state -> str"))


@dataclass(frozen=True)
class _Entrance:
    """The nodes before the step."""

    checks: Checks
    redact: _Editor | None

    def rewrite(self, ctx: NodeContext) -> Flow[Next]:
        assert self.redact
        redact = partial(self.redact, state=ctx.view())
        # If a turn raised under another graph, its message is in that graph's thread as it came.
        messages = new_user_messages(ctx.messages, past_tool_calls=True)
        with examining(ctx, messages):
            for message in messages:
                if (new := (yield from _redacted_message(message, redact))) != message:
                    yield from replace_message(ctx, message, new)
        if key := request_key(ctx):
            request = yield from each_string(ctx.state[key], redact)
            ctx.write(key, overwrite(request) if ctx.keys.reducers[key] else request)
        return "admit" if self.checks else "step"

    def admit(self, ctx: NodeContext) -> Flow[Next]:
        messages = asked = new_user_messages(ctx.messages)
        if key := request_key(ctx):
            asked = [*messages, HumanMessage(as_text(ctx.state[key], str))]
        with examining(ctx, messages):
            problems, writes, failed = yield from self.checks.run(
                [text for message in asked for text in readings(message)] or [""],
                lambda parsed: ctx.view(Result(writes=parsed)),
                parse=readings(asked[-1])[0] if asked else "",
            )
        if not problems:
            ctx.keep(Result(writes=writes))
            return "step"
        for message in messages:
            if any(text in failed for text in readings(message)):
                yield from replace_message(ctx, message, note_for(message))
        ctx.clear_results()
        ending = outcome("rejected", "input_checks", attempts=0, problems=without_secrets(problems))
        return ctx.close_with("on_blocked", ending)


def _redacted_message(message: BaseMessage, redact: Rewrite) -> Flow[BaseMessage]:
    new = yield from rewritten(message, redact)
    if not (whole := new.response_metadata.get(WHOLE_MESSAGE)):  # a router's, for its route
        return new
    metadata = {**new.response_metadata, WHOLE_MESSAGE: (yield from redact(whole))}
    return new.model_copy(update={"response_metadata": metadata})


@dataclass(frozen=True)
class _Exit:
    """The step's node, and those after it."""

    attempts: Attempts
    redact: _Editor | None
    finalize: _Editor | None
    by_sentence: bool

    def run(self, ctx: NodeContext) -> Flow[Next]:
        recorder = ToolRecorder()
        step = self.attempts.run_step(ctx, recorder)
        if self.by_sentence and self._holds and is_heard():
            gate = SentenceGate(partial(self._judge_opening, ctx, recorder))
            result = yield from gate.watch(step)
            problems = without_secrets(gate.problems)
            ctx[_RELEASED] = {"shown": gate.shown, "keys": gate.keys, "problems": problems}
        else:
            with self._holding():
                result = yield from step
        if self._reads:
            yield from ctx.invocation.turn.hold_results(closing_words(result), is_held=True)
        return self.attempts.hold(ctx, result, recorder)

    def check(self, ctx: NodeContext) -> Flow[Next]:
        attempt = self.attempts.latest(ctx)
        if problems := ctx[_RELEASED].get("problems"):
            return self._reject(ctx, replace(attempt, problems=problems), ctx[_RELEASED]["shown"])
        if self.redact:
            redact = partial(self.redact, state=state_before_reply(ctx, attempt.result))
            with _keeping_records(ctx, attempt.result):
                keys = reply_keys(ctx.invocation.spec, attempt.result)
                result = yield from redacted(attempt.result, ctx.messages, keys, redact)
            attempt = replace(attempt, result=result)
        texts = [*texts_in(attempt.result, ctx.messages), *results_as_text(ctx, attempt.result)]
        attempt = yield from self.attempts.review(ctx, attempt, texts)
        if not attempt.problems:
            if self._reads:
                attempt = replace(attempt, result=without_reasoning(attempt.result))
                words = closing_words(attempt.result)
                yield from ctx.invocation.turn.hold_results(words, is_held=False)
            yield from self._release(ctx, attempt.result)
            return attempt.ending()
        if self.attempts.may_repeat(attempt):
            return self.attempts.repeat(ctx, attempt)
        return self._reject(ctx, attempt, {})

    def block(self, ctx: NodeContext) -> Flow[Next]:
        with self._holding():
            result = yield from ctx.run()
        yield from self._release(ctx, result)
        return ctx[ENDING]

    @property
    def _reads(self) -> bool:
        return bool(self.attempts.checks or self.redact)

    @property
    def _holds(self) -> bool:
        return self._reads or bool(self.finalize)

    def _holding(self) -> AbstractContextManager[None]:
        return held() if self._holds else nullcontext()

    def _judge_opening(
        self, ctx: NodeContext, recorder: ToolRecorder, reply: BaseMessage
    ) -> Flow[Verdict]:
        state = ctx.view()
        if self.redact:
            reply = yield from rewritten(reply, partial(self.redact, state=state))
        with showing(recorder.results):
            found = yield from self.attempts.checks.run(
                readings(reply), lambda _: state, parse=None
            )
        return Verdict(spoken_text(reply), found.problems)

    def _reject(self, ctx: NodeContext, attempt: Attempt, shown: Mapping[str, str]) -> Next:
        give_up(ctx, attempt, keep_writes=True)
        seen = [with_id(AIMessage(text)) for text in shown.values()]
        mark_spoken(seen)
        ctx.publish(seen)
        return ctx.close_with("on_blocked", attempt.ending("rejected", "output_checks"))

    def _release(self, ctx: NodeContext, result: Result) -> Flow[None]:
        keys = ctx[_RELEASED].get("keys", {})
        mark_spoken([message for message in result.messages if message.id in keys])
        if self.finalize and (reply := result.reply):
            with _keeping_records(ctx, result):
                state = state_before_reply(ctx, result)
                text = yield from self.finalize(spoken_text(reply), state=state)
            if reply.id in keys:
                say_rest(keys[reply.id], spoken_text(reply), text.strip())
            final = with_text(reply, text)
            result = replace(result, messages=[final if m is reply else m for m in result.messages])
        elif self.finalize:
            result = yield from _with_final_result(ctx, result, self.finalize)
        ctx.keep(result)


def _with_final_result(ctx: NodeContext, result: Result, finalize: _Editor) -> Flow[Result]:
    """The last text that went to an `output_key` is the final reply of a step that has none."""
    keys = output_keys(ctx.invocation.spec, result)
    match results_among(result.writes, keys):
        case [*_, str(text)]:
            with _keeping_records(ctx, result):
                final = yield from finalize(text, state=state_before_reply(ctx, result))
            writes = [(k, final if k in keys and v is text else v) for k, v in result.writes]
            return replace(result, writes=writes)
    return result


@contextmanager
def _keeping_records(ctx: NodeContext, result: Result) -> Iterator[None]:
    """If a budget refuses an editor its model, what the step did stands and its words do not."""
    try:
        yield
    except Stop:
        said = reply_keys(ctx.invocation.spec, result)
        writes = [w for w in result.writes if w[0] not in said]
        ctx.keep(Result(records_of(result), [], writes, result.outcome))
        raise
