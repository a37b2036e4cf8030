"""A thread as a reviewer finds it: which requests are open, and whether it can be written to."""

import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.constants import END
from langgraph.pregel import Pregel
from langgraph.types import Command, StateSnapshot, StateUpdate

from agentpatterns._approval.decisions import DECISION_TYPES, Request, Terms, Verdict, lets_it_run
from agentpatterns._approval.filing import Entry, ThreadRequests, entry_in, new_entry
from agentpatterns._approval.index import Listing
from agentpatterns._base.errors import MissingThreadError, MisuseError
from agentpatterns._base.flow import Flow, method, sleep
from agentpatterns._base.stored import (
    APPLIED_KEY,
    APPROVAL_PAYLOAD,
    POSITION,
    SET_ASIDE,
    TERMS,
    VERDICT,
)
from agentpatterns._base.validation import require_instance
from agentpatterns._core.state.journal import as_updates
from agentpatterns._core.state.reducers import Write, settle
from agentpatterns._core.steps.spec import spec_of
from agentpatterns._core.turns.lease import Lease
from agentpatterns._langgraph.editing import before_updates, updated_since
from agentpatterns._langgraph.graphs import saver_for_all_of, store_of, with_detached_node
from agentpatterns._langgraph.pauses import LatestCheckpoint, latest_checkpoint
from agentpatterns._langgraph.records import Thread
from agentpatterns._langgraph.savers import from_storage, storage_call
from agentpatterns._langgraph.tasks import at_latest_checkpoint

PATIENCE = 3.0  # seconds to wait for another run on the thread to end
POLL_INTERVAL = 0.02

_WRITER = "resolve_approval"  # the node under whose name an update enters the thread's history


@dataclass(frozen=True)
class OpenRequest:
    """A listed request.

    Attributes:
        pause: The id of the interrupt that the thread waits at for it. None if it was filed, or if
            its action did not finish and the thread has moved on.
        batch: The ids of all the requests of that interrupt, if it is LangChain's batched one.
        is_foreign: Whether LangChain's middleware or a remote graph asked for it.
    """

    entry: Entry
    verdict: Verdict | None
    pause: str | None = None
    batch: tuple[str, ...] = ()
    is_foreign: bool = False

    @property
    def id(self) -> str:
        return self.entry["listing"]["id"]

    @property
    def request(self) -> Request:
        return self.entry["request"]


def saver_with_requests(graph: Any, config: RunnableConfig) -> Any:
    require_instance("graph", graph, Pregel, "the outermost compiled graph")
    if not (saver := saver_for_all_of(graph, merge_configs(graph.config, config))):
        raise MisuseError(
            "This graph has no checkpointer, so it has no threads. Pass the outermost graph, "
            "compiled with checkpointer=."
        )
    return saver


