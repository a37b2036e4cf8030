"""Cutting a turn short at every point, to show that it repeats and loses no effect."""

import asyncio
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.base import Op, PutOp, Result
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command

from agentpatterns._approval.reviewing import apending_approvals, aresolve_approval
from agentpatterns._base.stored import LEASE_NAMESPACE

_Kind: TypeAlias = Literal[
    "a crash at write",
    "an error before storage call",
    "an error after storage call",
    "a cancel in call",
]
_MOST_ACTIONS = 100  # of the operator, in one turn


def assert_survives(
    setup: Callable[..., tuple[Any, Any]], input: Any, *, resume: Any = None
) -> None:
    """Show that a turn has the same effects wherever it is cut short.

    After one clean run, the turn is run again for each point of failure: a crash at each write, an
    error before and after each call of the saver or the store, and a cancel in each model or tool
    call. The thread's lease expires at once. The turn is then carried on as an operator should:

    1. If the thread has no checkpoint, the input is sent again.
    2. If `state.tasks` is not empty and nothing is paused, `invoke(None, config)` is called.
    3. Otherwise each open request or pause is answered with `resume`, with `retry=True`.

    To pass, a graph needs three things. Its effects must be deduplicated by `idempotency_key()`.
    Its models must be functions of their messages, because a call may be made again. And any
    budget must have room for a repeated call.

    Args:
        setup: Called once for each run, as `setup(checkpointer=..., store=...)`. It returns the
            graph, and a list or dict that your fake services fill with their effects. Of a dict
            the values are compared, and order is ignored.
        input: The turn's input.
        resume: The decision for every request, and the answer to every other pause. With None,
            they are left open.

    Raises:
        AssertionError: If the effects differ from the clean run's, or the turn cannot be finished.
            The message names the point of failure.

    Example:
        >>> from agentpatterns import idempotency_key, make_approval_gate
        >>> def setup(**storage):
        ...     paid = {}
        ...     def refund(state):
        ...         paid.setdefault(idempotency_key(), 450)
        ...     return make_approval_gate(refund, **storage), paid
        >>> assert_survives(setup, {"messages": "Refund me"}, resume={"type": "approve"})
    """
    clean = _Faults()
    expected = _Trial(setup, input, resume, clean).effects()
    for kind, total in clean.seen.items():
        for number in range(1, total + 1):
            faults = _Faults((kind, number))
            try:
                effects = _Trial(setup, input, resume, faults).effects()
            except Exception as error:
                raise AssertionError(
                    f"After {faults.point}, the turn could not be finished: {error!r}"
                ) from error
            if not _same_but_for_order(effects, expected):
                raise AssertionError(
                    f"After {faults.point}, the effects are {effects}, and not {expected}."
                )


class _InjectedError(ConnectionError):
    """What the saver or the store raises at the point of failure."""


class _Faults(BaseCallbackHandler):
    """Counts the points of each kind, and fails at the one that it is given."""

    run_inline = True

    def __init__(self, at: tuple[_Kind, int] | None = None) -> None:
        self.seen: Counter[_Kind] = Counter()
        self.point = ""  # once it is reached
        self.is_dead = False
        self.process = 0
        self.cancel: Callable[[], object] = lambda: None
        self._at = at
        self._lock = threading.Lock()

    def restart(self) -> None:
        self.is_dead = False
        self.process += 1

    @contextmanager
    def storage_call(self, what: str, *, writes: bool) -> Iterator[None]:
        if writes and self._reaches("a crash at write", what):
            self.is_dead = True
        if self.is_dead or self._reaches("an error before storage call", what):
            raise _InjectedError(self.point)
        yield
        if self._reaches("an error after storage call", what):
            raise _InjectedError(self.point)

    def on_chat_model_start(self, *_: Any, **__: Any) -> None:
        if self._reaches("a cancel in call", "of a model"):
            self.cancel()

    def on_tool_start(self, serialized: dict[str, Any], *_: Any, **__: Any) -> None:
        if self._reaches("a cancel in call", f"of the tool {serialized['name']}"):
            self.cancel()

    def _reaches(self, kind: _Kind, what: str) -> bool:
        with self._lock:
            self.seen[kind] += 1
            if is_it := self._at == (kind, self.seen[kind]):
                self.point = f"{kind} {self.seen[kind]} ({what})"
        return is_it


