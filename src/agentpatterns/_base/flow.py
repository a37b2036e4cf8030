"""Logic written once, as a generator of effects, and the two drivers that run it.

A flow never calls anything that may block. It says `value = yield from invoke(model, prompt)`,
and the driver makes the sync or the async call and sends back the value, or throws in the error.
"""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable, Generator, Iterable
from concurrent.futures import Executor, Future, wait
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias, TypeVar

from langchain_core.runnables import Runnable
from langchain_core.runnables.config import ContextThreadPoolExecutor, run_in_executor
from langchain_core.tools import StructuredTool

from agentpatterns._base.errors import AsyncOnlyError, InnerCancelledError
from agentpatterns._base.scope import ScopeKey, current_config

T = TypeVar("T")

_THREADS = ScopeKey[Executor | None](None)
_UNATTENDED: set[asyncio.Task[Any]] = set()  # an event loop keeps only weak references
_SYNC_REFUSALS = (
    "No synchronous function provided",
    "Cannot invoke a coroutine function synchronously",
    "does not support sync invocation",
)


@dataclass(frozen=True, slots=True)
class Effect:
    """One blocking operation, in both of its forms.

    Attributes:
        runs_out: Whether a deadline lets it end by itself, as a nested pattern does.
    """

    run: Callable[[], Any]
    arun: Callable[[], Awaitable[Any]]
    runs_out: bool = False


Flow: TypeAlias = Generator[Effect, Any, T]


def run_sync(flow: Flow[T]) -> T:
    resume: Callable[[Any], Effect] = flow.send
    value: Any = None
    while True:
        try:
            effect = resume(value)
        except StopIteration as finished:
            return finished.value  # type: ignore[no-any-return]
        try:
            resume, value = flow.send, effect.run()
        except BaseException as error:
            resume, value = flow.throw, _explained(_unless_inner_cancel(error))


async def run_async(flow: Flow[T]) -> T:
    resume: Callable[[Any], Effect] = flow.send
    value: Any = None
    while True:
        try:
            effect = resume(value)
        except StopIteration as finished:
            return finished.value  # type: ignore[no-any-return]
        try:
            resume, value = flow.send, await effect.arun()
        except BaseException as error:
            resume, value = flow.throw, _unless_inner_cancel(error)


def refuses_sync_call(error: BaseException) -> bool:
    """Whether an async-only node, Runnable or tool raised this on being called synchronously."""
    return isinstance(error, TypeError | NotImplementedError) and (
        type(error).__module__ == "builtins" and any(text in str(error) for text in _SYNC_REFUSALS)
    )


def _unless_inner_cancel(error: BaseException) -> BaseException:
    """A client that cancels a request of its own has failed, like any that raises."""
    if not isinstance(error, asyncio.CancelledError):
        return error
    task = asyncio.current_task() if in_event_loop() else None
    if task and task.cancelling():
        return error
    failure = InnerCancelledError("A task or a future that the step waited for was cancelled.")
    failure.__cause__ = error
    return failure


def _explained(error: BaseException) -> BaseException:
    if not refuses_sync_call(error):
        return error
    explained = AsyncOnlyError(f"A node, tool or Runnable ({str(error).splitlines()[0]})")
    explained.__cause__ = error
    return explained


def perform(run: Callable[[], T], arun: Callable[[], Awaitable[T]]) -> Flow[T]:
    value: T = yield Effect(run, arun)
    return value


def with_each_effect(flow: Flow[T], change: Callable[[Effect], Effect]) -> Flow[T]:
    """`flow`, with each effect changed on its way to the driver."""
    resume: Callable[[Any], Effect] = flow.send
    value: Any = None
    while True:
        try:
            effect = resume(value)
        except StopIteration as finished:
            return finished.value  # type: ignore[no-any-return]
        try:
            resume, value = flow.send, (yield change(effect))
        except BaseException as error:
            resume, value = flow.throw, error