class ThreadReview:
    """Always at the thread's latest checkpoint, whichever the config names."""

    def __init__(self, graph: Any, config: RunnableConfig) -> None:
        require_instance("config", config, Mapping, '{"configurable": {"thread_id": ...}}')
        saver = saver_with_requests(graph, config)
        given = merge_configs(graph.config, config).get("configurable", {})
        if given.get("thread_id") is None:
            raise MissingThreadError
        self.graph = graph
        self.is_alone = False
        self.thread = Thread(saver, str(given["thread_id"]))
        self.requests = ThreadRequests(self.thread, store_of(graph, config))
        self.config: RunnableConfig = {**config, "configurable": at_latest_checkpoint(given)}

    def hold(self, config: RunnableConfig) -> None:
        """Go on with the config of `holding_thread`. Only a pattern's runs wait for the thread."""
        self.config = config
        self.is_alone = bool(spec_of(self.graph) and Lease.lent(config))

    def snapshot(self) -> Flow[StateSnapshot]:
        return from_storage(method(self.graph, "get_state", self.config))

    def open_requests(self, only: Collection[str] | None = None) -> Flow[list[OpenRequest]]:
        """Those that no run waits for, oldest first, and then those that one is paused at."""
        listings = yield from self.requests.index.read()
        if only is None or not listings.keys() >= set(only):
            yield from self.requests.adopt_older()
            listings = yield from self.requests.index.read()
        listings = {id: it for id, it in listings.items() if only is None or id in only}
        are_filed = only and all(id in listings and not listings[id]["paused_at"] for id in only)
        latest = LatestCheckpoint("", "", {}) if are_filed else (yield from self.latest())
        found = []
        for listing in listings.values():
            if listing["id"] not in latest.pauses:
                found.append((yield from self._apart_from_any_run(listing, latest)))
        for pause, payload in latest.pauses.items():
            for opened in _asked_for(pause, payload, latest):
                if only is None or opened.id in only:
                    found.append((yield from self._as_recorded(opened, opened.id in listings)))
        # A subgraph reports the pauses of its parallel tasks in no fixed order.
        paused = (it for it in found if it and it.pause)
        in_order = sorted(paused, key=lambda it: it.entry.get("position", []))
        return [*(it for it in found if it and not it.pause), *in_order]

    def latest(self) -> Flow[LatestCheckpoint]:
        """Its pauses include a decided request whose action has failed again in a retry."""
        latest = yield from latest_checkpoint(self.thread)
        if latest.pauses or not latest.id:
            return latest
        return latest._replace(pauses=(yield from self.thread.claims(latest.id).read()))

    def is_displaced(self, opened: OpenRequest) -> Flow[bool]:
        """Whether `update_state` has given its task a new id, so that the run must ask again."""
        if opened.verdict or not opened.pause:
            return False
        for namespace, checkpoint in opened.entry.get("checkpoints", {}).items():
            if (yield from updated_since(self.thread, namespace, checkpoint)):
                return True
        return (yield from self._waits_after_update(opened.entry))

    def _waits_after_update(self, entry: Entry) -> Flow[bool]:
        paused_at, nodes = entry["listing"]["paused_at"], entry.get("nodes")
        if not (paused_at and nodes and (yield from updated_since(self.thread, "", paused_at))):
            return False
        return nodes[0] in (yield from self.snapshot()).next

    def is_gone(self, id: str) -> Flow[bool]:
        """Whether a request that is not listed never will be. It may be on its way to its pause."""
        if not (yield from self.thread.claims(id).read()):
            return False  # it may be that of another checkpointer, which shares the store
        if (listing := (yield from self.requests.index.read()).get(id)) is None:
            return True
        return (
            listing["paused_at"] is not None
            and listing["paused_at"] < (yield from self.latest()).id
        )

    def at_rest(self, *, wait: bool = False) -> Flow[StateSnapshot | None]:
        """The thread's state, or None if it is paused or running. A run that raised has ended."""
        deadline = time.monotonic() + (PATIENCE if wait else 0)
        while True:
            snapshot = yield from self.snapshot()
            if snapshot.interrupts or (snapshot.tasks and (yield from self.latest()).pauses):
                return None
            follows_update = snapshot.tasks and (snapshot.metadata or {}).get("source") == "update"
            if follows_update and any(it.pause for it in (yield from self.open_requests())):
                return None
            if self.is_alone or not snapshot.tasks or any(task.error for task in snapshot.tasks):
                return snapshot
            if follows_update and (yield from self._raised_before_updates(snapshot)):
                return snapshot
            if time.monotonic() >= deadline:
                return None
            yield from sleep(POLL_INTERVAL)

    def add(self, snapshot: StateSnapshot, writes: Iterable[Write], mark: str = "") -> Flow[None]:
        """End any run, and add the writes whose keys the graph has. `has_added` finds `mark`."""
        channels = self.graph.builder.channels
        own = settle(((key, value) for key, value in writes if key in channels), channels)
        commands: Any = [Command(update=update) for update in as_updates(own)]
        writer = with_detached_node(self.graph, _WRITER)
        if snapshot.tasks:
            yield from method(writer, "bulk_update_state", self.config, [[StateUpdate(None, END)]])
        config = {**self.config, "metadata": {**self.config.get("metadata", {}), APPLIED_KEY: mark}}
        yield from method(writer, "bulk_update_state", config, [[StateUpdate(commands, _WRITER)]])

    def has_added(self, mark: str) -> Flow[bool]:
        """The mark is saved with the update, in one write, so no failure comes between them."""
        found = yield from self.thread.recent("", None, **{APPLIED_KEY: mark})
        return any(saved.metadata.get(APPLIED_KEY) == mark for saved in found)

    def output(self) -> Flow[Any]:
        """What `invoke` would return."""
        state, keys = (yield from self.snapshot()), self.graph.output_channels
        values = {key: state.values[key] for key in keys if key in state.values}
        return {**values, "__interrupt__": list(state.interrupts)} if state.interrupts else values

    def _raised_before_updates(self, snapshot: StateSnapshot) -> Flow[bool]:
        """Whether all its tasks had raised. `update_state` makes them anew, without the errors."""
        saved = yield from storage_call(self.thread.saver, "get_tuple", snapshot.config)
        for parent in (yield from before_updates(self.thread.saver, saved))[0]:
            at = {"configurable": {**self.config["configurable"], **parent["configurable"]}}
            before = yield from from_storage(method(self.graph, "get_state", at))
            if raised := {task.name for task in before.tasks if task.error}:
                return raised.issuperset(snapshot.next)
        return False

    def _apart_from_any_run(
        self, listing: Listing, latest: LatestCheckpoint
    ) -> Flow[OpenRequest | None]:
        """One that was filed, was approved and left unfinished, or lost its pause to an update."""
        if (yield from self.requests.close_if_expired(listing)):
            return None
        record = yield from self.thread.claims(listing["id"]).read()
        entry, verdict = entry_in(record), record.get(VERDICT)
        has_moved_on = listing["paused_at"] not in (None, latest.id)
        if entry and has_moved_on and not verdict and (yield from self._waits_after_update(entry)):
            return OpenRequest(entry, None, listing["id"])
        is_approved = verdict and lets_it_run(verdict["decision"])
        if listing["paused_at"] and not (has_moved_on and is_approved):
            return None
        return entry and OpenRequest(entry, verdict)

    def _as_recorded(self, asked: OpenRequest, is_indexed: bool) -> Flow[OpenRequest | None]:
        """The request that a pause shows, with what its claims say."""
        record = yield from self.thread.claims(asked.id).read()
        entry, verdict = entry_in(record), record.get(VERDICT)
        if SET_ASIDE in record:
            return None
        if entry is None and TERMS in record:  # version 0.1 asked for it
            request: Request = {**asked.request, "terms": record[TERMS]}
            listing = asked.entry["listing"]
            entry = new_entry(
                asked.id, request, paused_at=listing["paused_at"], at=listing["created_at"]
            )
            entry["position"] = record.get(POSITION, [])
            yield from self.requests.open(entry)
        elif entry and not (is_indexed or verdict):  # a new message failed before it cancelled it
            yield from self.requests.open(entry)
        if entry and (yield from self.requests.close_if_expired(entry["listing"])):
            return None
        return OpenRequest(entry or asked.entry, verdict, asked.pause, asked.batch, entry is None)


