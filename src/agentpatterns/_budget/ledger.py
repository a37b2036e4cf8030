"""Spending that outlasts a run, in a LangGraph store.

A store has no atomic update, so nothing here reads, adds and writes: each run writes an item of
its own, and a reader sums them.
"""

import hashlib
import uuid
from collections.abc import Sequence
from functools import partial
from typing import Any

from langchain_core.runnables.config import run_in_executor
from langgraph.store.base import BaseStore, GetOp, Item, Op, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore

from agentpatterns._base.flow import Flow, perform
from agentpatterns._base.stored import BUDGET_NAMESPACE
from agentpatterns._budget.meter import Amounts, Meter, total
from agentpatterns._langgraph.savers import items_in_memory

_SUMMARISE_AT = 32  # finished runs
_FIRST_PAGE = 256


class SharedLedger:
    """The allowance of a thread or a key.

    To keep reading quick, a reader replaces finished runs with a summary. Each summary covers all
    the runs that had finished when it was read, so of any two, the one with more runs includes the
    other. Readers go by that one alone, and may therefore summarise, or die, at any moment.
    """

    def __init__(self, store: BaseStore, *identity: str) -> None:
        self._store = store
        # Labels may not hold ".", and some stores match them by prefix or ignoring case.
        digest = hashlib.sha256(ascii(identity).encode()).hexdigest()
        self._namespace = (*BUDGET_NAMESPACE, digest)
        self._key = uuid.uuid4().hex
        self._filed = total()

    def read(self) -> Flow[Amounts]:
        items = yield from self._items()
        summaries = [item.value for item in items if "covers" in item.value]
        nothing: dict[str, Any] = {"runs": 0, "spent": {}, "covers": []}
        summary = max(summaries, key=lambda value: value["runs"], default=nothing)
        covered = set(summary["covers"])
        runs = [i.value for i in items if "covers" not in i.value and i.key not in covered]
        finished = [run["spent"] for run in runs if run["is_finished"]]
        if len(finished) >= _SUMMARISE_AT:
            spent = total(summary["spent"], *finished)
            yield from self._summarise(items, summary["runs"] + len(finished), spent)
        return total(summary["spent"], *(run["spent"] for run in runs))

    def write(self, meter: Meter, *, is_finished: bool) -> Flow[None]:
        so_far = meter.this_run()
        spent = {unit: amount - self._filed[unit] for unit, amount in so_far.items()}
        entry = {"spent": spent, "is_finished": is_finished}
        yield from _batch(self._store, [PutOp(self._namespace, self._key, entry, index=False)])
        if is_finished:  # a summary may take it now, so an abandoned call's bill needs a new item
            self._key, self._filed = uuid.uuid4().hex, so_far

    def _items(self) -> Flow[list[Item]]:
        """All from one query: between two pages, items could move, or be summarised."""
        if isinstance(self._store, InMemoryStore):
            return items_in_memory(self._store, self._namespace)
        limit = _FIRST_PAGE
        while True:
            [items] = yield from _batch(self._store, [SearchOp(self._namespace, limit=limit)])
            if len(items) < limit:
                return list(items)
            limit *= 4

    def _summarise(self, items: Sequence[Item], runs: int, spent: Amounts) -> Flow[None]:
        replaced = [item.key for item in items if item.value.get("is_finished", True)]
        summary = {"runs": runs, "spent": spent, "covers": replaced}
        put = PutOp(self._namespace, f"summary-{runs}", summary, index=False)
        yield from _batch(self._store, [put])
        yield from _batch(self._store, [PutOp(self._namespace, key, None) for key in replaced])


class TurnLedger:
    """The meter of one turn, for as long as it runs, so that a crash does not refill it."""

    def __init__(self, store: BaseStore, task: str) -> None:
        self._store = store
        self._address = ((*BUDGET_NAMESPACE, "turns"), task)
        self._has_item = False

    def read(self) -> Flow[dict[str, Any] | None]:
        [item] = yield from _batch(self._store, [GetOp(*self._address)])
        self._has_item = item is not None
        return item.value if item else None

    def write(self, meter: Meter, *, is_finished: bool) -> Flow[None]:
        if self._has_item or not is_finished:
            value = None if is_finished else meter.to_data()
            yield from _batch(self._store, [PutOp(*self._address, value, index=False)])
            self._has_item = not is_finished


def _batch(store: BaseStore, operations: Sequence[Op]) -> Flow[list[Any]]:
    run = partial(store.batch, operations)

    async def arun() -> list[Any]:
        try:
            return await store.abatch(operations)
        except NotImplementedError:  # a sync store, such as SqliteStore
            return await run_in_executor(None, run)

    return perform(run, arun)