def running_out(flow: Flow[T]) -> Flow[T]:
    """A flow that a deadline does not cut off, such as the bookkeeping that comes after one."""
    return with_each_effect(flow, lambda effect: Effect(effect.run, effect.arun, runs_out=True))


def to_the_end(flow: Flow[T]) -> Flow[T]:
    """A flow that neither a deadline nor a cancel cuts off, though a cancel ends the wait."""

    def shielded() -> Awaitable[T]:
        task = asyncio.create_task(run_async(flow))
        _UNATTENDED.add(task)
        task.add_done_callback(_UNATTENDED.discard)
        return asyncio.shield(task)

    return running_out(perform(partial(run_sync, flow), shielded))


def method(owner: object, name: str, /, *args: Any, **kwargs: Any) -> Flow[Any]:
    """Call `owner.name` or `owner.aname`, as models, stores, savers and graphs name their pairs."""
    return perform(
        lambda: getattr(owner, name)(*args, **kwargs),
        lambda: getattr(owner, f"a{name}")(*args, **kwargs),
    )


def invoke(runnable: Runnable[Any, Any], input: Any, **kwargs: Any) -> Flow[Any]:
    """Invoke a Runnable with the current config."""
    if threads_in_use() and type(runnable) is StructuredTool and not runnable.coroutine:
        # All that its `ainvoke` does, but on the event loop's own threads.
        return (yield from call(runnable.invoke, input, current_config(), **kwargs))
    flow = method(runnable, "invoke", input, current_config(), **kwargs)
    return (yield from running_out(flow) if getattr(runnable, "runs_out", False) else flow)


def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Flow[Any]:
    """Call a user's function, sync or async. In an async run, a sync one gets a thread."""

    def run() -> Any:
        value = function(*args, **kwargs)
        if inspect.isawaitable(value):
            if inspect.iscoroutine(value):
                value.close()
            raise AsyncOnlyError(getattr(function, "__name__", repr(function)))
        return value

    async def arun() -> Any:
        bound = partial(function, *args, **kwargs)
        value = bound() if is_async(function) else await run_in_executor(threads_in_use(), bound)
        return await value if inspect.isawaitable(value) else value

    return perform(run, arun)


def on_threads(pool: Executor) -> AbstractContextManager[None]:
    """Inside the block, `call` takes threads from `pool`: the event loop has only a few."""
    return _THREADS.set(pool)


def threads_in_use() -> Executor | None:
    """The pool of the innermost `on_threads` block."""
    return _THREADS.get()


def result_of(future: Future[T]) -> Flow[T]:
    return perform(future.result, partial(asyncio.wrap_future, future))


def event_loop() -> Flow[asyncio.AbstractEventLoop | None]:
    """The loop that drives this flow, or None in a sync run."""

    async def running_loop() -> asyncio.AbstractEventLoop | None:
        return asyncio.get_running_loop()

    return running_out(perform(lambda: None, running_loop))


def in_event_loop() -> bool:
    """Whether blocking this thread would hold up an event loop."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def is_async(function: Callable[..., Any]) -> bool:
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def sleep(seconds: float) -> Flow[None]:
    return perform(partial(time.sleep, seconds), partial(asyncio.sleep, seconds))


def in_parallel(flows: Iterable[Flow[T]], *, limit: int) -> Flow[list[T]]:
    """Run flows side by side, `limit` at a time. They share one task, so none may pause."""

    def run() -> list[T]:
        waiting = list(flows)
        if len(waiting) <= limit and (warm := threads_in_use()):
            futures = [warm.submit(run_sync, flow) for flow in waiting]
            wait(futures)
            return [future.result() for future in futures]
        with ContextThreadPoolExecutor(limit) as pool:
            return list(pool.map(run_sync, waiting))

    async def arun() -> list[T]:
        slots = asyncio.Semaphore(limit)

        async def run_one(flow: Flow[T]) -> T:
            async with slots:
                return await run_async(flow)

        tasks = [asyncio.create_task(run_one(flow)) for flow in flows]
        try:
            return await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()

    return perform(run, arun)