def _asked_for(pause: str, payload: Any, latest: LatestCheckpoint) -> Iterator[OpenRequest]:
    """The requests in an interrupt's value. A foreign graph checks the answers itself."""

    def entry(id: str, shown: Mapping[str, Any], allowed: Iterable[str]) -> Entry:
        terms = Terms(allowed=list(allowed), name=shown["name"], editable=None, expires_at=None)
        request = Request(
            key=id,
            name=shown["name"],
            args=shown["args"],
            description=shown.get("description", ""),
            terms=terms,
        )
        return new_entry(id, request, paused_at=latest.id, at=latest.created_at)

    if _has(payload, "name", "args") and payload.get("type") == APPROVAL_PAYLOAD:
        yield OpenRequest(entry(pause, payload, DECISION_TYPES), None, pause)
    elif _is_batch(payload):
        allowed = {it["action_name"]: it["allowed_decisions"] for it in payload["review_configs"]}
        calls = {f"{pause}-{n}": call for n, call in enumerate(payload["action_requests"])}
        for id, call in calls.items():
            yield OpenRequest(entry(id, call, allowed[call["name"]]), None, pause, tuple(calls))


def _is_batch(payload: object) -> bool:
    """Whether it is LangChain's. A user's own interrupt may have the same keys."""
    match payload:
        case {"action_requests": [*calls], "review_configs": [*configs]}:
            are_calls = all(_has(call, "name", "args") for call in calls)
            return are_calls and all(_has(it, "action_name", "allowed_decisions") for it in configs)
    return False


def _has(value: object, *keys: str) -> bool:
    return isinstance(value, dict) and value.keys() >= set(keys)
