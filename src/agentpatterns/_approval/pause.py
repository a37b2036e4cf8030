"""Pausing a task until its request is decided, and acting on the verdict.

A request's id is its interrupt's id. The verdict in its claims stands whatever is sent later.
"""

import json
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from langchain_core.messages import ToolMessage
from langgraph.errors import GraphInterrupt
from langgraph.types import Interrupt
from pydantic import PydanticUserError, TypeAdapter, ValidationError

from agentpatterns._approval.decisions import (
    EXPIRED,
    CheckedDecision,
    InvalidDecisionError,
    Request,
    Verdict,
    has_expired,
    holds_decisions,
    lets_it_run,
    new_verdict,
    read_decision,
    refuse,
    refuse_unaddressed,
    response_schema,
)
from agentpatterns._approval.declared_arguments import undeclared_in
from agentpatterns._approval.filing import ThreadRequests, entry_in, new_entry
from agentpatterns._approval.gate_path import visible_nodes
from agentpatterns._approval.outdated import (
    Describer,
    as_shown,
    note_updates_so_far,
    refuse_if_outdated,
)
from agentpatterns._base.errors import MissingCheckpointerError
from agentpatterns._base.flow import Flow, running_out
from agentpatterns._base.outcome import Outcome, outcome
from agentpatterns._base.scope import ScopeKey, setting
from agentpatterns._base.stored import APPROVAL_PAYLOAD, ENTRY, SET_ASIDE, TERMS, VERDICT
from agentpatterns._base.validation import require_instance
from agentpatterns._core.builder.node import NodeContext
from agentpatterns._core.limits.stop import stop_reason
from agentpatterns._core.messages.names import valid_name
from agentpatterns._core.messages.replies import spoken_text
from agentpatterns._core.models.structured import problems_of
from agentpatterns._core.state.keys import Keys
from agentpatterns._core.steps.result import Result
from agentpatterns._core.turns.attempts import attempt_at_action, digest, may_start_afresh
from agentpatterns._core.turns.calls import begin_call, finish_call
from agentpatterns._core.turns.idempotency import report_gate, using_key
from agentpatterns._core.turns.turn import Turn
from agentpatterns._langgraph.editing import follows_update, nested_checkpoints
from agentpatterns._langgraph.levels import enclosing_levels
from agentpatterns._langgraph.pauses import NO_ANSWER, FirstPause
from agentpatterns._langgraph.records import Claims, Thread
from agentpatterns._langgraph.runs import checkpoints_saved

# The names of the requests that a run is to ask again, whatever their gates' `when` now says.
# Otherwise a rejection could set off an action that was waiting for a decision.
MUST_ASK = ScopeKey[Collection[str]](())


def await_verdict(
    request: Request,
    args_schema: Mapping[str, Any],
    check_edit: Callable[[dict[str, Any]], None],
    describer: Describer | None,
) -> Flow[Verdict]:
    """Pause until `request` is decided or has expired. It must be the first pause of its task.

    Args:
        request: As stored in an earlier superstep, so that it is what the reviewer saw.
        args_schema: The JSON schema of an edit's arguments, for review UIs.
        check_edit: Given an edit's arguments, calls `refuse` if they will not do.
        describer: None if the description does not depend on the state.
    """
    read = partial(_read, request, check_edit)
    requests, pause = ThreadRequests.current(), FirstPause()
    if requests is None:
        raise MissingCheckpointerError
    thread, claims = requests.thread, requests.thread.claims(pause.id)
    record = yield from claims.read()
    request = yield from as_shown(request, record, describer)
    # A retry may start from another state, and a verdict holds only for what was described.
    slot = digest(request["description"]) if describer else VERDICT
    verdict = record.get(VERDICT) or (yield from _earlier_verdict(thread, request, slot))
    was_asked = ENTRY in record or TERMS in record
    answer, is_bare = (yield from _take_answer(pause)) if was_asked else (NO_ANSWER, False)
    if (was_asked and not entry_in(record)) or not (verdict or pause.was_shown):
        yield from _enter(requests, request, pause)
    if verdict is None and was_asked and has_expired(request["terms"]):
        verdict = yield from claims.claim(VERDICT, new_verdict(pause.id, {"type": EXPIRED}))
    elif verdict is None and answer is not NO_ANSWER:
        if is_bare and (
            holds_decisions(answer) or (yield from requests.has_had_other_than(pause.id))
        ):
            refuse_unaddressed(pause.id)
        decision = read(answer)
        yield from refuse_if_outdated(pause.id, request, decision, claims, describer)
        verdict = yield from claims.claim(VERDICT, new_verdict(pause.id, decision))
    if verdict is None:
        payload, schema = _payload(request, pause.id), response_schema(request, args_schema)
        raise GraphInterrupt([Interrupt(payload, pause.id, response_schema=schema)])
    if SET_ASIDE in record:  # it was given up, while the run stayed paused for another request
        verdict = {**verdict, "decision": {"type": "reject"}}
    if verdict["decision"]["type"] == "edit":
        yield from _release_if_unfit(claims, verdict, read)
    # `resolve_approval` records its decision before the run is resumed.
    yield from refuse_if_outdated(pause.id, request, verdict["decision"], claims, describer)
    yield from _keep_for_next_attempt(thread, request, slot, verdict, pause)
    if not lets_it_run(verdict["decision"]):
        yield from close_request(verdict["id"])
    pause.settle(verdict["decision"])
    return verdict


def _read(
    request: Request, check_edit: Callable[[dict[str, Any]], None], answer: object
) -> CheckedDecision:
    decision = read_decision(answer, request["terms"])
    if decision["type"] == "edit":
        check_edit(decision["edited_action"]["args"])
    return decision


