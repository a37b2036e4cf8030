"""A thread as a reviewer finds it, and deciding its requests one at a time."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.constants import END
from langgraph.errors import UnknownInterruptError, is_invalid_resume
from langgraph.pregel import Pregel
from langgraph.types import Command, StateSnapshot, StateUpdate

from agentpatterns._approval.approved_replay import ApprovedReplay
from agentpatterns._approval.decisions import (
    DECISION_TYPES,
    StaleApprovalError,
    Terms,
    Verdict,
    has_expired,
    new_verdict,
    read_decision,
)
from agentpatterns._approval.filing import Filed, FiledRequests
from agentpatterns._approval.gate_path import graphs_along
from agentpatterns._approval.pause import check_edit
from agentpatterns._base.errors import MissingThreadError, MisuseError, ThreadBusyError
from agentpatterns._base.flow import Flow, method, sleep
from agentpatterns._base.stored import APPROVAL_PAYLOAD, POSITION, TERMS, VERDICT
from agentpatterns._base.validation import require_instance
from agentpatterns._core.state.journal import as_updates
from agentpatterns._core.state.message_changes import identified
from agentpatterns._core.state.reducers import Write, settle
from agentpatterns._core.steps.spec import spec_of
from agentpatterns._core.turns.lease import Lease, holding_thread
from agentpatterns._langgraph.graphs import saver_of, with_detached_node
from agentpatterns._langgraph.pauses import resuming_strictly
from agentpatterns._langgraph.records import Thread
from agentpatterns._langgraph.tasks import at_latest_checkpoint

PATIENCE = 3.0  # seconds to wait for another run on the thread to end
POLL_INTERVAL = 0.02

_WRITER = "resolve_approval"  # the node under whose name an update enters the thread's history


@dataclass(frozen=True)
class OpenRequest:
    """A listed request. `shown` has its name, description and args."""

    id: str
    shown: Any
    terms: Terms
    verdict: Verdict | None
    filed: Filed | None = None
    position: Sequence[str] = ()


class ThreadReview:
    """Always at the thread's latest checkpoint, whichever the config names."""

    def __init__(self, graph: Any, config: RunnableConfig) -> None:
        require_instance("graph", graph, Pregel, "the outermost compiled graph")
        merged = merge_configs(graph.config, config)
        given = merged.get("configurable", {})
        saver = saver_of(graph, merged)
        if not saver:
            raise MisuseError(
                "This graph has no checkpointer, so it has no requests. Pass the outermost graph, "
                "compiled with checkpointer=."
            )
        if given.get("thread_id") is None:
            raise MissingThreadError
        self.graph = graph
        self._is_alone = False
        self.thread = Thread(saver, str(given["thread_id"]))
        self.filed_requests = (
            None if graph.store is None else FiledRequests(graph.store, self.thread)
        )
        self.config: RunnableConfig = {
            **config,
            "configurable": at_latest_checkpoint(given),
        }

    def hold(self, config: RunnableConfig) -> None:
        """Go on with the config of `holding_thread`. Only a pattern's runs wait for the thread."""
        self.config = config
        self._is_alone = bool(spec_of(self.graph) and Lease.lent(config))

    def snapshot(self) -> Flow[StateSnapshot]:
        return method(self.graph, "get_state", self.config)

    def open_requests(self) -> Flow[list[OpenRequest]]:
        """The filed requests, oldest first, and then those that the thread is paused at."""
        filed = (yield from self.filed_requests.listed()) if self.filed_requests else []
        return [*map(_as_open, filed), *(yield from self._paused_requests())]

    def opened(self, id: str) -> Flow[OpenRequest | None]:
        if self.filed_requests and (filed := (yield from self.filed_requests.find(id))):
            return _as_open(filed)
        return next(iter((yield from self._paused_requests(id))), None)

    def at_rest(self, *, wait: bool = False) -> Flow[StateSnapshot | None]:
        """The thread's state, or None if it is paused or running. A run that raised has ended."""
        deadline = time.monotonic() + (PATIENCE if wait else 0)
        while True:
            snapshot = yield from self.snapshot()
            if snapshot.interrupts or (yield from self._pauses(snapshot)):
                return None
            if self._is_alone or not snapshot.tasks or any(task.error for task in snapshot.tasks):
                return snapshot
            if time.monotonic() >= deadline:
                return None
            yield from sleep(POLL_INTERVAL)

    def add(self, snapshot: StateSnapshot, writes: Iterable[Write]) -> Flow[Any]:
        """Add those writes whose keys the graph has, run nothing, and return its output."""
        channels = self.graph.builder.channels
        own = settle(((key, value) for key, value in writes if key in channels), channels)
        commands: Any = [Command(update=update) for update in as_updates(own)]
        update = StateUpdate(commands, _WRITER)
        supersteps = [[StateUpdate(None, END)], [update]] if snapshot.tasks else [[update]]
        writer = with_detached_node(self.graph, _WRITER)
        yield from method(writer, "bulk_update_state", self.config, supersteps)
        return (yield from self.output())

    def output(self) -> Flow[Any]:
        values = (yield from self.snapshot()).values
        return {key: values[key] for key in self.graph.output_channels if key in values}

    def _paused_requests(self, only: str | None = None) -> Flow[list[OpenRequest]]:
        open_requests: list[OpenRequest] = []
        for id, payload in (yield from self._pauses((yield from self.snapshot()))).items():
            if only in (None, id):
                record = yield from self.thread.claims(id).read()
                terms = record.get(TERMS) or _foreign_terms(payload)
                if VERDICT in record or not has_expired(terms):
                    position = record.get(POSITION, [])
                    open_requests.append(
                        OpenRequest(id, payload, terms, record.get(VERDICT), position=position)
                    )
        # A subgraph reports the pauses of its parallel tasks in no fixed order.
        return sorted(open_requests, key=lambda opened: tuple(opened.position))

    def _pauses(self, snapshot: StateSnapshot) -> Flow[dict[str, Any]]:
        """The payload of each request that the thread's last run stopped at, by id."""
        if snapshot.tasks and not snapshot.interrupts:
            # A retry of a decided action may have failed.
            checkpoint_id = snapshot.config["configurable"]["checkpoint_id"]
            return (yield from self.thread.claims(checkpoint_id).read())
        return {
            pause.id: pause.value
            for pause in snapshot.interrupts
            if isinstance(pause.value, dict) and pause.value.get("type") == APPROVAL_PAYLOAD
        }


