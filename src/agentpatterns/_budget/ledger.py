"""Spending that outlasts a run, in a LangGraph store.

A store has no atomic update, so nothing here reads, adds and writes: each call has an item of its
own, and a reader sums them.
"""

import asyncio
import hashlib
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from threading import Lock
from typing import Any, NamedTuple, NotRequired, TypeAlias, cast

from langchain_core.runnables.config import run_in_executor
from langgraph.store.base import BaseStore, GetOp, Item, Op, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore
from typing_extensions import TypedDict

from agentpatterns._base.flow import Flow, in_event_loop, perform, result_of
from agentpatterns._base.stored import BUDGET_NAMESPACE
from agentpatterns._budget.amounts import Amounts, at_most, largest, total
from agentpatterns._langgraph.savers import from_storage, items_in_memory

Namespace: TypeAlias = tuple[str, ...]

_SUMMARISE_AT = 32  # finished entries
_FIRST_PAGE = 256
_SECONDS_TO_RETIRE = 24 * 60 * 60  # no call is still running after this long


def allowance_namespace(name: str, kind: str, key: object) -> Namespace:
    """`kind` is "thread" or "key"."""
    return (*BUDGET_NAMESPACE, _digest(name, kind, str(key)))


def thread_namespace(thread: object) -> Namespace:
    """Holds the meters of a thread's running turns, and the addresses of its allowances."""
    return (*BUDGET_NAMESPACE, "threads", _digest(str(thread)))


def _digest(*identity: str) -> str:
    # Labels may not hold ".", and some stores match them by prefix or ignoring case.
    return hashlib.sha256(ascii(identity).encode()).hexdigest()


class Storage(NamedTuple):
    """A store, which sync and async callers on any thread may use.

    Attributes:
        loop: The event loop of an async run, to which an async store is tied.
    """

    store: BaseStore
    loop: asyncio.AbstractEventLoop | None

    def items(self, namespace: Namespace) -> Flow[list[Item]]:
        """All from one query: between two pages, items could move, or be summarised."""
        if isinstance(self.store, InMemoryStore):
            return items_in_memory(self.store, namespace)
        limit = _FIRST_PAGE
        while True:
            [items] = yield from self.batch([SearchOp(namespace, limit=limit)])
            if len(items) < limit:
                return list(items)
            limit *= 4

    def put(self, namespace: Namespace, values: Mapping[str, Any]) -> Flow[None]:
        """A value of None deletes its item."""
        if values:
            yield from self.batch([PutOp(namespace, k, v, index=False) for k, v in values.items()])

    def batch(self, operations: Sequence[Op]) -> Flow[list[Any]]:
        """Raises `InvalidStateError` if a sync caller holds up the loop that the store needs."""
        store, loop = self

        def run() -> list[Any]:
            try:
                return store.batch(operations)
            except NotImplementedError:  # an async store
                if loop is None:
                    raise
            if in_event_loop():
                raise asyncio.InvalidStateError("A sync call cannot wait for an async store.")
            return asyncio.run_coroutine_threadsafe(store.abatch(operations), loop).result()

        async def arun() -> list[Any]:
            if asyncio.get_running_loop() is not loop:  # a step started a loop of its own
                return await run_in_executor(None, run)
            try:
                return await store.abatch(operations)
            except NotImplementedError:  # a sync store, such as SqliteStore
                return await run_in_executor(None, partial(store.batch, operations))

        return from_storage(perform(run, arun))


class Entry(TypedDict):
    """A call that has finished, or the claim of one that has not.

    Attributes:
        growth: The most that the writer's calls have added to their input.
        at: When the claim was last written.
        is_granted: Whether the call has certainly started.
        renews: The keys of claims whose calls were still running at `at`.
    """

    spent: Amounts
    is_finished: bool
    growth: NotRequired[Amounts]
    at: NotRequired[float]
    is_granted: NotRequired[bool]
    renews: NotRequired[list[str]]


class Reading(NamedTuple):
    """An allowance at one moment. `claims` are not part of `spent`."""

    spent: Amounts
    claims: dict[str, Entry]
    growth: Amounts


