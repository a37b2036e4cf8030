"""The count of finished items on the `custom` stream."""

import threading
from collections.abc import Callable
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.config import get_stream_writer

from agentpatterns._core.config import current_config, using
from agentpatterns._core.engine import checkpointer_of, task_origin
from agentpatterns._core.flow import Flow, method
from agentpatterns._core.run import Run
from agentpatterns._patterns.map_reduce.slots import Slots
from agentpatterns._patterns.map_reduce.tally import finished


class Progress:
    """Counts up from what earlier runs of this turn finished."""

    def __init__(self) -> None:
        self._done = 0
        self._total = 0
        self._write: Callable[[Any], None] | None = None
        self._counting = Slots(1)
        self._lock = threading.Lock()

    def begin(self, total: int, done: int = 0) -> None:
        """Call this in a node of the map itself: a chunk's writer has another namespace."""
        self._config = current_config()
        self._done, self._total, self._write = done, total, get_stream_writer()

    def resume(self, total: int, key: str) -> Flow[None]:
        """Unless this run has begun to count, start from the tallies saved under `key`."""
        if self._write:
            return
        yield from self._counting.take(0)
        try:
            if not self._write:
                self.begin(total, (yield from _finished_earlier(key)))
        finally:
            self._counting.give_back()

    def advance(self) -> None:
        with self._lock, using(self._config):
            self._done += 1
            assert self._write
            self._write({"type": "map_progress", "done": self._done, "total": self._total})


def _finished_earlier(key: str) -> Flow[int]:
    config = current_config()
    saver = checkpointer_of(config)
    checkpoint, _ = task_origin(config)
    saved = yield from method(saver, "get_tuple", checkpoint)
    done = _count(saved, key)
    ended = {task for task, channel, _ in (saved and saved.pending_writes) or () if channel == key}
    snapshot = yield from method(Run.of(config).graph, "get_state", checkpoint)
    for task in snapshot.tasks:
        if task.name.startswith("chunked_") and task.id not in ended:
            done += _count((yield from method(saver, "get_tuple", task.state)), key)
    return done


def _count(saved: CheckpointTuple | None, key: str) -> int:
    if saved is None:
        return 0
    pending = (value for _, channel, value in saved.pending_writes or () if channel == key)
    writes = [saved.checkpoint["channel_values"].get(key, ()), *pending]
    return sum(finished(tally) for tallies in writes for tally in tallies)