def _release_if_unfit(claims: Claims, verdict: Verdict, read: Callable[..., object]) -> Flow[None]:
    """`resolve_approval` could check only the shape of an edit."""
    try:
        read(verdict["decision"])
    except InvalidDecisionError:
        yield from claims.release(VERDICT, verdict)
        raise


def close_request(id: str) -> Flow[None]:
    """Take a request off the lists, once nothing about it is left to do."""
    if requests := ThreadRequests.current():
        yield from running_out(requests.close(id))


def _enter(requests: ThreadRequests, request: Request, pause: FirstPause) -> Flow[None]:
    levels = enclosing_levels()
    if not all(level.is_checkpointed for level in levels):
        raise MissingCheckpointerError  # each resume would start afresh, and ask anew
    yield from checkpoints_saved()  # or a crash would ask again, under another id
    if turn := Turn.around():
        yield from turn.record({"review": True})
    entry = new_entry(pause.id, request, paused_at=pause.root_checkpoint_id)
    entry.update({"position": [level.position for level in levels], "nodes": visible_nodes()})
    entry["checkpoints"] = nested_checkpoints()
    yield from note_updates_so_far(requests.thread.claims(pause.id))
    yield from requests.open(entry)
    if follows_update():
        yield from requests.close_predecessor(pause.id, pause.root_checkpoint_id)


def _payload(request: Request, id: str) -> dict[str, Any]:
    shown = {key: value for key, value in request.items() if key not in ("key", "code", "terms")}
    return {"type": APPROVAL_PAYLOAD, "tool_call_id": id, **shown}


def _take_answer(pause: FirstPause) -> Flow[tuple[object, bool]]:
    """The answer, and whether it could be meant for any request."""
    answer = pause.addressed_answer()
    if answer is NO_ANSWER and (answer := pause.take_bare_answer()) is not NO_ANSWER:
        yield from pause.erase_bare_answer()
        require_instance("bare_resume", setting("bare_resume", False), bool, "True or False")
        return answer, not setting("bare_resume")
    return answer, False


def _earlier_verdict(thread: Thread, request: Request, slot: str) -> Flow[Verdict | None]:
    if not may_start_afresh():
        return None
    record = yield from thread.claims(request["key"]).read()
    return record.get(slot) or record.get(VERDICT)  # version 0.1 has only that one


def _keep_for_next_attempt(
    thread: Thread, request: Request, slot: str, verdict: Verdict, pause: FirstPause
) -> Flow[None]:
    if not may_start_afresh():
        return
    yield from thread.claims(request["key"]).claim(slot, verdict)
    if verdict["id"] != pause.id:
        # No interrupt shows it any more, and it must stay listed if this attempt fails too.
        claims = thread.claims(pause.root_checkpoint_id)
        yield from claims.claim(verdict["id"], _payload(request, verdict["id"]))


def rejection_in(decision: CheckedDecision) -> Outcome | None:
    """How the gate ends, unless the decision lets the action run."""
    if lets_it_run(decision):
        return None
    return outcome("rejected", EXPIRED if decision["type"] == EXPIRED else decision.get("message"))


def approved_args(keys: Keys, args: Mapping[str, Any], decision: CheckedDecision) -> dict[str, Any]:
    return {**args, **_typed(keys, decision.get("edited_action", {}).get("args", {}))}


def check_edit(keys: Keys, state: Mapping[str, Any], edits: Mapping[str, Any]) -> None:
    """Refuse values that do not fit the state, while the reviewer can still correct it."""
    try:
        keys.view({**state, **_typed(keys, edits)})
    except ValidationError as error:
        refuse(f"The edited arguments do not fit the state: {'; '.join(problems_of(error))}")


def run_action(
    ctx: NodeContext, name: str, key: str, overlay: Mapping[str, Any], args: Mapping[str, Any]
) -> Flow[Result]:
    """If the turn is cut short, the next one sees the action as a call with `args`."""
    report_gate()
    shown = json.loads(json.dumps(args, default=str, skipkeys=True))
    yield from begin_call(key, {"id": f"call_{key[-12:]}", "name": valid_name(name), "args": shown})
    with using_key(key), attempt_at_action(key):
        result = yield from ctx.run(overlay)
    if result.status != "exhausted":
        # A graph's calls have records of their own, and no check has read its reply yet.
        reply = None if ctx.invocation.spec.children[ctx.node].graph else result.reply
        report = ToolMessage(
            spoken_text(reply) if reply else f"It ended {result.status}.", tool_call_id=""
        )
        yield from finish_call(key, report, said=[message.id for message in result.messages])
    return result


def has_finished(result: Result) -> bool:
    """False if a limit around the action cut it off, so that its effect is unknown."""
    is_cut_off = result.status == "exhausted" and stop_reason() is not None
    return not (is_cut_off or "abandoned" in result.outcome)


def _typed(keys: Keys, edits: Mapping[str, Any]) -> dict[str, Any]:
    """Each value in its key's type: a form sends `"600"` for an `int` or a `Decimal`."""
    typed = dict(edits)
    for key, value in edits.items():
        try:
            adapter = TypeAdapter(keys.hints[key])
            converted = adapter.validate_python(value)
        except PydanticUserError:  # a type that Pydantic cannot check
            continue
        except ValidationError as error:
            refuse(f"The edited {key!r} does not fit the state: {'; '.join(problems_of(error))}")
        with suppress(PydanticUserError):  # a type that JSON has no schema for
            spellings = (adapter.json_schema(by_alias=by_alias) for by_alias in (True, False))
            if dropped := min((undeclared_in(value, schema) for schema in spellings), key=len):
                refuse(f"The edited {key!r} does not fit the state: {'; '.join(dropped)}")
        is_int_for_float = isinstance(value, int) and isinstance(converted, float)
        typed[key] = value if is_int_for_float else converted
    return typed
