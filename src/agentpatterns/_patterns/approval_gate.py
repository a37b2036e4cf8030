"""A step that runs only once a person has approved it."""

import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, Literal, Unpack

from langgraph.constants import END

from agentpatterns._approval.decisions import Request, Terms, details_of
from agentpatterns._approval.filing import ThreadRequests
from agentpatterns._approval.gate_path import ACTION, GATE, ON_REJECTED, path_to_here, unsaved_keys
from agentpatterns._approval.identity import GateIdentity
from agentpatterns._approval.late_update import note_baseline
from agentpatterns._approval.outdated import Describer, Undo, refuse_unless_still_exempt
from agentpatterns._approval.pause import (
    MUST_ASK,
    approved_args,
    await_verdict,
    check_edit,
    close_request,
    has_finished,
    rejection_in,
    run_action,
)
from agentpatterns._base.bounds import any_of
from agentpatterns._base.errors import MisuseError
from agentpatterns._base.flow import Flow
from agentpatterns._base.functions import UserFunction
from agentpatterns._base.outcome import outcome
from agentpatterns._base.validation import require_choice, require_number
from agentpatterns._base.values import same
from agentpatterns._core.builder.graph import Context, Graph
from agentpatterns._core.builder.node import ENDING, Next, NodeContext
from agentpatterns._core.builder.options import GraphOptions
from agentpatterns._core.builder.pattern import Pattern
from agentpatterns._core.messages.history import last_user_message
from agentpatterns._core.state.keys import READ_ENCLOSING
from agentpatterns._core.steps.handoff import ACTIVE_AGENT
from agentpatterns._core.steps.kinds import Step, as_child
from agentpatterns._core.steps.spec import Var
from agentpatterns._core.turns.attempts import key_from_step, lasting_identity
from agentpatterns._core.turns.idempotency import key_in_task
from agentpatterns._langgraph.runs import checkpoints_saved

REVIEW, ON_PENDING = "review", "on_pending"

_KEY = Var[Any]("_key", None)
_REQUEST = Var[Request | None]("_request", None)  # None if the action needs no approval
# The gate whose `when` said so: its name and code or, from version 0.1, only its name.
_EXEMPTED_BY = Var[dict[str, Any] | str | None]("_exempted_by", None)
_LIBRARY_KEYS = ("messages", "outcome", "outcomes", ACTIVE_AGENT)


