"""`make_map_reduce`: its arguments, its diagram and its bounds."""

from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from typing import Any, Literal, Unpack

from langchain_core.runnables import Runnable
from langgraph.constants import END
from langgraph.types import CachePolicy, RetryPolicy

from agentpatterns._base.bounds import in_sequence, repeated
from agentpatterns._base.validation import (
    require_choice,
    require_count,
    require_instance,
    require_state_key,
)
from agentpatterns._core.builder.graph import Context, Graph
from agentpatterns._core.builder.options import GraphOptions
from agentpatterns._core.builder.pattern import Pattern
from agentpatterns._langgraph.graphs import allow_results_of
from agentpatterns._patterns.map_reduce.batch import Job
from agentpatterns._patterns.map_reduce.cache import ItemKeys
from agentpatterns._patterns.map_reduce.nodes import (
    MAPPED,
    MERGED,
    SHORTFALL,
    MapReduce,
    Tree,
    read_input,
)
from agentpatterns._patterns.map_reduce.scheduler import Scheduler
from agentpatterns._patterns.map_reduce.stage import EARLIER, Stage, width
from agentpatterns._patterns.map_reduce.values import UnfinishedReplyError
from agentpatterns._patterns.map_reduce.worker import Worker


def make_map_reduce(
    mapper: Callable[..., Any] | Runnable[Any, Any],
    reducer: Callable[..., Any] | Runnable[Any, Any] | None = None,
    *,
    max_concurrency: int = 8,
    batch_size: int = 1,
    fan_in: int | None = None,
    on_error: Literal["raise", "collect"] = "raise",
    max_failures: int | None = None,
    retry_policy: RetryPolicy | None = None,
    cache_policy: CachePolicy[Any] | None = None,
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
    as `{"type": "map_progress", "done": 3, "total": 40}`, with `failed` too once an item has
    failed. The state needs no `messages`.

    Args:
        mapper: `item -> value`, sync or async, or a Runnable or graph that is invoked with the
            item. A function may also take `runtime`, `config` or `state`, by name. A pattern takes
            and returns its whole state. A model's cut-off or refused reply is an error of its item.
        reducer: `values -> result`, sync or async, or a Runnable. It is called also when there are
            no values. A function may take what a mapper may and, without `fan_in`, `items`: those
            that the values came from. A graph whose state has `input_key` gets the values there,
            and a chat model gets their text as one message. Without a reducer, the result is the
            list.
        max_concurrency: The most calls at once in one run, whatever the caller's config says.
        batch_size: Items to a task. More than 1 is far cheaper for small items, but a mapper then
            cannot pause, graphs that it runs are not checkpointed, and an unfinished batch runs
            again in full.
        fan_in: Reduce as a tree, with at most this many values a call, for values that outgrow a
            context window. The reducer then also receives its own results. The calls before the
            last are capped and batched as the mapper's are.
        on_error: With `"raise"`, a mapper's error starts no further item and propagates. With
            `"collect"`, the item is left out and listed. A reducer's error always propagates.
        max_failures: With `"collect"`, start no further item once more than this many have failed,
            and raise the last error. A graph that ended `failed` or `exhausted` counts too. A
            resume runs the failed items again.
        retry_policy: Repeats a call of the mapper or reducer that failed. Unless it sets
            `retry_on`, only transient errors are retried. After a rate limit, no call starts until
            its `Retry-After` is over. As long as other items succeed, such an attempt counts
            neither in `max_attempts` nor in `worst_case`.
        cache_policy: Keeps each good value in the `cache` of the map or of a graph around it, so
            that its item does not run again, on any thread. A mapper that takes `runtime`,
            `config` or `state` needs a `key_func`, which gets the item and may take those too.
        executor: Where a sync mapper runs: any `concurrent.futures.Executor`, such as a process
            pool or Dask's `client.get_executor()`. You shut it down. In another process, a call
            cannot pause or take `runtime` or `config`. It carries a share of an enclosing budget,
            and tracing sees none of its model or tool calls. A compiled graph cannot be sent
            there: pass a function that builds it.
        max_items: The most items that a run accepts. `worst_case` multiplies by it.
        input_key: The state key of the items: a list, or any other finite iterable.
        output_key: The state key of the result.
        **options: See `GraphOptions`.

    Returns:
        A compiled graph. Its outcome has the detail `errors`, a list of
        `{"index", "type", "message"}`, and one of these statuses:

        - `ok`: every item gave a value, and every graph among them ended `ok`.
        - `partial`: some did not. The state of a graph that did not end `ok` is still among the
          values, and the detail `not_ok` lists its `{"index", "status", "reason"}`.
        - `failed`: every item failed. Or the reducer's reply was cut off or refused, and then the
          result is `None` and the detail `unreduced` has the values.
        - `exhausted`: an enclosing budget ran out. The finished values are reduced, and the
          detail `unfinished` has the indices of the rest. If the limit stops the reducer too,
          as a time limit does, the result is `None` and the detail `unreduced` has the values.

        If only the reducer is a graph that did not end `ok`, the map has that graph's status.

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
    require_count("max_failures", max_failures, least=0, optional=True)
    require_instance("cache_policy", cache_policy, CachePolicy | None, "a CachePolicy or None")
    require_instance("executor", executor, Executor | None, "a concurrent.futures.Executor or None")
    require_state_key("input_key", input_key, reserved=(MAPPED.key, MERGED.key))
    require_state_key("output_key", output_key, reserved=(MAPPED.key, MERGED.key))
    if fan_in and reducer is None:
        raise ValueError("fan_in needs a reducer. Pass one, or leave out fan_in=.")
    if max_failures is not None and on_error != "collect":
        raise ValueError('max_failures needs on_error="collect", or the first error is raised.')

    maps = Worker("mapper", mapper, retry_policy, executor=executor)
    name = options.get("name")
    cache_keys = None if cache_policy is None else ItemKeys(cache_policy, maps.function, name)
    scheduler = partial(Scheduler, max_concurrency, cache_keys)
    job = partial(Job, scheduler=scheduler, cap=max_concurrency, batch_size=batch_size)
    collects = Exception if on_error == "collect" else ()
    mapping = Stage(
        "map", MAPPED, job(maps, collects=collects, is_mapping=True, max_failures=max_failures)
    )
    bounds = [repeated(max_items, maps.bound.at("map"), "max_items")]
    levels = _level_sizes(max_items, fan_in)
    reduces = tree = None
    if reducer is not None:
        offers = () if fan_in else ("items",)
        reduces = Worker("reducer", reducer, retry_policy, input_key=input_key, offers=offers)
        once = reduces.bound.at("reduce")
        bounds.append(repeated(sum(levels) + 1, once, "fan_in") if fan_in else once)
        if fan_in:
            tree = Tree(Stage("merge", MERGED, job(reduces, collects=UnfinishedReplyError)), fan_in)
    nodes = MapReduce(
        mapping, reduces, tree, scheduler, max_items, max_failures, input_key, output_key
    )

    pattern = Pattern("map_reduce", has_messages=False, **options)
    pattern.reads(input_key, partial(read_input, key=input_key, max_items=max_items))
    pattern.keys.declare(output_key)
    pattern.needs.add(input_key)
    pattern.gives.add(output_key)
    pattern.node("split", nodes.split, to=[*mapping.nodes, "reduce"])
    mapping.add_to(pattern, then="reduce")
    after_reduce = [*tree.stage.nodes, END] if tree else [END]
    if max_failures is not None:
        pattern.declare(EARLIER)
        after_reduce += mapping.nodes
    pattern.node("reduce", nodes.reduce, to=after_reduce, shows=reduces and reduces.graph)
    if tree:
        pattern.declare(SHORTFALL)
        tree.stage.add_to(pattern, then="reduce")
    graph = pattern.compile(
        bound=in_sequence(*bounds),
        supersteps=3 + 2 * len(levels),
        max_concurrency=width(max_concurrency),
    )
    return allow_results_of(graph, mapper, reducer)


def _level_sizes(count: int, fan_in: int | None) -> list[int]:
    """How many reducer calls each level of the tree makes, the last call aside."""
    sizes = []
    while fan_in and count > fan_in:
        count = -(-count // fan_in)
        sizes.append(count)
    return sizes
