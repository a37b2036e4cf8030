"""A thread as a reviewer finds it: its requests, whether it is busy, and adding to it."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.constants import END
from langgraph.pregel import Pregel
from langgraph.types import Command, StateSnapshot, StateUpdate

from agentpatterns._approval.decisions import DECISION_TYPES, Terms, Verdict, has_expired
from agentpatterns._approval.filing import Cabinet, Filed
from agentpatterns._approval.pause import PAYLOAD_TYPE, POSITION, TERMS, VERDICT
from agentpatterns._approval.thread import Thread
from agentpatterns._core.arguments import require_instance
from agentpatterns._core.engine.pauses import saver_of, with_detached_node
from agentpatterns._core.errors import MissingThreadError, MisuseError
from agentpatterns._core.flow import Flow, method, sleep
from agentpatterns._core.state.journal import as_updates
from agentpatterns._core.state.reducers import Write, settle

PATIENCE = 3.0  # seconds to wait for another run on the thread to end
POLL_INTERVAL = 0.02

_WRITER = "resolve_approval"  # the node under whose name an update enters the thread's history
_PLACE_IN_HISTORY = ("checkpoint_id", "checkpoint_ns", "checkpoint_map")


@dataclass(frozen=True)
class Case:
    """A listed request. `shown` has its name, description and args."""

    id: str
    shown: Any
    terms: Terms
    verdict: Verdict | None
    filed: Filed | None = None
    position: Sequence[str] = ()


class Desk:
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
        self.thread = Thread(saver, str(given["thread_id"]))
        self.cabinet = None if graph.store is None else Cabinet(graph.store, self.thread)
        self.config: RunnableConfig = {
            **config,
            "configurable": {k: v for k, v in given.items() if k not in _PLACE_IN_HISTORY},
        }

    def snapshot(self) -> Flow[StateSnapshot]:
        return method(self.graph, "get_state", self.config)

    def cases(self) -> Flow[list[Case]]:
        """The filed requests, oldest first, and then those that the thread is paused at."""
        filed = (yield from self.cabinet.listed()) if self.cabinet else []
        return [*map(_as_case, filed), *(yield from self._paused_cases())]

    def case(self, id: str) -> Flow[Case | None]:
        if self.cabinet and (filed := (yield from self.cabinet.find(id))):
            return _as_case(filed)
        return next(iter((yield from self._paused_cases(id))), None)

    def at_rest(self, *, wait: bool = False) -> Flow[StateSnapshot | None]:
        """The thread's state, or None if it is paused or running. A run that raised has ended."""
        deadline = time.monotonic() + (PATIENCE if wait else 0)
        while True:
            snapshot = yield from self.snapshot()
            if snapshot.interrupts or (yield from self._pauses(snapshot)):
                return None
            if not snapshot.tasks or any(task.error for task in snapshot.tasks):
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

    def _paused_cases(self, only: str | None = None) -> Flow[list[Case]]:
        cases: list[Case] = []
        for id, payload in (yield from self._pauses((yield from self.snapshot()))).items():
            if only in (None, id):
                record = yield from self.thread.page(id).read()
                terms = record.get(TERMS) or _foreign_terms(payload)
                if VERDICT in record or not has_expired(terms):
                    position = record.get(POSITION, [])
                    cases.append(Case(id, payload, terms, record.get(VERDICT), position=position))
        # A subgraph reports the pauses of its parallel tasks in no fixed order.
        return sorted(cases, key=lambda case: tuple(case.position))

    def _pauses(self, snapshot: StateSnapshot) -> Flow[dict[str, Any]]:
        """The payload of each request that the thread's last run stopped at, by id."""
        if snapshot.tasks and not snapshot.interrupts:
            # A retry of a decided action may have failed.
            checkpoint_id = snapshot.config["configurable"]["checkpoint_id"]
            return (yield from self.thread.page(checkpoint_id).read())
        return {
            pause.id: pause.value
            for pause in snapshot.interrupts
            if isinstance(pause.value, dict) and pause.value.get("type") == PAYLOAD_TYPE
        }


def _as_case(filed: Filed) -> Case:
    return Case(filed.request["key"], filed.request, filed.request["terms"], filed.verdict, filed)


def _foreign_terms(payload: dict[str, Any]) -> Terms:
    """For a pause of LangChain's middleware or a remote graph, which checks the answer itself."""
    return Terms(allowed=list(DECISION_TYPES), name=payload["name"], editable=None, expires_at=None)
