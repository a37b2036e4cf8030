"""How LangGraph runs many tasks of one node."""

import dataclasses
import itertools
import secrets
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor, Future
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.cache.base import BaseCache
from langgraph.types import Durability

from agentpatterns._base.scope import configured, current_config, setting
from agentpatterns._langgraph.levels import TASKS_PER_TRY, enclosing_levels, loops_around
from agentpatterns._langgraph.pauses import INVALID_RESUME
from agentpatterns._langgraph.tasks import (
    CALL,
    CHECKPOINTER,
    RESUMING,
    RUNTIME,
    SCRATCHPAD,
    checkpointer_of,
)

GRAPHS_PER_TRY = 10**9  # more than one try will start
_CACHED_WRITES = "__pregel_ns_writes"
_DURABILITY = "__pregel_durability"
_MEMORY = "_agentpatterns_memory"


def durability_of(config: RunnableConfig) -> Durability:
    durability: Durability = config["configurable"].get(_DURABILITY, "async")
    return durability


def on_behalf_of(outer: RunnableConfig, config: RunnableConfig, pool: Executor) -> RunnableConfig:
    """The config of a task in a helper graph, for work that must not notice that graph.

    It gets back the `custom` stream, the saver and the durability of the task `outer`. In a sync
    run, a `@task` gets its thread from `pool`, as the helper's own may all be waiting for it.
    """
    conf = dict(config["configurable"])
    conf[CHECKPOINTER] = checkpointer_of(outer)
    conf[_DURABILITY] = durability_of(outer)
    writer = outer["configurable"][RUNTIME].stream_writer
    conf[RUNTIME] = conf[RUNTIME].override(stream_writer=writer)
    if "loop" not in conf[CALL].keywords:
        conf[CALL] = partial(conf[CALL], submit=lambda: partial(_submit, pool))
    return {**config, "configurable": conf}


def never_resumed(config: RunnableConfig) -> RunnableConfig:
    """A task's config for work that runs in no fixed order, and so must find nothing saved.

    Graphs have no checkpointer, `interrupt()` has no answer, and `@task` no earlier result.
    """
    conf = config["configurable"]
    scratchpad = dataclasses.replace(
        conf[SCRATCHPAD],
        resume=[],
        get_null_resume=lambda consume=False: None,
        call_counter=itertools.count(secrets.randbits(48)).__next__,
    )
    return {**config, "configurable": {**conf, CHECKPOINTER: None, SCRATCHPAD: scratchpad}}


def asking_again(config: RunnableConfig) -> RunnableConfig:
    """A task's config for another attempt, whose `interrupt()` calls get the earlier answers."""
    conf = config["configurable"]
    scratchpad = dataclasses.replace(conf[SCRATCHPAD], interrupt_counter=itertools.count().__next__)
    return {**config, "configurable": {**conf, SCRATCHPAD: scratchpad}}


def place_of(config: RunnableConfig) -> dict[str, Any]:
    """Where the graphs that a task runs keep their checkpoints, as plain data."""
    return {key: config["configurable"][key] for key in ("checkpoint_ns", "checkpoint_map")}


def taking_over(place: dict[str, Any], config: RunnableConfig) -> RunnableConfig:
    """A task's config whose graphs carry on from the checkpoints of a task that has ended."""
    return {**config, "configurable": {**config["configurable"], **place, RESUMING: True}}


def memory_of_run() -> dict[int, Any]:
    """A dict that lasts as long as the outermost running graph, through all its retries."""
    levels = enclosing_levels()
    memory: dict[int, Any] = vars(levels[0]._loop).setdefault(_MEMORY, {}) if levels else {}
    return memory


def cache_in_reach() -> BaseCache[Any] | None:
    """The cache of the nearest graph that has one. LangGraph does not hand it to subgraphs."""
    caches = (loop.cache for loop in loops_around())
    return next((cache for cache in caches if cache is not None), None)


def cache_namespace(node: str) -> tuple[str, ...]:
    """The namespace that a graph's `clear_cache()` empties for a node that is a Runnable."""
    return (_CACHED_WRITES, "__dynamic__", node)


@contextmanager
def after_its_siblings(error: BaseException) -> Iterator[None]:
    """While the block lasts, a graph raises `error` only once the step's other tasks are saved.

    A sync run otherwise shuts its threads down while tasks that just finished are being saved.
    """
    vars(error)[INVALID_RESUME] = True
    try:
        yield
    finally:
        vars(error).pop(INVALID_RESUME, None)


def _submit(pool: Executor, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Future[Any]:
    own = {name: value for name, value in kwargs.items() if not name.startswith("__")}
    return pool.submit(function, *args, **own)


def next_graph_number(caller: RunnableConfig) -> int:
    """Take the number that the next graph of the task `caller` would get."""
    return int(caller["configurable"][SCRATCHPAD].subgraph_counter())


def numbered(number: int, caller: Mapping[str, Any]) -> dict[str, Any]:
    """The `configurable` keys under which a graph of the task `caller` gets that number."""
    own = caller["configurable"][SCRATCHPAD]
    return {SCRATCHPAD: dataclasses.replace(own, subgraph_counter=lambda: number)}


def numbering_afresh(attempt: int = 0) -> AbstractContextManager[None]:
    """Count the block's graphs and `@task`s from the start, in a range that is this attempt's own.

    LangGraph finds a checkpoint or a result by that number, and keys go by its place in the range.
    """
    own = setting(SCRATCHPAD)
    # Work that is not saved may share its task, where an equal number would get another's result.
    # With 43 bits, the first number of the range still fits in 64.
    tasks = attempt if checkpointer_of(current_config()) else secrets.randbits(43)
    scratchpad = dataclasses.replace(
        own,
        subgraph_counter=itertools.count(attempt * GRAPHS_PER_TRY).__next__,
        call_counter=itertools.count(tasks * TASKS_PER_TRY).__next__ if tasks else own.call_counter,
    )
    return configured(configurable={SCRATCHPAD: scratchpad})


def renumbering_graphs(offset: int) -> AbstractContextManager[None]:
    """Add `offset` to the number of each graph that the block starts."""
    own = setting(SCRATCHPAD)
    moved = dataclasses.replace(own, subgraph_counter=lambda: own.subgraph_counter() + offset)
    return configured(configurable={SCRATCHPAD: moved})
