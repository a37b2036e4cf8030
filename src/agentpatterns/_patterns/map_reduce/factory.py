"""`make_map_reduce`: its arguments, its diagram and its bounds."""

from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from typing import Any, Literal, Unpack

from langchain_core.runnables import Runnable
from langgraph.constants import END
from langgraph.types import RetryPolicy

from agentpatterns._base.bounds import in_sequence, repeated
from agentpatterns._base.validation import require_choice, require_count, require_instance
from agentpatterns._core.builder.graph import Context, Graph
from agentpatterns._core.builder.pattern import GraphOptions, Pattern
from agentpatterns._patterns.map_reduce.batch import Job
from agentpatterns._patterns.map_reduce.nodes import MAPPED, MERGED, MapReduce, Tree, read_input
from agentpatterns._patterns.map_reduce.scheduler import Scheduler
from agentpatterns._patterns.map_reduce.stage import Stage, width
from agentpatterns._patterns.map_reduce.worker import Worker


def make_map_reduce(
    mapper: Callable[[Any], Any] | Runnable[Any, Any],
    reducer: Callable[[list[Any]], Any] | Runnable[Any, Any] | None = None,
    *,
    max_concurrency: int = 8,
    batch_size: int = 1,
    fan_in: int | None = None,
    on_error: Literal["raise", "collect"] = "raise",
    retry_policy: RetryPolicy | None = None,
    executor: Executor | None = None,
    max_items: int = 1_000_000,
    input_key: str = "items",
    output_key: str = "result",
    **options: Unpack[GraphOptions[Context]],
) -> Graph[Context]:
    """Run `mapper` on each item, a few at a time, and give `reducer` the values in input order.

    Each item is a task of its own, so a mapper may call `interrupt()`. With a checkpointer, values
    are saved as they come, and `invoke(None, config)` after an error, Ctrl-C or a crash runs only
    the items that had not finished. A crash may also cost a few that had only just finished, so
    make a mapper's effects safe to repeat. Each finished item is reported on the `custom` stream
    as `{"type": "map_progress", "done": 3, "total": 40}`. The state needs no `messages`.

    Args:
        mapper: `item -> value`, sync or async, or a Runnable or graph that is invoked with the
            item. A pattern takes and returns its whole state: its `outcome` is part of the value,
            and does not change the map's status.
        reducer: `values -> result`, sync or async, or a Runnable. It is called also when there are
            no values. A graph whose state has `input_key` gets them there. Without a reducer,
            the result is the list.
        max_concurrency: The most calls at once in one run, whatever the caller's config says.
        batch_size: Items to a task. More than 1 is far cheaper for small items, but a mapper then
            cannot pause, graphs that it runs are not checkpointed, and an unfinished batch runs
            again in full.
        fan_in: Reduce as a tree, with at most this many values a call, for values that outgrow a
            context window. The reducer then also receives its own results. The calls before the
            last are capped and batched as the mapper's are.
        on_error: With `"raise"`, a mapper's error starts no further item and propagates. With
            `"collect"`, the item is left out and listed. A reducer's error always propagates.
        retry_policy: Repeats a call of the mapper or reducer that failed. Unless it sets
            `retry_on`, only transient errors are retried.
        executor: Where a sync mapper runs: any `concurrent.futures.Executor`, such as a process
            pool or Dask's `client.get_executor()`. You shut it down. In another process, a call
            cannot pause, and budgets and tracing see the item's task and its time, but none of
            its model or tool calls. A compiled graph cannot be sent there: pass a function that
            builds it.
        max_items: The most items that a run accepts. `worst_case` multiplies by it.
        input_key: The state key of the items: a list, or any other finite iterable.
        output_key: The state key of the result.
        **options: See `GraphOptions`.

    Returns:
        A compiled graph. Its outcome has the detail `errors`, a list of
        `{"index", "type", "message"}`, and one of these statuses:

        - `ok`: every item gave a value.
        - `partial`, `failed`: errors were collected for some items, or for all.
        - `exhausted`: an enclosing budget ran out. The finished values are reduced, and the
          detail `unfinished` has the indices of the rest. If the limit stops the reducer too,
          as a time limit does, the result is `None` and the detail `unreduced` has the values.

    Raises:
        AgentPatternsError: In a run, before any work, if the items are missing, are a `str` or a
            `dict`, or are more than `max_items`.

    Under `ainvoke`, LangChain runs the sync parts of a chain or of a hand-written graph on the
    event loop's default executor, whose size may keep such a mapper below `max_concurrency`.

    Example:
        >>> lengths = make_map_reduce(len, sum, on_error="collect")
        >>> state = lengths.invoke({"items": ["rye", "spelt", None]})
        >>> state["result"], state["outcome"]["status"]
        (8, 'partial')
        >>> state["outcome"]["errors"]
        [{'index': 2, 'type': 'TypeError', 'message': "object of type 'NoneType' has no len()"}]
    """
    require_count("max_concurrency", max_concurrency)
    require_count("batch_size", batch_size)
    require_count("max_items", max_items)
    require_count("fan_in", fan_in, least=2, optional=True)
    require_choice("on_error", on_error, ("raise", "collect"))
    require_instance("retry_policy", retry_policy, RetryPolicy | None, "a RetryPolicy or None")
    require_instance("executor", executor, Executor | None, "a concurrent.futures.Executor or None")
    _require_key("input_key", input_key)
    _require_key("output_key", output_key)
    if fan_in and reducer is None:
        raise ValueError("fan_in needs a reducer. Pass one, or leave out fan_in=.")

    scheduler = partial(Scheduler, max_concurrency)
    job = partial(Job, scheduler=scheduler, cap=max_concurrency, batch_size=batch_size)
    maps = Worker("mapper", mapper, retry_policy, executor=executor)
    mapping = Stage("map", MAPPED, job(maps, collects=on_error == "collect", is_mapping=True))
    bounds = [repeated(max_items, maps.bound.at("map"), "max_items")]
    levels = _level_sizes(max_items, fan_in)
    reduces = tree = None
    if reducer is not None:
        reduces = Worker("reducer", reducer, retry_policy, input_key=input_key)
        once = reduces.bound.at("reduce")
        bounds.append(repeated(sum(levels) + 1, once, "fan_in") if fan_in else once)
        tree = Tree(Stage("merge", MERGED, job(reduces)), fan_in) if fan_in else None
    nodes = MapReduce(mapping, reduces, tree, scheduler, max_items, input_key, output_key)

    pattern = Pattern("map_reduce", has_messages=False, **options)
    pattern.reads(input_key, partial(read_input, key=input_key, max_items=max_items))
    pattern.keys.declare(output_key)
    pattern.node("split", nodes.split, to=[*mapping.nodes, "reduce"])
    mapping.add_to(pattern, then="reduce")
    after_reduce = [*tree.stage.nodes, END] if tree else [END]
    pattern.node("reduce", nodes.reduce, to=after_reduce, shows=reduces and reduces.graph)
    if tree:
        tree.stage.add_to(pattern, then="reduce")
    return pattern.compile(
        bound=in_sequence(*bounds),
        supersteps=3 + 2 * len(levels),
        max_concurrency=width(max_concurrency),
    )


def _level_sizes(count: int, fan_in: int | None) -> list[int]:
    """How many reducer calls each level of the tree makes, the last call aside."""
    sizes = []
    while fan_in and count > fan_in:
        count = -(-count // fan_in)
        sizes.append(count)
    return sizes


def _require_key(argument: str, key: str) -> None:
    require_instance(argument, key, str, "the name of a state key")
    if key in ("", "outcome", "outcomes", MAPPED.key, MERGED.key) or key.startswith("__"):
        raise ValueError(
            f"{argument}={key!r} cannot name a state key: it is reserved. Choose another."
        )
