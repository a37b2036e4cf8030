"""What the tasks of one run share: the cap, the threads, and whether to carry on."""

import time
from collections.abc import Callable
from concurrent.futures import Executor
from functools import cache

from langchain_core.runnables.config import ContextThreadPoolExecutor
from langgraph.errors import GraphDrained

from agentpatterns._base.flow import Flow, in_event_loop, threads_in_use
from agentpatterns._base.functions import READ_STATE
from agentpatterns._base.scope import current_config
from agentpatterns._base.slots import Slots
from agentpatterns._core.builder.invocation import Invocation
from agentpatterns._core.limits.stop import Stop
from agentpatterns._langgraph.fan_out import after_its_siblings
from agentpatterns._langgraph.runs import is_abandoned
from agentpatterns._patterns.map_reduce.backoff import Backoff
from agentpatterns._patterns.map_reduce.cache import ItemCache, ItemKeys
from agentpatterns._patterns.map_reduce.progress import Progress, Tally
from agentpatterns._patterns.map_reduce.stretch_queue import StretchQueue

HALTED = "the map was halted"
TOO_MANY_FAILURES = "max_failures"  # as the name of a limit that stopped items
UNLIMITED = 1_000_000  # for a pool or a graph whose work the slots already limit
_LOOK_EVERY = 0.001  # seconds: looking for the caller costs more than a small item does


class Scheduler:
    """Made by the first task of a run that needs it.

    Attributes:
        calls: The cap on calls of the mapper and the reducer.
        chunk_writes: The queue in which the chunks' graphs wait for the saver.
        stopped_by: The limit that stopped an item, after which none starts either.
        last_error: The latest error that was collected.
        state: Gives the state for the functions that take it. It is copied once, not for each item.
    """

    progress: Progress

    def __init__(self, cap: int, cache_keys: ItemKeys | None) -> None:
        self.cache = None if cache_keys is None else ItemCache(cache_keys)
        self.backoff = Backoff(self.raise_if_ended)
        self.state = cache(READ_STATE.get())
        self.last_error: Exception | None = None
        self.calls = Slots(cap)
        self.chunk_writes = Slots(1)
        self.chunks = StretchQueue()
        self.batches = StretchQueue()
        self._run = Invocation.of(current_config())
        self.threads = threads_in_use() or self._new_pool()
        self._is_halted = False
        self._next_look = 0.0
        self.stopped_by: str | None = None
        self._opening = Slots(1)
        self._is_open = False
        self._is_resumed = True

    def fan_out_anew(self) -> None:
        """The next superstep is sent by this run, so no earlier one has done any of it."""
        self._is_open = self._is_resumed = False
        self.stopped_by = None

    @property
    def has_worked(self) -> bool:
        """Whether this run has had a part in the latest fan-out."""
        return self._is_open

    def open_progress(
        self, total: int, key: str, earlier: Callable[[], Tally | None]
    ) -> Flow[None]:
        """The first task of a fan-out makes its `Progress`, and the others wait for that."""
        if not self._is_open:
            yield from self._opening.holding(self._open_once(total, key, earlier))

    def _open_once(self, total: int, key: str, earlier: Callable[[], Tally | None]) -> Flow[None]:
        if not self._is_open:
            self.progress = Progress(total, earlier())
            if self._is_resumed:
                yield from self.progress.load(key)
            self._is_open = True

    def halt(self, error: BaseException) -> None:
        """Start no further item. Running ones finish, or in an async run are cancelled."""
        self._is_halted = True
        if not in_event_loop():
            self._run.enter_context(after_its_siblings(error))

    def look_for_caller(self) -> None:
        self._next_look = time.monotonic() + _LOOK_EVERY
        if is_abandoned():
            self._is_halted = True

    def may_go_on(self) -> bool:
        if time.monotonic() > self._next_look:
            self.look_for_caller()
        return not self._is_halted

    def raise_if_ended(self) -> None:
        if not self.may_go_on():
            raise GraphDrained(HALTED)
        if self.stopped_by:
            raise Stop(self.stopped_by)

    def _new_pool(self) -> Executor:
        pool = ContextThreadPoolExecutor(UNLIMITED, "agentpatterns-map")
        self._run.callback(pool.shutdown, wait=False)
        return pool
