"""Generate, validate, and try again with the problems in view."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Unpack

from langchain_core.messages import BaseMessage, SystemMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.constants import END

from agentpatterns._base.bounds import calls, in_sequence
from agentpatterns._base.flow import Flow
from agentpatterns._base.functions import UserFunction
from agentpatterns._base.outcome import outcome
from agentpatterns._base.scope import ScopeKey
from agentpatterns._base.validation import require_count
from agentpatterns._checks.attempts import CHECK, Attempts, give_up, results_as_text
from agentpatterns._checks.kinds import Check, Checks
from agentpatterns._core.builder.fitting import send_fitted
from agentpatterns._core.builder.flow_node import FlowNode
from agentpatterns._core.builder.graph import Context, Graph
from agentpatterns._core.builder.node import Next, NodeContext
from agentpatterns._core.builder.options import GraphOptions
from agentpatterns._core.builder.pattern import APOLOGY, Pattern
from agentpatterns._core.limits.stop import Stop
from agentpatterns._core.limits.visibility import held
from agentpatterns._core.messages.cuts import Material
from agentpatterns._core.messages.history import prepare_history
from agentpatterns._core.messages.replies import spoken_text
from agentpatterns._core.models.chat import ChatModel, Model, as_chat_model, ask, is_chat_model
from agentpatterns._core.models.structured import format_instructions
from agentpatterns._core.models.tool_use import SystemPrompt, as_system_message, read_system_prompt
from agentpatterns._core.models.trimming import (
    TrimHistory,
    require_trim_history,
    trimmed,
    with_summaries,
)
from agentpatterns._core.state.message_changes import with_id
from agentpatterns._core.steps.kinds import Step
from agentpatterns._core.steps.result import Result
from agentpatterns._core.steps.spec import Var

_MODEL_NAME = re.compile(r"[a-z_]+:\S+")
_NO_WORDS = "The reply was empty, or called a tool. Answer in words."

_PROBLEMS = Var[list[str]]("_problems", [])  # those of the last attempt
_LAST_PROBLEMS = ScopeKey[Sequence[str]](())  # the same, while the step runs


def make_retry_loop(
    generate: Model | Step,
    validate: Check | Sequence[Check],
    *,
    max_attempts: int = 3,
    system_prompt: SystemPrompt = None,
    on_exhausted: Step = APOLOGY,
    trim_history: TrimHistory | None = None,
    input_key: str = "messages",
    output_key: str = "messages",
    **options: Unpack[GraphOptions[Context]],
) -> Graph[Context]:
    """Generate a reply, validate it, and try again until one passes.

    Each new attempt sees the rejected drafts, each followed by its problems as a user message.
    Only the accepted draft is published, whole: no other reaches `messages` or the `messages`
    stream. An agent that is retried keeps its tool results and its updates, so it need not repeat
    their effects. The updates of a rejected attempt that ran no tool are dropped.

    Only a step that ended `ok` and came to no approval gate and no form's `then` is run again. A
    cut-off draft, or a model's empty one, is a rejected attempt. A step that hands off has no draft
    to validate. The reply to a pending approval below is validated when that is resolved.

    Args:
        generate: A chat model, `"provider:name"`, or any step. A `str` of that form is refused if
            it gives no model, so that a misspelt provider is never sent as a fixed reply.
            A function may take `problems`: a list of those of the last attempt, at first empty.
        validate: One check or several, which all run on each draft. A check is
            `(text, state) -> None | str | list[str]`, sync or async, and gives the problems that it
            found. Its `state` is as the attempt left it, without the draft. A check may also be a
            Pydantic class: a model is shown its schema, the draft must parse into it, and the
            object goes to `structured_response`, which is `None` on a turn that has none. The other
            checks find it there, or `None` if the draft did not parse, and can check its fields.
        max_attempts: The most drafts in one turn.
        system_prompt: For a model: a `str`, a `SystemMessage`, or a function of state.
        on_exhausted: The step that replies when no draft passes.
        trim_history: For a model: a `Compact`, or `messages -> messages` to choose what it sees of
            earlier turns.
        input_key: The state key that holds the request: text, or any value that JSON can hold.
        output_key: The state key for the result. Unless it is `messages`, it gets the accepted text
            or the parsed object, or `None` if there is none, and no message is published.
        **options: See `GraphOptions`.

    Returns:
        A graph whose outcome has the details `attempts` and `problems` (those of the last attempt).
        Its status is:

        - the step's own, which is `ok` for a model, if the draft passed or the step did not end
          `ok`. Even then, a reply that fails a check is replaced by `on_exhausted`'s;
        - `exhausted`, with the reason `"max_attempts"`, or `"approval"` if the draft failed after
          an approval gate or a form's `then`;
        - `failed`, with the reason `"refused"`, if the model refused, or `"too_long"`, if the
          message cannot fit its window. It is not asked again.

    Example:
        >>> from agentpatterns.testing import ScriptedChatModel
        >>> def is_short(text, state):
        ...     return "Use three words at most." if len(text.split()) > 3 else None
        >>> model = ScriptedChatModel(["Our bread is baked fresh daily", "Baked fresh daily"])
        >>> result = make_retry_loop(model, is_short).invoke({"messages": "Write a slogan."})
        >>> [message.text for message in result["messages"]]
        ['Write a slogan.', 'Baked fresh daily']
        >>> result["outcome"]
        {'status': 'ok', 'reason': None, 'attempts': 2, 'problems': []}
    """
    require_count("max_attempts", max_attempts)
    require_trim_history(trim_history)
    prompt = read_system_prompt(system_prompt)
    attempts = Attempts("generate", Checks("validate", validate), max_attempts)
    if not attempts.checks:
        raise ValueError("validate is empty: give at least one check.")

    pattern = Pattern("retry_loop", input_key=input_key, output_key=output_key, **options)
    attempts.declare(pattern)
    pattern.declare(_PROBLEMS)
    is_model = is_chat_model(generate) or (
        isinstance(generate, str) and _MODEL_NAME.fullmatch(generate) is not None
    )
    if is_model:
        writer = _Writer(as_chat_model("generate", generate), prompt, trim_history, attempts)
        pattern.node("generate", writer.draft, to=[CHECK])
        one_draft = with_summaries(trim_history, calls(1, "draft"))
        pattern.gives.add("messages")
        if not callable(system_prompt):  # a function may take the request from another key
            pattern.needs.add("messages")
    elif system_prompt is None and trim_history is None:
        step, body = _with_problems(generate), partial(_generate, attempts)
        one_draft = pattern.step("generate", step, body, to=[CHECK]).bound
    else:
        raise ValueError(
            "system_prompt and trim_history apply only when generate is a model. "
            "Give them to the step that calls the model instead."
        )
    check = partial(_check, attempts, needs_words=is_model)
    pattern.node(CHECK, check, to=["generate", "on_exhausted", END])
    closing = pattern.closing("on_exhausted", on_exhausted)
    rewrap = partial(
        make_retry_loop, validate=validate, max_attempts=1, on_exhausted=on_exhausted, **options
    )
    return pattern.compile(
        bound=in_sequence(attempts.bound(one_draft), closing.bound),
        supersteps=2 * max_attempts + 1,
        rewrap={"generate": rewrap},
    )


@dataclass(frozen=True)
class _Writer:
    """A model in the place of the step."""

    model: ChatModel
    system_prompt: str | SystemMessage | UserFunction | None
    trim_history: TrimHistory | None
    attempts: Attempts

    def draft(self, ctx: NodeContext) -> Flow[Next]:
        prompt = self.system_prompt
        with held():  # either hook may call a model
            prompt = (yield from prompt(ctx.view())) if callable(prompt) else prompt
            history = yield from trimmed(self.trim_history, self.attempts.conversation(ctx))
        parts = [prompt, *map(format_instructions, self.attempts.checks.schemas)]
        system = [*map(as_system_message, parts)]

        def build(kept: list[BaseMessage]) -> list[BaseMessage]:
            return prepare_history(
                [*system, *kept], system=None, tools_bound=False, model=self.model
            )

        send = partial(ask, self.model)
        try:
            reply = yield from send_fitted(send, Material(history, build), self.trim_history)
            result = Result([with_id(reply)])
        except Stop as stop:
            result = Result(outcome=outcome("exhausted", stop.reason))
        return self.attempts.hold(ctx, result)


def _with_problems(generate: Any) -> Any:
    """The step, made to get `problems` if it is a function that takes them."""
    if isinstance(generate, Runnable) or not callable(generate):
        return generate
    offers = ("store", "writer", "problems")
    function = UserFunction("generate", generate, "state -> update or reply", offers=offers)
    if "problems" not in function.takes:
        return generate

    def flow(state: Any, config: RunnableConfig) -> Flow[Any]:
        return function(state, state=state, problems=[*_LAST_PROBLEMS.get()])

    return FlowNode("generate", flow)


def _generate(attempts: Attempts, ctx: NodeContext) -> Flow[Next]:
    with _LAST_PROBLEMS.set(ctx[_PROBLEMS]):
        return (yield from attempts.run(ctx))


def _check(attempts: Attempts, ctx: NodeContext, *, needs_words: bool) -> Flow[Next]:
    attempt = attempts.latest(ctx)
    result = attempt.result
    draft = (
        spoken_text(result.reply) if result.reply else "".join(results_as_text(ctx, result)[-1:])
    )
    is_finished = result.status == "ok" and "handoff" not in result.outcome
    if draft or is_finished:
        faults = [_NO_WORDS] if needs_words and not draft else []
        attempt = yield from attempts.review(ctx, attempt, [draft], faults)
    if not attempt.problems:
        ctx.keep(attempt.result)
        return attempt.ending()
    if attempts.may_repeat(attempt):
        ctx[_PROBLEMS] = list(map(str, attempt.problems))
        return attempts.repeat(ctx, attempt)
    give_up(ctx, attempt, keep_writes=attempt.had_effects)
    if result.status != "ok":
        return ctx.close_with("on_exhausted", attempt.ending())
    reason = "approval" if attempt.saw_gate else "max_attempts"
    return ctx.close_with("on_exhausted", attempt.ending("exhausted", reason))
