"""Saving to a local checkpointer without a thread, and to SQLite with few waits for the disk.

From one call of a model or a tool to the next, a run saves a result, a task's writes, a checkpoint
and the next call. Unless the run is streamed or traced, only the library and LangGraph run in
between, so these saves can wait in a queue and share a transaction.
"""

import copy
import threading
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.pregel._loop import SyncPregelLoop

from agentpatterns._base.errors import mark_as_storage_error
from agentpatterns._base.flow import Effect, Flow, run_sync, with_each_effect
from agentpatterns._base.scope import ScopeKey
from agentpatterns._langgraph.levels import loops_around
from agentpatterns._langgraph.savers import class_name
from agentpatterns._langgraph.sqlite import SQLITE, batch
from agentpatterns._langgraph.tasks import was_sent

T = TypeVar("T")

MAY_QUEUE = ScopeKey(False)
"""Whether the saves of the innermost pattern's run may wait, as those of a stream may not."""

# Their writes wait for no server, so a thread would cost more than it hides.
_LOCAL_SAVERS = {"langgraph.checkpoint.memory.InMemorySaver", SQLITE}
_QUEUE = "_agentpatterns_save_queue"


def save_in_place(loop: Any, config: RunnableConfig, *, may_wait: bool) -> None:
    """Have a sync run on a local saver make its saves itself. `config` is one of its tasks'."""
    saver = class_name(loop.checkpointer)
    if not (isinstance(loop, SyncPregelLoop) and saver in _LOCAL_SAVERS):
        return
    saving = copy.copy(loop.submit.__self__)  # type: ignore[attr-defined]
    saving.executor = queue = _Queue(loop)
    loop.submit = saving.submit  # the loop's tasks keep the original
    if may_wait and saver == SQLITE and loop.durability == "async" and MAY_QUEUE.get(config):
        vars(loop)[_QUEUE], queue.is_open = queue, True
        loop.stack.callback(queue.close)


def saving_before_effects(node: Flow[T], config: RunnableConfig | None) -> Flow[T]:
    """The flow of a pattern's node, which leaves nothing in the queue while it waits."""
    if config is None or (queue := _queue_of(config)) is None:
        return node
    if not was_sent(config) or queue.has_several_tasks:  # or its call's record is about to follow
        queue.empty()

    def after_saves(effect: Effect) -> Effect:
        if failure := queue.empty():
            raise failure
        return effect

    return with_each_effect(node, after_saves)


def with_next_saves(save: Flow[None]) -> Flow[None]:
    """A node's save that may wait for those that follow it. If it fails, the run does."""
    if _queue_of() is None:
        return (yield from save)
    next(loops_around()).submit(run_sync, save)
    return None


def with_earlier_saves(save: Flow[None]) -> Flow[None]:
    """A save that is made at once, along with those that are waiting."""
    if (queue := _queue_of()) is None:
        return (yield from save)
    done: Future[None] = queue.submit(copy_context().run, run_sync, save)
    if failure := queue.empty():
        raise failure
    return done.result()


def _queue_of(config: RunnableConfig | None = None) -> "_Queue | None":
    loop = next(loops_around(config), None)
    return getattr(loop, _QUEUE, None)


class _Queue(Executor):
    """Makes a loop's saves in their order, in whichever thread has need of them first."""

    is_open = False

    def __init__(self, loop: Any) -> None:
        self._loop = weakref.proxy(loop)  # a cycle would keep the conversation until a collection
        self._waiting: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._lock = threading.Lock()

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        done: Future[Any] = Future()
        save = partial(function, *args, **kwargs)
        if self.is_open and not self.has_several_tasks:  # another task may take long to end
            self._waiting.append((done, save))
            if not self.is_open:  # the run has ended meanwhile
                self.empty()
        else:
            self.empty()
            _make(save, done)
        return done

    @property
    def has_several_tasks(self) -> bool:
        return len(self._loop.tasks) > 1

    def empty(self) -> BaseException | None:
        """Give the first error of the saves, which their futures have too."""
        if not self._waiting:
            return None
        with self._lock:
            waiting = [done for done, _ in self._waiting.copy()]
            self._make_all()
        failure = next(filter(None, (done.exception() for done in waiting)), None)
        if failure:
            mark_as_storage_error(failure)
        return failure

    def close(self) -> None:
        self.is_open = False
        self.empty()

    def _make_all(self) -> None:
        try:
            while self._waiting:
                done, save = self._waiting[0]
                batch.is_open = len(self._waiting) > 1
                if not done.done():
                    _make(save, done)
                self._waiting.popleft()
        finally:
            batch.is_open = False
            if self._waiting:  # after a Ctrl-C, the run still waits for each future
                self._make_all()
            elif batch.statements:  # the last save failed, or had nothing to write
                self._execute_batch()

    def _execute_batch(self) -> None:
        try:
            with self._loop.checkpointer.cursor():
                pass
        except Exception as error:
            mark_as_storage_error(error)
            raise


def _make(save: Callable[[], Any], done: Future[Any], *, is_repeat: bool = False) -> None:
    try:
        done.set_result(save())
    except BaseException as error:
        if isinstance(error, KeyboardInterrupt) and not (is_repeat or done.done()):
            _make(save, done, is_repeat=True)  # or half of a task's writes would pass for all
        elif not done.done():
            done.set_exception(error)
        if not isinstance(error, Exception):
            raise