def make_approval_gate(
    action: Step,
    *,
    when: Callable[..., Any] | None = None,
    describe: Callable[..., Any] | None = None,
    mode: Literal["interrupt", "pending"] = "interrupt",
    expires_after: float | None = None,
    on_rejected: Step = "Sorry, that was not approved.",
    on_pending: Step = "That needs approval, so I have passed it on. You will hear back here.",
    **options: Unpack[GraphOptions[Context]],
) -> Graph[Context]:
    """Run `action` only after a person approves it, with exactly what they saw or edited.

    List requests with `pending_approvals` or `list_approvals`. Decide them with `resolve_approval`,
    or with `Command(resume={request_id: decision})`, which also resolves a filed request when the
    outermost graph is a pattern. The pause has the `per_call` payload of LangChain's
    `HumanInTheLoopMiddleware`. A decision is `approve`, `reject` or, if the request has `args`,
    `edit`. Anything else raises `InvalidDecisionError` and leaves the request open. Nothing that
    the user writes is ever a decision.

    An approved action can run more than once, if it raises or its process dies. It has the same
    `idempotency_key()` each time: pass that to whatever has the effect.

    A decision runs only the gate that asked for it. A gate is known by its `name` or, if it was
    given none, by its action's name and code. If a deploy or a resume puts another gate in its
    place, an approval raises and runs nothing. If one node invokes several gates in an order that
    can change, give each a node or a `Send` of its own.

    Args:
        action: The step to guard.
        when: `state -> bool`. Only `False` skips the review; `None` does not. It is asked again
            only if such an action has paused or raised, and the state was then updated.
        describe: `state -> str`, the text for the reviewer; or `state -> dict`, the request's
            `args`. Those are state keys, laid over the state that the action gets. An edit may
            change any of them, and nothing else; its values must fit their keys' types.
            Without it, `args` has all the state's own keys, and the text has the user's message
            and any object that an enclosing pattern has parsed.
        mode: `"interrupt"` pauses the run, and a new user message cancels the request.
            `"pending"` files the request and ends the turn, so that the conversation goes on. It
            needs a store too, and a gate that `get_graph(xray=True)` shows. An open request of
            this thread and gate with equal `args` and text is reused, unless `describe` gives a
            string. The action of a filed request cannot pause, but may hold a pending gate.
        expires_after: Seconds after which the request is no longer listed and decisions are stale.
            Resuming a run that is paused at it then runs `on_rejected`, with the reason `expired`.
        on_rejected: Runs in place of the action.
        on_pending: Runs when a request has been filed.
        **options: See `GraphOptions`. `name` is also the name in the request, and is by default
            the action's. Keep it while requests are open.

    Returns:
        A graph that ends as the action does, or `rejected` (the reason is the reviewer's message),
        or `pending` (with the detail `request_id`). The detail `approvals` lists each decision as
        `{"id", "type", "by", "at"}`, and passes up through enclosing patterns. A request that a
        new message cancelled is listed in that turn's outcome, with the type `cancelled`.

    Example:
        >>> from langgraph.checkpoint.memory import InMemorySaver
        >>> from langgraph.types import Command
        >>> from agentpatterns import PatternState
        >>> class Refund(PatternState):
        ...     amount: int
        >>> gate = make_approval_gate(
        ...     lambda state: f"Refunded Rs {state['amount']}.",
        ...     when=lambda state: state["amount"] > 500,
        ...     describe=lambda state: {"amount": state["amount"]},
        ...     state_schema=Refund,
        ...     checkpointer=InMemorySaver(),
        ... )
        >>> config = {"configurable": {"thread_id": "1"}}
        >>> [pause] = gate.invoke({"amount": 1200}, config)["__interrupt__"]
        >>> pause.value["args"]
        {'amount': 1200}
        >>> edit = {"type": "edit", "edited_action": {"args": {"amount": 600}}}
        >>> gate.invoke(Command(resume={pause.id: edit}), config)["messages"][-1].text
        'Refunded Rs 600.'
    """
    condition = UserFunction.optional("when", when, "state -> bool")
    description = UserFunction.optional("describe", describe, "state -> str | dict")
    require_choice("mode", mode, ("interrupt", "pending"))
    require_number("expires_after", expires_after, above=0)
    pattern = Pattern(GATE, **options)
    gate = GateIdentity.of(action, options.get("name"))
    review = _Review(gate, condition, description, expires_after, files=mode == "pending")
    pattern.declare(_KEY, _REQUEST, _EXEMPTED_BY)
    pattern.node(REVIEW, review.begin, to=[ACTION, ON_PENDING] if review.files else [ACTION])
    steps = [
        pattern.step(ACTION, action, partial(_act, review), to=[ON_REJECTED, END]),
        pattern.closing(ON_REJECTED, on_rejected),
    ]
    if review.files:
        steps.append(pattern.closing(ON_PENDING, on_pending, _tell_of_filing))
    else:
        as_child(ON_PENDING, on_pending)  # unused in this mode, but a wrong one is still wrong
    bound = any_of(*(step.bound for step in steps))
    return pattern.compile(bound=bound, supersteps=3, handle=gate)


