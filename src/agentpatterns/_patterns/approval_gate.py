"""A step that runs only once a person has approved it."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Unpack

from langgraph.constants import END
from langgraph.runtime import get_runtime

from agentpatterns._approval.decisions import Request, Terms, details_of
from agentpatterns._approval.filing import FiledRequests
from agentpatterns._approval.gate_path import ACTION, GATE, ON_REJECTED, path_to_here
from agentpatterns._approval.pause import (
    approved_args,
    await_verdict,
    check_edit,
    rejection_in,
    run_action,
)
from agentpatterns._base.bounds import any_of
from agentpatterns._base.errors import MisuseError
from agentpatterns._base.flow import Flow
from agentpatterns._base.functions import UserFunction
from agentpatterns._base.outcome import outcome
from agentpatterns._base.validation import require_choice, require_number
from agentpatterns._core.builder.graph import Context, Graph
from agentpatterns._core.builder.node import Next, NodeContext
from agentpatterns._core.builder.pattern import GraphOptions, Pattern
from agentpatterns._core.messages.history import last_user_message
from agentpatterns._core.steps.kinds import Step, as_child
from agentpatterns._core.steps.spec import Var
from agentpatterns._core.turns.attempts import lasting_identity
from agentpatterns._core.turns.idempotency import key_in_task
from agentpatterns._langgraph.records import Thread
from agentpatterns._langgraph.runs import checkpoints_saved

REVIEW, ON_PENDING = "review", "on_pending"

_KEY = Var[Any]("_key", None)
_REQUEST = Var[Request | None]("_request", None)  # None if the action needs no approval
# The name of the gate whose `when` said so.
_EXEMPTED_BY = Var[str | None]("_exempted_by", None)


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

    List requests with `pending_approvals`, and decide them with `resolve_approval`. A paused run
    also takes `Command(resume=decision)`, which cannot detect a repeat. The pause has the
    `per_call` payload of LangChain's `HumanInTheLoopMiddleware`. A decision is `approve`, `reject`
    or, if the request has `args`, `edit`. Anything else raises `InvalidDecisionError` and leaves
    the request open. Nothing that the user writes is ever a decision.

    An approved action can run more than once, if it raises or its process dies. It has the same
    `idempotency_key()` each time: pass that to whatever has the effect.

    LangGraph tells apart the graphs that one node invokes by the order in which they start. The
    library tells apart the patterns that a `ToolNode`'s tools invoke. Otherwise, if that order can
    change, give each gate a node or a `Send` of its own. A gate that is resumed where a gate of
    another `name` stopped raises and runs nothing. Gates of one name, such as two with a lambda for
    an action and no `name`, may swap their requests. A filed request goes by its node alone.

    Args:
        action: The step to guard.
        when: `state -> bool`, asked once. Only `False` skips the review; `None` does not.
        describe: `state -> str`, the text for the reviewer; or `state -> dict`, the request's
            `args`. Those are state keys, laid over the state that the action gets. An edit may
            change any of them, and nothing else; its values must fit their keys' types.
        mode: `"interrupt"` pauses the run, and a new user message cancels the request.
            `"pending"` files the request and ends the turn, so that the conversation goes on. It
            needs a store too, and a gate that `get_graph(xray=True)` shows. An open request of
            this thread and gate with equal, non-empty `args` is reused. The action of a filed
            request cannot pause, but may hold a pending gate of its own.
        expires_after: Seconds after which the request is no longer listed and decisions are stale.
            Resuming a run that is paused at it then runs `on_rejected`, with the reason `expired`.
        on_rejected: Runs in place of the action.
        on_pending: Runs when a request has been filed.
        **options: See `GraphOptions`. `name` is also the name in the request, and is by default
            the action's. Keep it while runs are paused.

    Returns:
        A graph that ends as the action does, or `rejected` (the reason is the reviewer's message),
        or `pending` (with the detail `request_id`). The detail `approvals` lists each decision as
        `{"id", "type", "by", "at"}`, and passes up through enclosing patterns.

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
        >>> gate.invoke({"amount": 1200}, config)["__interrupt__"][0].value["args"]
        {'amount': 1200}
        >>> edit = {"type": "edit", "edited_action": {"args": {"amount": 600}}}
        >>> gate.invoke(Command(resume=edit), config)["messages"][-1].text
        'Refunded Rs 600.'
    """
    condition = UserFunction.optional("when", when, "state -> bool")
    description = UserFunction.optional("describe", describe, "state -> str | dict")
    require_choice("mode", mode, ("interrupt", "pending"))
    require_number("expires_after", expires_after, above=0)
    pattern = Pattern(GATE, **options)
    name = options.get("name") or _name_of(action)
    review = _Review(name, condition, description, expires_after, files=mode == "pending")
    pattern.declare(_KEY, _REQUEST, _EXEMPTED_BY)
    pattern.node(REVIEW, review.begin, to=[ACTION, ON_PENDING] if review.files else [ACTION])
    steps = [
        pattern.step(ACTION, action, partial(_act, name), to=[ON_REJECTED, END]),
        pattern.closing(ON_REJECTED, on_rejected),
    ]
    if review.files:
        steps.append(pattern.closing(ON_PENDING, on_pending))
    else:
        as_child(ON_PENDING, on_pending)  # unused in this mode, but a wrong one is still wrong
    return pattern.compile(bound=any_of(*(step.bound for step in steps)), supersteps=3)