def read_ledger(storage: Storage, namespace: Namespace) -> Flow[Reading]:
    """Add up the allowance of a thread or a key.

    To keep reading quick, a reader replaces finished entries with a summary. Each summary covers
    all that had finished when it was read, so of any two, the one with more entries includes the
    other. Readers go by that one alone, and may therefore summarise, or die, at any moment.
    """
    items = yield from _items_at_one_moment(storage, namespace)
    summaries = [item.value for item in items if "covers" in item.value]
    nothing: dict[str, Any] = {"runs": 0, "spent": {}, "covers": []}
    summary = max(summaries, key=lambda value: value["runs"], default=nothing)
    covered = set(summary["covers"])
    entries = {
        item.key: cast(Entry, item.value)
        for item in items
        if "covers" not in item.value and item.key not in covered
    }
    finished = [entry for entry in entries.values() if entry["is_finished"]]
    spent = total(summary["spent"], *(entry["spent"] for entry in finished))
    growth = largest(summary.get("growth", {}), *(entry.get("growth", {}) for entry in finished))
    claims = {key: entry for key, entry in entries.items() if "at" in entry}
    for renewal in [*claims.values()]:
        for key in claims.keys() & renewal.get("renews", ()):
            claims[key] = {**claims[key], "at": renewal["at"]}
    if len(finished) >= _SUMMARISE_AT:
        count = summary["runs"] + len(finished)
        replaced = [item.key for item in items if item.value.get("is_finished", True)]
        summary = {"runs": count, "spent": spent, "growth": growth, "covers": replaced}
        yield from storage.put(namespace, {f"summary-{count}": summary})
        yield from storage.put(namespace, dict.fromkeys(replaced) | _retired(claims, growth))
    # Version 0.1 kept an entry for each run, which a crash left unfinished.
    runs = (e["spent"] for e in entries.values() if not e["is_finished"] and "at" not in e)
    return Reading(total(spent, *runs), claims, growth)


def _items_at_one_moment(storage: Storage, namespace: Namespace) -> Flow[list[Item]]:
    """LangGraph's own stores search in one step. Valkey's lists the keys and then gets each.

    If entries are summarised in between, it finds neither them nor their summary. A second search
    then shows a summary that the first lacked.
    """
    items = yield from storage.items(namespace)
    if type(storage.store).__module__.startswith("langgraph.store."):
        return items
    while _summaries(again := (yield from storage.items(namespace))) != _summaries(items):
        items = again
    return items


def _summaries(items: Sequence[Item]) -> set[str]:
    return {item.key for item in items if "covers" in item.value}


def _retired(claims: Mapping[str, Entry], growth: Amounts) -> dict[str, Entry]:
    """Finished entries for the claims of dead processes, so that the next summary takes them."""
    return {
        key: {"spent": at_most(claim["spent"], growth, unknown=0), "is_finished": True}
        for key, claim in claims.items()
        if time.time() - claim["at"] > _SECONDS_TO_RETIRE
    }


class TurnLedger:
    """The meter of one turn, for as long as it runs, so that a crash does not refill it."""

    def __init__(self, storage: Storage, thread: object, task: str) -> None:
        self._storage = storage
        self._task = task
        self._namespace = thread_namespace(thread)
        self._has_item = False
        self._lock = Lock()
        self._last_write: Future[None] = Future()
        self._last_write.set_result(None)

    def read(self) -> Flow[dict[str, Any] | None]:
        places = (self._namespace, (*BUDGET_NAMESPACE, "turns"))  # version 0.1 used the second
        found = yield from self._storage.batch([GetOp(place, self._task) for place in places])
        if (item := next(filter(None, found), None)) is None:
            return None
        self._has_item = True
        if item is not found[0]:
            yield from self._storage.put(self._namespace, {self._task: item.value})
            yield from self._storage.put(places[1], {self._task: None})
        return cast(dict[str, Any], item.value)

    @property
    def is_writing(self) -> bool:
        return not self._last_write.done()

    def write(self, latest: Callable[[], dict[str, Any] | None]) -> Flow[None]:
        """Save `latest()` after the writes before it, so that none replaces a newer one."""
        this: Future[None] = Future()
        this.set_running_or_notify_cancel()  # so that a waiter cannot cancel it
        with self._lock:
            previous, self._last_write = self._last_write, this
        try:
            if not previous.done():
                yield from result_of(previous)
            if (value := latest()) or self._has_item:
                self._has_item = True
                yield from self._storage.put(self._namespace, {self._task: value})
        finally:
            previous.add_done_callback(lambda _: this.set_result(None))