@dataclass(frozen=True)
class _Review:
    """Makes the request in a superstep of its own, so that a resume cannot change it."""

    gate: GateIdentity
    when: UserFunction | None
    describe: UserFunction | None
    expires_after: float | None
    files: bool

    def begin(self, ctx: NodeContext) -> Flow[Next]:
        # Even with no decision in it, the detail keeps a guard from running the action again.
        ctx.pass_up({"approvals": []})
        if (yield from self.is_exempt(ctx)) and self.gate.name not in MUST_ASK.get():
            ctx[_KEY] = key_from_step() or (yield from _key(ctx))
            ctx[_EXEMPTED_BY] = asdict(self.gate)
            return ACTION
        description, args, shown = yield from self._described(ctx, self._state(ctx, Undo()), {})
        request = yield from self._request(ctx, description, args)
        if self.files:
            yield from checkpoints_saved()  # or a crash would file it again, under another key
            request_id = yield from _requests_to_file_in().file(request, path_to_here(), shown)
            return ctx.close_with(ON_PENDING, outcome("pending", request_id=request_id))
        ctx[_KEY] = request["key"]
        ctx[_REQUEST] = request
        return ACTION

    def is_exempt(self, ctx: NodeContext) -> Flow[bool]:
        return self.when is not None and (yield from self.when(ctx.view())) is False

    def describer(self, ctx: NodeContext, args: Mapping[str, Any]) -> Describer | None:
        """After an update the action gets the stored `args`, but the rest of the state is new.

        A dict from `describe` shows only those `args`. Any other description is made again.
        """

        def describe(state: Any) -> Flow[str]:
            return (yield from self._described(ctx, state, args))[0]

        return None if self.describe and args else Describer(partial(self._state, ctx), describe)

    def _state(self, ctx: NodeContext, undo: Undo) -> Any:
        """The default shows the whole state, to which a decision may add a key or a message."""
        before = undo(ctx.state)
        if self.describe:
            return ctx.keys.view(before)
        said = before.get("messages", [])
        only_adds = undo.came_with_decision and same(said, ctx.messages[: len(said)])
        return ctx.state if only_adds else before

    def _request(self, ctx: NodeContext, description: str, args: dict[str, Any]) -> Flow[Request]:
        name, code = self.gate.name, self.gate.code
        terms = Terms(
            allowed=["approve", "edit", "reject"] if args else ["approve", "reject"],
            name=None if self.files else name,  # a filed request has no payload to match
            editable=list(args),
            expires_at=self.expires_after and time.time() + self.expires_after,
        )
        key = yield from _key(ctx, description, args)
        return Request(
            key=key, name=name, code=code, args=args, description=description, terms=terms
        )

    def _described(
        self, ctx: NodeContext, state: Any, fixed: Mapping[str, Any]
    ) -> Flow[tuple[str, dict[str, Any], object]]:
        """The description, the args, and what an equal request has too, if there can be one."""
        heading = f"Action requires approval\n\nAction: {self.gate.name}"
        if self.describe is None:
            left_out = {*_LIBRARY_KEYS, *unsaved_keys()}
            args = {k: v for k, v in ctx.keys.typed(state).items() if k not in left_out}
            args.update(fixed)
            if args.get("structured_response") is None:  # one that a step parsed is the user's data
                args.pop("structured_response", None)
            asked = last_user_message(state.get("messages", []))
            message = f"\nMessage: {asked.text}" if asked else ""
            text, shown = heading + message + _args_line(args), [args, asked and asked.content]
            if (parsed := _parsed_above(ctx)) is not None:
                return f"{text}\nObject: {parsed!r}", args, [*shown, parsed]
            return text, args, shown
        described = yield from self.describe(state)
        if isinstance(described, str):
            return described, {}, None
        if not isinstance(described, Mapping):
            raise MisuseError(
                f"describe returned a {type(described).__name__}. "
                "Return a str, or a dict of state keys."
            )
        if unknown := [key for key in described if key not in ctx.keys.hints]:
            raise ctx.keys.unknown(unknown[0])
        args = dict(described)
        return heading + _args_line(args), args, [args]


