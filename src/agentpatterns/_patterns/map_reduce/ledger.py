"""The record of one fan-out: which batches are done, and the count on the `custom` stream.

LangGraph saves a task's result only once a thread is free, behind every task that is queued, so a
crash loses most of a large fan-out. The ledger saves a tally before its slot is given back, and
tallies that come while it is saving share the next write.
"""

import threading
import uuid
from collections import deque
from collections.abc import Iterable
from contextvars import copy_context
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.config import get_stream_writer

from agentpatterns._core.config import current_config
from agentpatterns._core.engine.graphs import checkpointer_of, task_origin
from agentpatterns._core.engine.tasks import durability_of
from agentpatterns._core.flow import Flow, method, running_out
from agentpatterns._patterns.map_reduce.slots import Slots
from agentpatterns._patterns.map_reduce.tally import Tally, finished

_CHANNEL = "__agentpatterns_tallies"

# Work that is quicker to repeat than to save waits until there is a little of it.
_QUICK = 0.001  # seconds
_MAX_UNSAVED = 16  # batches


class Ledger:
    """Made in a task of the fan-out's superstep, and saved beside that superstep's checkpoint.

    Attributes:
        config: That task's config.
        tallies: The tally of each batch that was recorded here, by its first index.
    """

    def __init__(self, total: int) -> None:
        self.config: RunnableConfig = current_config()
        self.tallies: dict[int, Tally] = {}
        self._saver = checkpointer_of(self.config)
        self._saves_early = durability_of(self.config) != "exit"
        self._unsaved: deque[Tally] = deque()
        self._saving = Slots(1)
        # In this task's context, or a report would seem to come from a chunk's graph.
        self._context, self._write = copy_context(), get_stream_writer()
        self._done, self._total = 0, total
        self._counting = threading.Lock()

    def load(self, key: str) -> Flow[None]:
        """Take up what earlier runs did. The tasks that ended wrote their tallies to `key`."""
        saved = yield from self._ask_saver("get_tuple")
        writes = (saved and saved.pending_writes) or ()
        self.tallies = {tally["start"]: tally for tally in _written_to(_CHANNEL, writes)}
        overlapping = [*self.tallies.values(), *_written_to(key, writes)]
        self._done = len(set().union(*map(finished, overlapping)))

    def count_item(self) -> None:
        with self._counting:
            self._done += 1
            report = {"type": "map_progress", "done": self._done, "total": self._total}
            self._context.run(self._write, report)

    def record(self, tally: Tally, seconds: float = 0) -> Flow[None]:
        self.tallies[tally["start"]] = tally
        if self._saver:
            self._unsaved.append(tally)
            is_due = seconds > _QUICK or len(self._unsaved) >= _MAX_UNSAVED
            if is_due and self._saves_early:
                yield from self.save()

    def save(self) -> Flow[None]:
        return self._saving.holding(self._write_unsaved())

    def _write_unsaved(self) -> Flow[None]:
        if tallies := [self._unsaved.popleft() for _ in range(len(self._unsaved))]:
            # A saver keeps only the first write under a task id, so each gets a new one.
            yield from self._ask_saver("put_writes", [(_CHANNEL, tallies)], str(uuid.uuid4()))

    def _ask_saver(self, name: str, *args: Any) -> Flow[Any]:
        checkpoint, _ = task_origin(self.config)
        return running_out(method(self._saver, name, checkpoint, *args))


def _written_to(channel: str, writes: Iterable[tuple[str, str, Any]]) -> list[Tally]:
    return [tally for _, name, tallies in writes if name == channel for tally in tallies]
