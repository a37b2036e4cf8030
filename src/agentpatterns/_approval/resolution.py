"""Deciding a request: one decision wins, and a thread carries out one at a time."""

import time
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables.config import merge_configs
from langgraph.errors import UnknownInterruptError, is_invalid_resume
from langgraph.types import Command

from agentpatterns._approval.action import check_edit
from agentpatterns._approval.decisions import Verdict, new_verdict, read_decision
from agentpatterns._approval.desk import PATIENCE, POLL_INTERVAL, Case, Desk
from agentpatterns._approval.errors import StaleApprovalError, ThreadBusyError
from agentpatterns._approval.filing import Cabinet, Filed
from agentpatterns._approval.late_run import LateRun
from agentpatterns._approval.pause import TERMS, VERDICT
from agentpatterns._approval.trail import graphs_along
from agentpatterns._core.arguments import require_instance
from agentpatterns._core.engine.pauses import resuming_strictly
from agentpatterns._core.errors import MisuseError
from agentpatterns._core.flow import Flow, method, sleep
from agentpatterns._core.state.messages import identified

_FLOOR = "floor"  # the page and the slot that say whose decision is being carried out


@dataclass(frozen=True)
class Resolution:
    """One call of `resolve_approval`."""

    desk: Desk
    request_id: str
    answer: object
    by: Any
    context: Any
    retry: bool
    give_up: bool

    def run(self) -> Flow[Any]:
        require_instance("request_id", self.request_id, str, "a request's id")
        case = yield from self._case()
        mine = new_verdict(case.id, read_decision(self.answer, case.terms), self.by)
        if case.verdict and case.verdict["decision"] != mine["decision"]:
            raise StaleApprovalError(
                f"Request {case.id!r} was decided as {case.verdict['decision']}, and that stands. "
                "To run it again or give it up, pass that decision."
            )
        if self.give_up and (self.retry or not (case.filed and case.verdict)):
            raise MisuseError(
                "give_up=True closes a filed request that is decided, in place of retry=True. "
                "Reject one that still waits. A new message cancels one that a run is paused at."
            )
        holder = {"id": case.id, "nonce": mine["nonce"], "since": time.time()}
        yield from self._take_floor(holder)
        try:
            case = yield from self._case()  # it may have been resolved in the meantime
            if not (case.filed and self.desk.cabinet):
                return (yield from self._resume(case, mine))
            if self.give_up:
                yield from self.desk.cabinet.remove(case.id)
                return (yield from self.desk.output())
            return (yield from self._carry_out(case, mine, self.desk.cabinet, case.filed))
        finally:
            yield from self.desk.thread.page(_FLOOR).release(_FLOOR, holder)

    def _case(self) -> Flow[Case]:
        case = yield from self.desk.case(self.request_id)
        if case is None:
            raise self._not_open()
        if case.verdict and not (self.retry or self.give_up):
            raise self._decided()
        return case

    def _take_floor(self, holder: dict[str, Any]) -> Flow[None]:
        """Two runs at once would each write the thread's next checkpoint, and one would be lost."""
        page, deadline = self.desk.thread.page(_FLOOR), time.monotonic() + PATIENCE
        while (other := (yield from page.claim(_FLOOR, holder))) != holder:
            theirs = yield from self.desk.case(other["id"])
            yield from self._case()  # after `theirs`, so that a loser is stale and never busy
            has_waited = time.monotonic() >= deadline
            may_be_dead = has_waited or time.time() - other["since"] >= PATIENCE
            if theirs is None or (may_be_dead and self._may_take_over(theirs)):
                yield from page.release(_FLOOR, other)
            elif has_waited:
                raise ThreadBusyError(
                    f"Request {theirs.id!r} of this thread is being carried out. Try again when "
                    "it has finished or, if its process died, resolve it with retry=True first."
                )
            else:
                yield from sleep(POLL_INTERVAL)

    def _may_take_over(self, theirs: Case) -> bool:
        return theirs.verdict is None or theirs.id == self.request_id

    def _claim(self, case: Case, mine: Verdict) -> Flow[Verdict]:
        if case.verdict:
            return case.verdict
        standing = yield from self.desk.thread.page(case.id).claim(VERDICT, mine)
        if standing["nonce"] != mine["nonce"]:
            raise self._decided()
        return mine

    def _resume(self, case: Case, mine: Verdict) -> Flow[Any]:
        verdict = yield from self._claim(case, mine)
        is_paused = not case.verdict or (yield from self.desk.snapshot()).interrupts
        input: Any = Command(resume={case.id: verdict["decision"]}) if is_paused else None
        config = resuming_strictly(self.desk.config)
        try:
            return (
                yield from method(self.desk.graph, "invoke", input, config, context=self.context)
            )
        except UnknownInterruptError:  # a new message has just cancelled it
            raise self._not_open() from None
        except Exception as error:
            page = self.desk.thread.page(case.id)
            # LangChain's middleware and remote graphs refuse an answer without knowing the ledger.
            if is_invalid_resume(error) and TERMS not in (yield from page.read()):
                yield from page.release(VERDICT, verdict)
            raise

    def _carry_out(self, case: Case, mine: Verdict, cabinet: Cabinet, filed: Filed) -> Flow[Any]:
        desk, trail = self.desk, cabinet.trail_of(filed)
        graphs = graphs_along(trail, desk.graph)
        if edited := mine["decision"].get("edited_action"):
            state = {**trail[-1]["state"], **filed.request["args"]}
            check_edit(graphs[-1].builder.blueprint.keys, state, edited["args"])
        if (before := (yield from desk.at_rest())) is None:
            raise ThreadBusyError(
                "The thread is paused or running, so nothing was changed. Resolve the request once "
                "that run has ended (if its process died, end it with invoke(None, config))."
            )
        verdict = yield from self._claim(case, mine)
        history = identified(before.values.get("messages", []))
        late = LateRun(desk.thread, filed.request, verdict, trail, graphs, history)
        config = merge_configs(desk.graph.config, desk.config)
        writes = yield from late.run(config, self.context)
        if (after := (yield from desk.at_rest(wait=True))) is None:
            raise ThreadBusyError(
                "The decision was carried out, but the thread became busy before its update could "
                "be added. Once that run has ended, resolve the request again with retry=True."
            )
        if not (yield from cabinet.find(case.id)):  # a retry has overtaken this run
            raise self._not_open()
        output = yield from desk.add(after, writes)
        yield from cabinet.remove(case.id)
        return output

    def _not_open(self) -> StaleApprovalError:
        return StaleApprovalError(
            f"Request {self.request_id!r} is not open on this thread: it has been resolved, has "
            "expired, was cancelled by a new message, or is unknown. Nothing was changed."
        )

    def _decided(self) -> StaleApprovalError:
        return StaleApprovalError(
            f"Request {self.request_id!r} is already decided, so nothing was changed. If its "
            "action raised or its process died, pass retry=True to run it again."
        )