@dataclass(frozen=True)
class _Review:
    """Makes the request in a superstep of its own, so that a resume cannot change it."""

    name: str
    when: UserFunction | None
    describe: UserFunction | None
    expires_after: float | None
    files: bool

    def begin(self, ctx: NodeContext) -> Flow[Next]:
        # Even with no decision in it, the detail keeps a guard from running the action again.
        ctx.pass_up({"approvals": []})
        if self.when and (yield from self.when(ctx.view())) is False:
            ctx[_KEY] = yield from _key(ctx)
            ctx[_EXEMPTED_BY] = self.name
            return ACTION
        request = yield from self._request(ctx)
        if self.files:
            yield from checkpoints_saved()  # or a crash would file it again, under another key
            request_id = yield from _filed_requests().file(request, path_to_here())
            return ctx.close_with(ON_PENDING, outcome("pending", request_id=request_id))
        ctx[_KEY] = request["key"]
        ctx[_REQUEST] = request
        return ACTION

    def _request(self, ctx: NodeContext) -> Flow[Request]:
        description, args = yield from self._described(ctx)
        terms = Terms(
            allowed=["approve", "edit", "reject"] if args else ["approve", "reject"],
            name=None if self.files else self.name,  # a filed request has no payload to match
            editable=list(args),
            expires_at=self.expires_after and time.time() + self.expires_after,
        )
        key = yield from _key(ctx, description, args)
        return Request(key=key, name=self.name, args=args, description=description, terms=terms)

    def _described(self, ctx: NodeContext) -> Flow[tuple[str, dict[str, Any]]]:
        described = (yield from self.describe(ctx.view())) if self.describe else {}
        if isinstance(described, str):
            return described, {}
        if not isinstance(described, Mapping):
            raise MisuseError(
                f"describe returned a {type(described).__name__}. "
                "Return a str, or a dict of state keys."
            )
        if unknown := [key for key in described if key not in ctx.keys.hints]:
            raise ctx.keys.unknown(unknown[0])
        shown = f"\nArgs: {dict(described)}" if described else ""
        return f"Action requires approval\n\nAction: {self.name}{shown}", dict(described)


def _act(name: str, ctx: NodeContext) -> Flow[Next]:
    # The pause and the action share a task, so the request is listed until the action has ended,
    # and a rewind finds no checkpoint that is approved and not yet paid.
    args: dict[str, Any] = {}
    if request := ctx[_REQUEST]:
        schema = _schema_of(request["args"])
        check = partial(check_edit, ctx.keys, {**ctx.state, **request["args"]})
        verdict = yield from await_verdict(request, schema, check)
        _require_same_gate(request["name"], name)
        ctx.pass_up(details_of(verdict))
        if rejection := rejection_in(verdict["decision"]):
            return ctx.close_with(ON_REJECTED, rejection)
        args = approved_args(ctx.keys, request["args"], verdict["decision"])
    elif exempted_by := ctx[_EXEMPTED_BY]:  # not every stored run has it
        _require_same_gate(exempted_by, name)
    result = yield from run_action(ctx, name, ctx[_KEY], args, args)
    ctx.keep(result)
    return result.ending()


def _require_same_gate(stopped_in: str, resumed_in: str) -> None:
    if stopped_in != resumed_in:
        raise MisuseError(
            f"The run stopped in the gate {stopped_in!r} but resumed in {resumed_in!r}, so nothing "
            "ran. A resumed node must invoke the same graphs in the same order: give each gate a "
            f"node of its own. If you renamed the gate or its action, pass name={stopped_in!r}. "
            "Then resume again, with retry=True if you use resolve_approval."
        )


def _key(ctx: NodeContext, *shown: object) -> Flow[str]:
    """In a retry, it is the same request if all is equal but what models have said on the way."""
    asked = last_user_message(ctx.messages)
    state = {key: value for key, value in ctx.state.items() if key not in ("messages", "outcomes")}
    return lasting_identity([shown, state, asked and asked.text], key_in_task())


def _filed_requests() -> FiledRequests:
    thread, store = Thread.current(), get_runtime().store
    if thread is None or store is None:
        raise MisuseError(
            'A gate with mode="pending" needs a checkpointer and a store. Pass '
            f"{'checkpointer=' if thread is None else 'store='} to the outermost graph."
        )
    return FiledRequests(store, thread)


def _schema_of(args: Mapping[str, Any]) -> dict[str, Any]:
    properties = {key: {"title": key} for key in args}
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _name_of(action: Step) -> str:
    name = getattr(action, "name", None) or getattr(action, "__name__", None)
    return name if isinstance(name, str) and name.isidentifier() else ACTION
