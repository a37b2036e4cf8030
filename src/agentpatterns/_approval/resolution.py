"""Deciding one request, and carrying the decision out."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.errors import UnknownInterruptError, is_invalid_resume
from langgraph.types import Command

from agentpatterns._approval.approved_replay import ApprovedReplay
from agentpatterns._approval.decisions import (
    StaleApprovalError,
    Verdict,
    details_of,
    lets_it_run,
    new_verdict,
    read_decision,
    refuse,
)
from agentpatterns._approval.declared_arguments import DeclaredArguments
from agentpatterns._approval.gate_path import GatePath, expanded, graphs_along, is_gate_of
from agentpatterns._approval.late_update import changed_since_filing, without_conflicts
from agentpatterns._approval.outdated import OutdatedRequestError
from agentpatterns._approval.pause import MUST_ASK, check_edit, rejection_in
from agentpatterns._approval.thread_review import OpenRequest, ThreadReview
from agentpatterns._base.errors import MisuseError, ThreadBusyError
from agentpatterns._base.flow import Flow, method
from agentpatterns._base.outcome import amended
from agentpatterns._base.stored import (
    ASKING_AGAIN,
    BASELINE,
    GATE_PATH,
    SET_ASIDE,
    SUCCESSOR,
    VERDICT,
)
from agentpatterns._base.validation import require_instance
from agentpatterns._core.limits.visibility import ANNOUNCE_EARLY
from agentpatterns._core.state.message_changes import identified
from agentpatterns._core.steps.spec import spec_of
from agentpatterns._core.turns.lease import holding_thread
from agentpatterns._langgraph.pauses import resuming_strictly
from agentpatterns._langgraph.tools import tools_of


@dataclass(frozen=True)
class Resolution:
    """One call of `resolve_approval`."""

    review: ThreadReview
    request_id: str
    answer: object
    by: Any = None
    context: Any = None
    retry: bool = False
    give_up: bool = False

    def run(self) -> Flow[Any]:
        mine, review = (yield from self.check()), self.review
        return (yield from holding_thread(review.thread, review.config, partial(self.decide, mine)))

    def check(self) -> Flow[Verdict]:
        """Read the answer, without waiting for the thread."""
        require_instance("request_id", self.request_id, str, "a request's id")
        require_instance("retry", self.retry, bool, "True or False")
        require_instance("give_up", self.give_up, bool, "True or False")
        opened = yield from self._opened()
        mine = new_verdict(opened.id, read_decision(self.answer, opened.request["terms"]), self.by)
        if opened.is_foreign and (edited := mine["decision"].get("edited_action")):
            _refuse_undeclared(self.review.graph, opened.request["name"], edited["args"])
            edited["name"] = opened.request["name"]  # LangChain requires it
        if opened.verdict and opened.verdict["decision"] != mine["decision"]:
            raise StaleApprovalError(
                f"Request {opened.id!r} was decided as {opened.verdict['decision']}, and that "
                "stands. To run it again or give it up, pass that decision."
            )
        if self.give_up and (self.retry or opened.batch or not opened.verdict):
            raise MisuseError(
                "give_up=True closes a request that is decided, in place of retry=True. "
                "Reject one that still waits. A new message cancels a batched pause."
            )
        return mine

    def decide(self, mine: Verdict, config: RunnableConfig) -> Flow[Any]:
        """Carry it out, with the thread held."""
        opened = yield from self.reach(mine, config)
        mine = {**mine, "id": opened.id}
        if self.give_up:
            return (yield from self._set_aside(opened, None))
        if opened.pause is None:
            return (yield from self._carry_out(opened, mine))
        if (yield from has_moved(opened, self.review)):
            return (yield from self._reject_moved(opened, mine, opened.entry.get("nodes", [])))
        return (yield from self._resume(opened, mine))

    def reach(self, mine: Verdict, config: RunnableConfig) -> Flow[OpenRequest]:
        """The request, with the thread held. If an update took its pause, the run asks again."""
        review = self.review
        review.hold(config)
        opened = yield from self._opened()  # it may have been resolved in the meantime
        if not (yield from review.is_displaced(opened)) or (yield from has_moved(opened, review)):
            return opened
        yield from self._ask_again(opened, mine)
        return (yield from self._opened())

    def _opened(self) -> Flow[OpenRequest]:
        """The request or, if the run has asked for the same again, its successor."""
        id = self.request_id
        while not (found := (yield from self.review.open_requests([id]))):
            if SUCCESSOR not in (record := (yield from self.review.thread.claims(id).read())):
                raise self._not_open()
            id = record[SUCCESSOR]
        if found[0].verdict and not (self.retry or self.give_up):
            raise self._decided()
        return found[0]

    def _claim(self, opened: OpenRequest, mine: Verdict) -> Flow[Verdict]:
        if opened.verdict:
            return opened.verdict
        standing = yield from self.review.thread.claims(opened.id).claim(VERDICT, mine)
        if standing["nonce"] != mine["nonce"]:
            raise self._decided()
        return mine

    def _ask_again(self, opened: OpenRequest, mine: Verdict) -> Flow[None]:
        """Carry the run on until it pauses for the request's successor."""
        review, claims = self.review, self.review.thread.claims(opened.id)
        nonce = mine["nonce"]
        if not review.is_alone and (yield from claims.claim(ASKING_AGAIN, nonce)) != nonce:
            raise ThreadBusyError(
                "Another decision is being carried out, so nothing was changed. If its process "
                "died, call invoke(None, config) and then decide again."
            )
        waiting = [it.request["name"] for it in (yield from review.open_requests()) if it.pause]
        scope = MUST_ASK.setting(waiting, review.config)
        config = {**review.config, "configurable": {**review.config["configurable"], **scope}}
        try:
            yield from method(review.graph, "invoke", None, config, context=self.context)
        except Exception:
            yield from claims.release(ASKING_AGAIN, nonce)
            raise
        if SUCCESSOR not in (yield from claims.read()):
            yield from review.requests.close(opened.id)
            raise StaleApprovalError(
                f"After update_state, the run went on and no longer asks for what request "
                f"{opened.id!r} showed, so the decision was not used. Take what it asks for now "
                "from pending_approvals(graph, config)."
            )

    def _resume(self, opened: OpenRequest, mine: Verdict) -> Flow[Any]:
        verdict = yield from self._claim(opened, mine)
        answer = (yield from self._answer_to_batch(opened)) if opened.batch else verdict["decision"]
        if answer is None:
            return (yield from self.review.output())
        is_paused = not opened.verdict or (yield from self.review.snapshot()).interrupts
        input: Any = Command(resume={opened.pause: answer}) if is_paused else None
        config = resuming_strictly(self.review.config)
        try:
            return (
                yield from method(self.review.graph, "invoke", input, config, context=self.context)
            )
        except UnknownInterruptError:  # a new message has just cancelled it
            raise self._not_open() from None
        except OutdatedRequestError as error:
            if error.request_id == opened.id and not opened.verdict:  # its action never began
                yield from self.review.thread.claims(opened.id).release(VERDICT, verdict)
            raise
        except Exception as error:
            if is_invalid_resume(error) and opened.is_foreign:  # it knows of no claim
                yield from self.review.thread.claims(opened.id).release(VERDICT, verdict)
            raise

    def _answer_to_batch(self, opened: OpenRequest) -> Flow[dict[str, Any] | None]:
        """None until every call of LangChain's batched pause is decided."""
        calls = yield from self.review.open_requests(opened.batch)
        decisions = [call.verdict["decision"] for call in calls if call.verdict]
        return {"decisions": decisions} if len(decisions) == len(calls) else None

    def _carry_out(self, opened: OpenRequest, mine: Verdict) -> Flow[Any]:
        review, request = self.review, opened.request
        if opened.verdict and (yield from review.has_added(opened.id)):  # only the closing failed
            return (yield from self._close(opened))
        states = yield from review.requests.states(opened.id).read()
        if GATE_PATH not in states:
            raise MisuseError(
                f"The run that {request['name']!r} belonged to is over, and only a gate that x-ray "
                "shows can run without it. Find out whether it had its effect, and then pass "
                "give_up=True."
            )
        gate_path: GatePath = expanded(states[GATE_PATH])
        nodes = [stage["node"] for stage in gate_path]
        graphs = graphs_along(nodes, review.graph)
        if not (graphs and is_gate_of(request, graphs[-1])):
            return (yield from self._reject_moved(opened, mine, nodes))
        if edited := mine["decision"].get("edited_action"):
            state = {**gate_path[-1]["state"], **request["args"]}
            check_edit(graphs[-1].builder.spec.keys, state, edited["args"])
        if (before := (yield from review.at_rest())) is None:
            raise ThreadBusyError(
                "The thread is paused or running, so nothing was changed. Resolve the request once "
                "that run has ended (if its process died, end it with invoke(None, config))."
            )
        verdict = yield from self._claim(opened, mine)
        history = identified(before.values.get("messages", []))
        late = ApprovedReplay(review.requests, request, verdict, gate_path, graphs, history)
        writes = yield from late.run(review.config, self.context)
        if (after := (yield from review.at_rest(wait=True))) is None:
            raise ThreadBusyError(
                "The decision was carried out, but the thread became busy before its update could "
                "be added. Once that run has ended, resolve the request again with retry=True."
            )
        if opened.id not in (yield from review.requests.index.read()):  # a retry has overtaken it
            raise self._not_open()
        changed = changed_since_filing(review.graph, after.values, states.get(BASELINE), gate_path)
        writes = without_conflicts(writes, changed, gate_path)
        yield from review.add(after, writes, opened.id if late.has_finished else "")
        if announce := ANNOUNCE_EARLY.get(review.config):
            for reply in late.replies:
                announce(reply)
        return (yield from self._close(opened) if late.has_finished else review.output())

    def _reject_moved(self, opened: OpenRequest, mine: Verdict, nodes: list[str]) -> Flow[Any]:
        """Its gate is gone, so there is no action to run, and no `on_rejected` either."""
        if lets_it_run(mine["decision"]):
            where = f" at {'/'.join(nodes[:-1])!r}" if nodes[:-1] else ""
            name = opened.request["name"]
            raise MisuseError(
                f"The request is for {name!r}{where}, and this graph does not have that there, so "
                "nothing ran. Resolve it with the graph that asked, or reject it. If only the "
                f"gate's name or its action's code has changed, give it name={name!r}."
            )
        return (yield from self._set_aside(opened, (yield from self._claim(opened, mine))))

    def _set_aside(self, opened: OpenRequest, rejection: Verdict | None) -> Flow[Any]:
        """Close it and run nothing. A run that was paused for it alone ends where it stands."""
        review = self.review
        if opened.pause:
            others = (yield from review.latest()).pauses.keys() - {opened.pause}
            for other in sorted(others):
                if SET_ASIDE not in (yield from review.thread.claims(other).read()):
                    yield from review.thread.claims(opened.id).claim(SET_ASIDE, True)
                    return (yield from self._close(opened))
        if opened.pause or (rejection and (yield from review.at_rest())):
            ended = rejection and rejection_in(rejection["decision"])
            writes = []
            if rejection and ended and spec_of(review.graph):
                writes.append(("outcome", amended(ended, **details_of(rejection))))
            yield from review.add((yield from review.snapshot()), writes)
        return (yield from self._close(opened))

    def _close(self, opened: OpenRequest) -> Flow[Any]:
        yield from self.review.requests.close(opened.id)
        return (yield from self.review.output())

    def _not_open(self) -> StaleApprovalError:
        return StaleApprovalError(
            f"Request {self.request_id!r} is not open on this thread: it has been resolved, has "
            "expired, was cancelled by a new message, or is unknown. Nothing was changed. Take the "
            "id from pending_approvals(graph, config)."
        )

    def _decided(self) -> StaleApprovalError:
        return StaleApprovalError(
            f"Request {self.request_id!r} is already decided, so nothing was changed. If its "
            "action raised or its process died, pass retry=True to run it again."
        )


def _refuse_undeclared(graph: Any, name: str, args: dict[str, Any]) -> None:
    """LangChain's middleware would drop such an argument of an edit, and run the tool."""
    graphs = [graph, *(below for _, below in graph.get_subgraphs(recurse=True))]
    tools = [tool for below in graphs for tool in tools_of(below) if tool.name == name]
    if problems := min((DeclaredArguments(t).problems(args) for t in tools), key=len, default=[]):
        refuse(f"The edited arguments do not fit the tool: {'; '.join(problems)}")


def has_moved(opened: OpenRequest, review: ThreadReview) -> Flow[bool]:
    """Whether a deploy has changed the graph so that a resume would not reach a paused request."""
    if not (nodes := opened.entry.get("nodes")):
        return not (yield from review.snapshot()).tasks
    graphs = graphs_along(nodes, review.graph)
    if not graphs or nodes[-1] not in graphs[-1].nodes:
        return True
    shows_gate = "code" in opened.request and len(nodes) == len(opened.entry["position"])
    return shows_gate and not is_gate_of(opened.request, graphs[-1])
