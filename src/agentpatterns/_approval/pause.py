"""Pausing a task until its request is decided.

A request's id is its interrupt's id. Its page in the ledger holds its terms and its position among
parallel tasks, once it has been put to a person, and then the verdict, which stands whatever is
sent later.
"""

from collections.abc import Callable, Mapping
from typing import Any

from langgraph.errors import GraphInterrupt
from langgraph.types import Interrupt

from agentpatterns._approval.attempts import may_start_afresh
from agentpatterns._approval.decisions import (
    EXPIRED,
    Decision,
    Request,
    Verdict,
    has_expired,
    new_verdict,
    read_decision,
    response_schema,
)
from agentpatterns._approval.errors import InvalidDecisionError
from agentpatterns._approval.ledger import Page
from agentpatterns._approval.thread import Thread
from agentpatterns._core.engine.pauses import NO_ANSWER, FirstPause, enclosing_levels
from agentpatterns._core.errors import MissingCheckpointerError
from agentpatterns._core.flow import Flow

PAYLOAD_TYPE = "tool_approval"
TERMS, POSITION, VERDICT = "terms", "position", "verdict"


def await_verdict(
    request: Request, args_schema: Mapping[str, Any], check_edit: Callable[[dict[str, Any]], None]
) -> Flow[Verdict]:
    """Pause until `request` is decided or has expired. It must be the first pause of its task.

    Args:
        request: As stored in an earlier superstep, so that it is what the reviewer saw.
        args_schema: The JSON schema of an edit's arguments, for review UIs.
        check_edit: Given an edit's arguments, calls `refuse` if they will not do.
    """

    def read(answer: object) -> Decision:
        decision = read_decision(answer, request["terms"])
        if decision["type"] == "edit":
            check_edit(decision["edited_action"]["args"])
        return decision

    thread, pause = Thread.current(), FirstPause()
    if thread is None:
        raise MissingCheckpointerError
    page = thread.page(pause.id)
    record = yield from page.read()
    verdict: Verdict | None = record.get(VERDICT) or (yield from _earlier_verdict(thread, request))
    was_asked = TERMS in record
    answer = (yield from _take_answer(pause)) if was_asked else NO_ANSWER
    if verdict is None:
        if was_asked and has_expired(request["terms"]):
            verdict = yield from page.claim(VERDICT, new_verdict(pause.id, {"type": EXPIRED}))
        elif answer is not NO_ANSWER:
            verdict = yield from page.claim(VERDICT, new_verdict(pause.id, read(answer)))
        else:
            yield from _enter(page, request)
            schema = response_schema(request, args_schema)
            raise GraphInterrupt(
                [Interrupt(_payload(request, pause.id), pause.id, response_schema=schema)]
            )
    assert verdict is not None
    if verdict["decision"]["type"] == "edit":
        try:
            read(verdict["decision"])
        except InvalidDecisionError:  # `resolve_approval` could check only its shape
            yield from page.release(VERDICT, verdict)
            raise
    if may_start_afresh():
        yield from _keep_for_next_attempt(thread, request, verdict, pause)
    pause.settle(verdict["decision"])
    return verdict


def _enter(page: Page, request: Request) -> Flow[None]:
    levels = enclosing_levels()
    if not all(level.is_checkpointed for level in levels):
        raise MissingCheckpointerError  # each resume would start afresh, and ask anew
    yield from page.claim(POSITION, [level.position for level in levels])
    yield from page.claim(TERMS, request["terms"])


def _payload(request: Request, id: str) -> dict[str, Any]:
    shown = {key: value for key, value in request.items() if key not in ("key", "terms")}
    return {"type": PAYLOAD_TYPE, "tool_call_id": id, **shown}


def _take_answer(pause: FirstPause) -> Flow[object]:
    answer = pause.addressed_answer()
    if answer is NO_ANSWER and (answer := pause.take_bare_answer()) is not NO_ANSWER:
        yield from pause.erase_bare_answer()
    return answer


def _earlier_verdict(thread: Thread, request: Request) -> Flow[Verdict | None]:
    if not may_start_afresh():
        return None
    record = yield from thread.page(request["key"]).read()
    return record.get(VERDICT)


def _keep_for_next_attempt(
    thread: Thread, request: Request, verdict: Verdict, pause: FirstPause
) -> Flow[None]:
    yield from thread.page(request["key"]).claim(VERDICT, verdict)
    if verdict["id"] != pause.id:
        # No interrupt shows it any more, and it must stay listed if this attempt fails too.
        page = thread.page(pause.root_checkpoint_id)
        yield from page.claim(verdict["id"], _payload(request, verdict["id"]))