class _Saver(InMemorySaver):
    """Its async methods call these."""

    def __init__(self, faults: _Faults) -> None:
        super().__init__()
        self._faults = faults

    def get_tuple(self, config: RunnableConfig) -> Any:
        return self._call("get_tuple", config)

    def put(self, config: RunnableConfig, *args: Any, **kwargs: Any) -> Any:
        return self._call("put", config, *args, **kwargs)

    def put_writes(self, config: RunnableConfig, *args: Any, **kwargs: Any) -> None:
        self._call("put_writes", config, *args, **kwargs)

    def _call(self, name: str, config: RunnableConfig, *args: Any, **kwargs: Any) -> Any:
        where = config["configurable"]
        if (namespace := where.get("checkpoint_ns")) == LEASE_NAMESPACE:  # so none outlasts a fault
            config = {"configurable": {**where, "checkpoint_ns": f"lease-{self._faults.process}"}}
        what = f"the saver's {name}, in {namespace or 'the outermost graph'}"
        with self._faults.storage_call(what, writes=name != "get_tuple"):
            return getattr(super(), name)(config, *args, **kwargs)


class _Store(InMemoryStore):
    def __init__(self, faults: _Faults) -> None:
        super().__init__()
        self._faults = faults

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        ops = list(ops)
        with self._faults.storage_call("the store's", writes=any(type(op) is PutOp for op in ops)):
            return super().batch(ops)

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return self.batch(ops)


@dataclass
class _Trial:
    """One turn on new storage, carried on to its end."""

    setup: Callable[..., tuple[Any, Any]]
    input: Any
    resume: Any
    faults: _Faults

    def effects(self) -> list[Any]:
        graph, effects = self.setup(checkpointer=_Saver(self.faults), store=_Store(self.faults))
        if not isinstance(effects, list | Mapping):
            raise TypeError("setup must return the graph, and a list or a dict of its effects.")
        with ThreadPoolExecutor(1) as thread:  # the caller may be in an event loop
            for _ in range(_MOST_ACTIONS):
                if not thread.submit(self._act, graph).result():
                    return list(effects.values() if isinstance(effects, Mapping) else effects)
        raise AssertionError(f"The turn had not ended after {_MOST_ACTIONS} resumes.")

    def _act(self, graph: Any) -> bool:
        """Take the operator's next step, in an event loop that leaves nothing running."""
        had_failed = bool(self.faults.point)
        try:
            return asyncio.run(self._next_step(graph))
        except (Exception, asyncio.CancelledError):
            if had_failed or not self.faults.point:
                raise
            return True
        finally:
            if self.faults.point and not had_failed:
                self.faults.restart()

    async def _next_step(self, graph: Any) -> bool:
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        assert task is not None
        self.faults.cancel = lambda: loop.call_soon_threadsafe(task.cancel)
        config: RunnableConfig = {"configurable": {"thread_id": "1"}, "callbacks": [self.faults]}
        state = await graph.aget_state(config)
        if state.created_at is None:
            await graph.ainvoke(self.input, config)
        elif state.tasks and not state.interrupts:
            await graph.ainvoke(None, config)
        elif self.resume is None:
            return False
        elif requests := await apending_approvals(graph, config):
            first = next((one for one in requests if one.decision is None), requests[0])
            await aresolve_approval(graph, config, first.id, self.resume, retry=True)
        elif state.interrupts:
            answers = {pause.id: self.resume for pause in state.interrupts}
            await graph.ainvoke(Command(resume=answers), config)
        else:
            return False
        return True


def _same_but_for_order(left: list[Any], right: list[Any]) -> bool:
    return len(left) == len(right) and all(left.count(item) == right.count(item) for item in left)
