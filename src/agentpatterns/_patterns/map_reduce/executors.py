"""Running a mapper on the user's executor, which may be in other processes."""

import contextvars
import pickle
import traceback
import uuid
from collections.abc import Callable, Mapping
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from typing import Any

from langchain_core.runnables import Runnable

from agentpatterns._base.flow import Flow, is_async, result_of
from agentpatterns._base.functions import UserFunction
from agentpatterns._budget.shares import with_share
from agentpatterns._core.steps.discovery import find_graph


class ExecutorCall:
    """One call. It keeps the run's context while it stays in this process.

    Dask merges calls that look alike, and reads lists and tuples among the arguments as task
    graphs. So the item is wrapped, with an id that no other call has.
    """

    def __init__(self, call: Callable[[], Any], executor: Executor) -> None:
        self._call = call
        self._sends_any_class = not isinstance(executor, ProcessPoolExecutor)  # as Dask does
        self._id = uuid.uuid4().hex
        self._context: contextvars.Context | None = contextvars.copy_context()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_context": None}

    def __call__(self) -> Any:
        if self._context is not None:
            return self._context.run(self._call)
        try:
            # An empty context, or a forked worker would act as the task that it was forked from.
            return contextvars.Context().run(self._call)
        except Exception as error:
            is_left_to_executor = self._sends_any_class and not _survives_pickling(type(error))
            if is_left_to_executor or _survives_pickling(error):
                raise
            return _ErrorInParts(error)


class _ErrorInParts:
    """Carries an error that cannot be unpickled, and so would break the whole pool.

    Providers' errors are of that kind, as their constructors take keywords. Their class, status
    and headers still arrive, so a retry policy can judge them.
    """

    def __init__(self, error: Exception) -> None:
        self._name = type(error).__name__
        self._class: Any = next(filter(_survives_pickling, type(error).__mro__))
        self._message = str(error)
        self._fields = {k: v for k, v in vars(error).items() if _survives_pickling(v)}
        self._traceback = "".join(traceback.format_tb(error.__traceback__))

    def rebuilt(self) -> Exception:
        message = self._message  # its own `__str__` may need a field that stayed behind
        members = {"__str__": lambda _: message, "__module__": self._class.__module__}
        error: Exception = self._class.__new__(type(self._name, (self._class,), members))
        error.args = (message,)
        vars(error).update(self._fields)
        error.add_note(f"It was raised in a worker process:\n{self._traceback}")
        return error


def _survives_pickling(value: object) -> bool:
    try:
        copy = pickle.loads(pickle.dumps(value))
    except Exception:
        return False
    return not isinstance(value, Exception) or str(copy) == str(value)


def submit(executor: Executor, mapper: Any, item: Any, extras: Mapping[str, Any]) -> Flow[Any]:
    function = mapper.invoke if isinstance(mapper, Runnable) else mapper
    work = partial(function, item, **extras)
    if isinstance(executor, ThreadPoolExecutor):  # its threads see the budgets themselves
        return _send(executor, work)
    return with_share(work, partial(_send, executor))


def _send(executor: Executor, work: Callable[[], Any]) -> Flow[Any]:
    try:
        future = executor.submit(ExecutorCall(work, executor))
    except BrokenExecutor:
        raise
    except RuntimeError as error:  # it was shut down
        raise BrokenExecutor(str(error)) from error
    value = yield from result_of(future)
    if isinstance(value, _ErrorInParts):
        raise value.rebuilt()
    return value


def require_submittable(mapper: UserFunction, executor: Executor) -> None:
    function = mapper.function
    if callable(function) and is_async(function):
        raise TypeError(
            "mapper is async, and an executor runs only plain functions. Leave out executor=, "
            "or pass a function that calls asyncio.run()."
        )
    if isinstance(executor, ThreadPoolExecutor):
        return
    if isinstance(function, Runnable) and find_graph(function):
        raise TypeError(
            "mapper is a compiled graph, which cannot be sent to the executor's processes. "
            "Pass a function that builds the graph there and invokes it."
        )
    if local := {"runtime", "config"}.intersection(mapper.takes):
        raise TypeError(
            f"mapper takes {min(local)}, which cannot be sent to the executor's processes. "
            "Put what it needs in the items or the state, or leave out executor=."
        )
    if isinstance(executor, ProcessPoolExecutor):
        try:
            pickle.dumps(function)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise TypeError(
                f"mapper cannot be sent to the executor's processes ({error}). "
                "Pass a function that is defined at the top level of a module."
            ) from error