def _as_open(filed: Filed) -> OpenRequest:
    return OpenRequest(
        filed.request["key"], filed.request, filed.request["terms"], filed.verdict, filed
    )


def _foreign_terms(payload: dict[str, Any]) -> Terms:
    """For a pause of LangChain's middleware or a remote graph, which checks the answer itself."""
    return Terms(allowed=list(DECISION_TYPES), name=payload["name"], editable=None, expires_at=None)


@dataclass(frozen=True)
class Resolution:
    """One call of `resolve_approval`."""

    review: ThreadReview
    request_id: str
    answer: object
    by: Any
    context: Any
    retry: bool
    give_up: bool

    def run(self) -> Flow[Any]:
        require_instance("request_id", self.request_id, str, "a request's id")
        opened = yield from self._opened()
        mine = new_verdict(opened.id, read_decision(self.answer, opened.terms), self.by)
        if opened.verdict and opened.verdict["decision"] != mine["decision"]:
            raise StaleApprovalError(
                f"Request {opened.id!r} was decided as {opened.verdict['decision']}, and that "
                "stands. To run it again or give it up, pass that decision."
            )
        if self.give_up and (self.retry or not (opened.filed and opened.verdict)):
            raise MisuseError(
                "give_up=True closes a filed request that is decided, in place of retry=True. "
                "Reject one that still waits. A new message cancels one that a run is paused at."
            )
        return (
            yield from holding_thread(
                self.review.thread, self.review.config, partial(self._decide, mine)
            )
        )

    def _decide(self, mine: Verdict, config: RunnableConfig) -> Flow[Any]:
        self.review.hold(config)
        opened = yield from self._opened()  # it may have been resolved in the meantime
        filed_requests = self.review.filed_requests
        if not (opened.filed and filed_requests):
            return (yield from self._resume(opened, mine))
        if self.give_up:
            yield from filed_requests.remove(opened.id)
            return (yield from self.review.output())
        return (yield from self._carry_out(opened, mine, filed_requests, opened.filed))

    def _opened(self) -> Flow[OpenRequest]:
        opened = yield from self.review.opened(self.request_id)
        if opened is None:
            raise self._not_open()
        if opened.verdict and not (self.retry or self.give_up):
            raise self._decided()
        return opened

    def _claim(self, opened: OpenRequest, mine: Verdict) -> Flow[Verdict]:
        if opened.verdict:
            return opened.verdict
        standing = yield from self.review.thread.claims(opened.id).claim(VERDICT, mine)
        if standing["nonce"] != mine["nonce"]:
            raise self._decided()
        return mine

    def _resume(self, opened: OpenRequest, mine: Verdict) -> Flow[Any]:
        verdict = yield from self._claim(opened, mine)
        is_paused = not opened.verdict or (yield from self.review.snapshot()).interrupts
        input: Any = Command(resume={opened.id: verdict["decision"]}) if is_paused else None
        config = resuming_strictly(self.review.config)
        try:
            return (
                yield from method(self.review.graph, "invoke", input, config, context=self.context)
            )
        except UnknownInterruptError:  # a new message has just cancelled it
            raise self._not_open() from None
        except Exception as error:
            claims = self.review.thread.claims(opened.id)
            # LangChain's middleware and remote graphs refuse an answer and know of no claim.
            if is_invalid_resume(error) and TERMS not in (yield from claims.read()):
                yield from claims.release(VERDICT, verdict)
            raise

    def _carry_out(
        self, opened: OpenRequest, mine: Verdict, filed_requests: FiledRequests, filed: Filed
    ) -> Flow[Any]:
        review, gate_path = self.review, filed_requests.path_to(filed)
        graphs = graphs_along(gate_path, review.graph)
        if edited := mine["decision"].get("edited_action"):
            state = {**gate_path[-1]["state"], **filed.request["args"]}
            check_edit(graphs[-1].builder.spec.keys, state, edited["args"])
        if (before := (yield from review.at_rest())) is None:
            raise ThreadBusyError(
                "The thread is paused or running, so nothing was changed. Resolve the request once "
                "that run has ended (if its process died, end it with invoke(None, config))."
            )
        verdict = yield from self._claim(opened, mine)
        history = identified(before.values.get("messages", []))
        late = ApprovedReplay(review.thread, filed.request, verdict, gate_path, graphs, history)
        config = merge_configs(review.graph.config, review.config)
        writes = yield from late.run(config, self.context)
        if (after := (yield from review.at_rest(wait=True))) is None:
            raise ThreadBusyError(
                "The decision was carried out, but the thread became busy before its update could "
                "be added. Once that run has ended, resolve the request again with retry=True."
            )
        if not (yield from filed_requests.find(opened.id)):  # a retry has overtaken this run
            raise self._not_open()
        output = yield from review.add(after, writes)
        yield from filed_requests.remove(opened.id)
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
