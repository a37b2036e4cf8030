"""What has become of the items of one fan-out, in memory and in the checkpointer.

LangGraph saves a task's result only once a thread is free, behind every task that is queued, so a
crash loses most of a large fan-out. So a tally is saved before its slot is given back, and
tallies that come while it is saving share the next write.
"""

import threading
from collections import deque
from collections.abc import Iterable
from contextvars import copy_context
from itertools import chain
from operator import itemgetter
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.config import get_stream_writer
from typing_extensions import TypedDict

from agentpatterns._base.flow import Flow, running_out
from agentpatterns._base.scope import current_config
from agentpatterns._base.slots import Slots
from agentpatterns._base.stored import TALLIES_CHANNEL
from agentpatterns._langgraph.fan_out import durability_of
from agentpatterns._langgraph.records import TaskLog
from agentpatterns._langgraph.tasks import checkpointer_of
from agentpatterns._patterns.map_reduce.values import is_failure

# Work that is quicker to repeat than to save waits until there is a little of it.
_QUICK = 0.001  # seconds
_MAX_UNSAVED = 16  # batches


class Tally(TypedDict):
    """Inside a dict, messages among the values stay off the `messages` stream.

    Attributes:
        start: The index of the stretch's first item.
        unfinished: The indices of the items for which it has neither a value nor an error. Only
            after `with_earlier` are they all still to do: a repeated fan-out skips good ones.
        stopped_by: The name of the limit.
    """

    start: int
    values: list[Any]
    errors: list[dict[str, Any]]
    unfinished: list[int]
    stopped_by: str | None


def empty(start: int) -> Tally:
    return {"start": start, "values": [], "errors": [], "unfinished": [], "stopped_by": None}


def failed(index: int, error: Exception, **more: Any) -> Tally:
    listed = {"index": index, "type": type(error).__name__, "message": str(error), **more}
    return {**empty(index), "errors": [listed]}


def stopped(indices: range, limit: str | None) -> Tally:
    return {**empty(indices.start), "unfinished": list(indices), "stopped_by": limit}


def joined(tallies: Iterable[Tally], start: int = 0) -> Tally:
    """One tally for adjoining stretches, in input order."""
    whole = empty(start)
    for part in sorted(tallies, key=itemgetter("start")):
        whole["values"] += part["values"]
        whole["errors"] += part["errors"]
        whole["unfinished"] += part["unfinished"]
        whole["stopped_by"] = whole["stopped_by"] or part["stopped_by"]
    return whole


def finished(tally: Tally) -> set[int]:
    """The indices of the items that gave a value or an error."""
    count = len(tally["values"]) + len(tally["errors"]) + len(tally["unfinished"])
    return set(range(tally["start"], tally["start"] + count)).difference(tally["unfinished"])


def by_index(tally: Tally) -> dict[int, Any]:
    """The values, under the indices of their items."""
    indices = finished(tally).difference(error["index"] for error in tally["errors"])
    return dict(zip(sorted(indices), tally["values"], strict=True))


def failures(tally: Tally) -> set[int]:
    """The indices of the items that raised an error, or whose graph gave up."""
    gave_up = (index for index, value in by_index(tally).items() if is_failure(value))
    return {*gave_up, *(error["index"] for error in tally["errors"])}


def with_earlier(tally: Tally, earlier: Tally | None) -> Tally:
    """`tally`, with the good values of a fan-out of the same items that had too many failures."""
    if not (kept := _good_values(earlier)):
        return tally
    values = by_index(tally) | kept
    rest = [index for index in tally["unfinished"] if index not in kept]
    return {**tally, "values": [values[index] for index in sorted(values)], "unfinished": rest}


def _good_values(tally: Tally | None) -> dict[int, Any]:
    return {i: value for i, value in by_index(tally or empty(0)).items() if not is_failure(value)}


class Progress:
    """Made in a task of the fan-out's superstep, and saved beside that superstep's checkpoint.

    Attributes:
        config: That task's config.
        tallies: The tally of each batch that was recorded here, by its first index.
        done_earlier: The items that gave good values in a fan-out which had too many failures.
        places: Where the graphs of the items that raised an error in it have their checkpoints.
    """

    def __init__(self, total: int, earlier: Tally | None) -> None:
        earlier = earlier or empty(0)
        self.done_earlier = set(_good_values(earlier))
        self.places = {error["index"]: error.get("place") for error in earlier["errors"]}
        self.failed = 0
        self.config: RunnableConfig = current_config()
        self.tallies: dict[int, Tally] = {}
        self._log = TaskLog(self.config) if checkpointer_of(self.config) else None
        self._saves_early = durability_of(self.config) != "exit"
        self._unsaved: deque[Tally] = deque()
        self._saving = Slots(1)
        # In this task's context, or a report would seem to come from a chunk's graph.
        self._context, self._write = copy_context(), get_stream_writer()
        self._done, self._total = len(self.done_earlier), total
        self._counting = threading.Lock()

    def load(self, key: str) -> Flow[None]:
        """Take up what earlier runs did. The tasks that ended wrote their tallies to `key`."""
        if not self._log:
            return
        saved = yield from running_out(self._log.read())
        self.tallies = {tally["start"]: tally for tally in chain(*saved[TALLIES_CHANNEL])}
        overlapping = [*self.tallies.values(), *chain(*saved[key])]
        self._done = len(self.done_earlier.union(*map(finished, overlapping)))
        self.failed = len(set().union(*map(failures, overlapping)))

    def count_item(self, *, has_failed: bool) -> None:
        with self._counting:
            self._done += 1
            self.failed += has_failed
            report = {"type": "map_progress", "done": self._done, "total": self._total}
            if self.failed:
                report["failed"] = self.failed
            self._context.run(self._write, report)

    def record(self, tally: Tally, seconds: float = 0) -> Flow[None]:
        self.tallies[tally["start"]] = tally
        if self._log:
            self._unsaved.append(tally)
            is_due = seconds > _QUICK or len(self._unsaved) >= _MAX_UNSAVED
            if is_due and self._saves_early:
                yield from self.save()

    def save(self) -> Flow[None]:
        return self._saving.holding(self._write_unsaved())

    def _write_unsaved(self) -> Flow[None]:
        if self._log and self._unsaved:
            tallies = [self._unsaved.popleft() for _ in range(len(self._unsaved))]
            yield from running_out(self._log.append(TALLIES_CHANNEL, tallies))