def _args_line(args: dict[str, Any]) -> str:
    return f"\nArgs: {args}" if args else ""


def _parsed_above(ctx: NodeContext) -> object:
    """An object, such as a form's, that the action can read though the gate has no key for it."""
    is_own = "structured_response" in ctx.keys.hints
    return None if is_own else READ_ENCLOSING.get()("structured_response", None)


def _tell_of_filing(ctx: NodeContext) -> Flow[Next]:
    result = yield from ctx.run()
    ctx.keep(result)
    if ending := ctx[ENDING]:
        note_baseline(_requests_to_file_in(), ending["request_id"], ctx.state, dict(result.writes))
    return ending


def _act(review: _Review, ctx: NodeContext) -> Flow[Next]:
    # The pause and the action share a task, so a rewind finds no checkpoint that is approved and
    # not yet paid.
    gate = review.gate
    args: dict[str, Any] = {}
    verdict = None
    if request := ctx[_REQUEST]:
        _require_same_gate(request, gate)
        schema = _schema_of(request["args"])
        check = partial(check_edit, ctx.keys, {**ctx.state, **request["args"]})
        describer = review.describer(ctx, request["args"])
        verdict = yield from await_verdict(request, schema, check, describer)
        ctx.pass_up(details_of(verdict))
        if rejection := rejection_in(verdict["decision"]):
            return ctx.close_with(ON_REJECTED, rejection)
        args = approved_args(ctx.keys, request["args"], verdict["decision"])
        yield from _keep_path(verdict["id"])
    elif by := ctx[_EXEMPTED_BY]:  # not every stored run has it
        _require_same_gate({"name": by} if isinstance(by, str) else by, gate)
        yield from refuse_unless_still_exempt(gate.name, partial(review.is_exempt, ctx))
    # A model may be shown the call, and so only the keys that `describe` chose.
    shown = args if review.describe else {}
    result = yield from run_action(ctx, gate.name, ctx[_KEY], args, shown)
    if verdict and has_finished(result):
        yield from close_request(verdict["id"])
    ctx.keep(result)
    return result.ending()


def _keep_path(request_id: str) -> Flow[None]:
    """If the action fails and the thread moves on, it can then be retried like a filed one."""
    try:
        gate_path = path_to_here()
    except MisuseError:  # x-ray does not show the gate
        return
    if requests := ThreadRequests.current():
        yield from requests.keep_path(request_id, gate_path)


def _require_same_gate(stopped_in: Mapping[str, Any], resumed_in: GateIdentity) -> None:
    if not resumed_in.made(stopped_in):
        name = stopped_in["name"]
        other = "one with another action" if name == resumed_in.name else repr(resumed_in.name)
        raise MisuseError(
            f"The run stopped in the gate {name!r} but resumed in {other}, so nothing ran. A "
            "resumed node must invoke the same graphs in the same order: give each gate a node of "
            f"its own. If you renamed the gate or changed its action, pass name={name!r}. Then "
            "resume again, with retry=True if you use resolve_approval."
        )


def _key(ctx: NodeContext, *shown: object) -> Flow[str]:
    """In a retry, it is the same request if all is equal but what models have said on the way."""
    asked = ctx.user_message
    state = {key: value for key, value in ctx.state.items() if key not in ("messages", "outcomes")}
    return lasting_identity([shown, state, asked and asked.text], key_in_task())


def _requests_to_file_in() -> ThreadRequests:
    requests = ThreadRequests.current()
    if requests is None or requests.store is None:
        raise MisuseError(
            'A gate with mode="pending" needs a checkpointer and a store. Pass '
            f"{'checkpointer=' if requests is None else 'store='} to the outermost graph."
        )
    return requests


def _schema_of(args: Mapping[str, Any]) -> dict[str, Any]:
    properties = {key: {"title": key} for key in args}
    return {"type": "object", "properties": properties, "additionalProperties": False}
