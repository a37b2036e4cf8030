"""What the outermost pattern does about requests as its run starts, with the thread held."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from langgraph.types import Command

from agentpatterns._approval.decisions import (
    CANCELLED,
    StaleApprovalError,
    details_of,
    holds_decisions,
    is_decision,
    lets_it_run,
    new_verdict,
    refuse_unaddressed,
)
from agentpatterns._approval.filing import ThreadRequests
from agentpatterns._approval.gate_path import GATE
from agentpatterns._approval.resolution import Resolution, has_moved
from agentpatterns._approval.thread_review import OpenRequest, ThreadReview
from agentpatterns._base.flow import Flow
from agentpatterns._base.stored import DETAILS_KEY, VERDICT
from agentpatterns._core.builder.invocation import ON_START, Invocation
from agentpatterns._core.state.reducers import seed
from agentpatterns._core.steps.discovery import patterns_in
from agentpatterns._langgraph.command_updates import refuse_second_write
from agentpatterns._langgraph.graphs import store_of

_INTERRUPT_ID = re.compile("[0-9a-f]{32}")
_OTHER_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{32}-\d+")


def attend_to_requests(invocation: Invocation, config: Any, input: Any, context: Any) -> Flow[Any]:
    """Give the input for LangGraph. A turn with no request in it costs no call of the saver."""
    if isinstance(input, Command):
        is_rewind = config["configurable"].get("checkpoint_id")
        if invocation.is_root and not is_rewind and (thread := invocation.turn.thread):
            yield from refuse_second_write(thread, invocation.graph.channels, input)
        if invocation.is_root and not is_rewind and input.resume is not None:
            review = ThreadReview(invocation.graph, invocation.turn.lending(config))
            if _may_decide(input.resume):
                return (yield from _take_decisions(review, input, context))
            # With no run to resume, even junk can only have been meant for a filed request.
            listed = yield from review.requests.index.read()
            if listed and not (yield from review.snapshot()).tasks:
                yield from _refuse_bare(review, is_paused=False)
    elif input is not None and (cancelled := (yield from _cancel_paused(invocation, config))):
        details = seed(invocation.graph.channels[DETAILS_KEY], {"approvals": cancelled})
        return {**input, DETAILS_KEY: details}
    return input


def _cancel_paused(invocation: Invocation, config: Any) -> Flow[list[dict[str, Any]]]:
    """New input discards a pause. An approved request stays, as its effect is unknown."""
    turn, graph = invocation.turn, invocation.graph
    follows_review = yield from turn.follows_review()
    if follows_review is None:  # a graph without messages keeps no notes
        follows_review = any(spec.kind == GATE for _, spec in patterns_in(graph))
    if not (follows_review and turn.thread):
        return []
    requests, cancelled = ThreadRequests(turn.thread, store_of(graph, config)), []
    for id, listing in (yield from requests.index.read()).items():
        is_discarded = listing["paused_at"] and turn.came_after(listing["paused_at"])
        if is_discarded and not (yield from requests.close_if_expired(listing)):
            verdict = (yield from turn.thread.claims(id).read()).get(VERDICT)
            if verdict is None:
                cancelled += details_of(new_verdict(id, {"type": CANCELLED}))["approvals"]
            if not (verdict and lets_it_run(verdict["decision"])):
                yield from requests.close(id)
    return cancelled


def _take_decisions(review: ThreadReview, command: Command[Any], context: Any) -> Flow[Any]:
    """Resolve the requests that LangGraph cannot resume, and refuse what it would ignore."""
    pauses, answers = (yield from review.latest()).pauses, command.resume
    if not (isinstance(answers, Mapping) and all(map(_is_id, answers))):
        if len(pauses) != 1:
            yield from _refuse_bare(review, is_paused=bool(pauses))
        return command
    listed = {opened.id: opened for opened in (yield from review.open_requests(list(answers)))}
    if pauses and not (listed or holds_decisions(answers)):
        return command  # the answer to a plain interrupt, which has UUIDs for keys
    resolutions = []
    for id, answer in answers.items():
        if id not in pauses or (id in listed and (yield from _is_out_of_reach(listed[id], review))):
            resolution = Resolution(review, id, answer, context=context)
            resolutions.append((resolution, (yield from resolution.check())))
    left = dict(answers)
    for resolution, verdict in resolutions:
        del left[resolution.request_id]
        opened = yield from resolution.reach(verdict, review.config)
        if opened.id != resolution.request_id and not (yield from _is_out_of_reach(opened, review)):
            left[opened.id] = resolution.answer  # the run has asked again, under this id
        else:
            yield from resolution.decide(verdict, review.config)
    rest = replace(command, resume=left or None)
    return rest if rest.resume or rest.update or rest.goto else None


def _is_out_of_reach(opened: OpenRequest, review: ThreadReview) -> Flow[bool]:
    return (yield from has_moved(opened, review)) or (yield from review.is_displaced(opened))


def _refuse_bare(review: ThreadReview, *, is_paused: bool) -> Flow[None]:
    if waiting := (yield from review.open_requests()):
        refuse_unaddressed(waiting[0].id)
    if not is_paused and (yield from review.requests.has_had_other_than(None)):
        raise StaleApprovalError(
            "No request is open on this thread, so nothing was changed. Send a decision as "
            "Command(resume={request_id: decision}), with the id from pending_approvals."
        )


def _may_decide(resume: object) -> bool:
    keys = resume if isinstance(resume, Mapping) else ()
    names_a_request = any(_OTHER_ID.fullmatch(str(key)) for key in keys)
    return names_a_request or is_decision(resume) or holds_decisions(resume)


def _is_id(key: object) -> bool:
    return isinstance(key, str) and bool(_INTERRUPT_ID.fullmatch(key) or _OTHER_ID.fullmatch(key))


ON_START.append(attend_to_requests)
