"""Calling a mapper on the user's executor, whose workers may be in other processes."""

import contextvars
import pickle
import uuid
from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from typing import Any

from langchain_core.runnables import Runnable

from agentpatterns._core.flow import Flow, is_async, result_of
from agentpatterns._core.steps.discovery import find_graph


class Shipment:
    """One call. It keeps the run's context while it stays in this process.

    Dask merges calls that look alike, and reads lists and tuples among the arguments as task
    graphs. So the item is wrapped, with an id that no other call has.
    """

    def __init__(self, function: Callable[[Any], Any], item: Any) -> None:
        self._call = partial(function, item)
        self._id = uuid.uuid4().hex
        self._context: contextvars.Context | None = contextvars.copy_context()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_context": None}

    def __call__(self) -> Any:
        # An empty context, or a forked worker would act as the task that it was forked from.
        return (self._context or contextvars.Context()).run(self._call)


def ship(executor: Executor, mapper: Any, item: Any) -> Flow[Any]:
    function = mapper.invoke if isinstance(mapper, Runnable) else mapper
    return (yield from result_of(executor.submit(Shipment(function, item))))


def require_shippable(mapper: Any, executor: Executor) -> None:
    if callable(mapper) and is_async(mapper):
        raise TypeError(
            "mapper is async, and an executor runs only plain functions. Leave out executor=, "
            "or pass a function that calls asyncio.run()."
        )
    if isinstance(executor, ThreadPoolExecutor):
        return
    if isinstance(mapper, Runnable) and find_graph(mapper):
        raise TypeError(
            "mapper is a compiled graph, which cannot be sent to the executor's processes. "
            "Pass a function that builds the graph there and invokes it."
        )
    if isinstance(executor, ProcessPoolExecutor):
        try:
            pickle.dumps(mapper)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise TypeError(
                f"mapper cannot be sent to the executor's processes ({error}). "
                "Pass a function that is defined at the top level of a module."
            ) from error
