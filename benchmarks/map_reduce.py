"""`make_map_reduce` against one `Send` per item, as LangGraph's own guide writes it."""

import asyncio
import heapq
import operator
import random
import time
from functools import partial
from typing import Annotated, TypedDict

from langgraph.graph import START, StateGraph
from langgraph.types import Send

from agentpatterns import make_map_reduce
from benchmarks.harness import peak_memory, side_by_side
from benchmarks.report import Plot, Report, Row

BY_HAND = "one `Send` per item"
BATCH = 256
CAP = 32

METHOD = f"""
The mapper doubles a number and the reducer sums. Runs use `invoke` and a SQLite file unless the row
says otherwise, and both sides keep their defaults. Small maps are repeated on new threads, and the
figure is for one. Peak memory is what `tracemalloc` saw in one further run. The waiting items sleep
for seeded, uniform times, with no saver. The ideal scheduler starts each, in order, the moment that
one of its {CAP} slots is free, at no cost. The hand-written map of 10,000 items is unsteady: it
takes anything from 13 to 80 s on this hardware, so trust those two ratios no further than their
targets.
"""


class State(TypedDict):
    items: list
    values: Annotated[list, operator.add]
    result: int


def by_hand(mapper, checkpointer):
    builder = StateGraph(State)
    builder.add_node("map", lambda sent: {"values": [mapper(sent["item"])]})
    builder.add_node("reduce", lambda state: {"result": sum(state["values"])})
    builder.add_conditional_edges(
        START, lambda state: [Send("map", {"item": item}) for item in state["items"]], ["map"]
    )
    return builder.add_edge("map", "reduce").compile(checkpointer)


def ours(mapper, checkpointer, **options):
    return make_map_reduce(mapper, sum, checkpointer=checkpointer, **options)


batched = partial(ours, batch_size=BATCH)


def double(number):
    return 2 * number


def doubling(build, count, trial, *, saves=True, times=1):
    graph = build(double, trial.saver() if saves else None)
    input = {"items": list(range(count))}
    with trial.measured():
        for thread in range(times):
            state = graph.invoke(input, {"configurable": {"thread_id": str(thread)}})
    return state["result"]


def cpu_by_size(saves, sizes):
    """Seconds for one map of each size, by contender."""
    builds = {"ours": ours, "batched": batched, "by hand": by_hand}
    cpu = {label: {} for label in builds}
    for count in sizes:
        times = max(1, 300 // count)
        contenders = (
            partial(doubling, b, count, saves=saves, times=times) for b in builds.values()
        )
        figures = side_by_side(*contenders, repeats=3 if count > 1000 else 11)
        for label, own in zip(builds, figures, strict=True):
            cpu[label][count] = own.cpu / times
    return cpu


def cost():
    saved = cpu_by_size(True, (10, 100, 1000, 10_000))
    unsaved = cpu_by_size(False, (10, 100, 1000))

    def row(work, cpu, label, count, at_most):
        figures = cpu[label][count], cpu["by hand"][count]
        return Row(f"{count:,} items{work}", BY_HAND, "CPU", *figures, at_most=at_most)

    rows = [
        row("", saved, "ours", 10_000, 1 / 2),
        row(f", `batch_size={BATCH}`", saved, "batched", 10_000, 1 / 50),
        *(row("", saved, "ours", count, 1.5) for count in (10, 100, 1000)),
        *(row(", no saver", unsaved, "ours", count, 1.5) for count in (10, 100, 1000)),
    ]
    lines = {
        "make_map_reduce": saved["ours"],
        f"make_map_reduce, batch_size={BATCH}": saved["batched"],
        "one Send per item, by hand": saved["by hand"],
    }
    return rows, Plot("map-reduce", "Items", "CPU with SQLite (s)", lines, logarithmic=True)


def growth():
    def is_right(count, trial):
        assert doubling(batched, count, trial) == count * (count - 1)
        return True

    large, small = partial(is_right, 100_000), partial(is_right, 10_000)
    row = partial(Row, "100,000 items, batched", "10,000, batched", at_most=12)
    after, before = side_by_side(large, small, repeats=5)
    return [
        row("time", after.wall, before.wall),
        row("peak memory", peak_memory(large), peak_memory(small)),
    ]


def makespan():
    seeded = random.Random(0)
    waits = [seeded.randint(10, 200) for _ in range(1000)]  # ms
    free_at = [0] * CAP
    for wait in waits:
        heapq.heapreplace(free_at, free_at[0] + wait)

    def sleep(wait):
        time.sleep(wait / 1000)
        return wait

    async def asleep(wait):
        return await asyncio.sleep(wait / 1000, wait)

    def with_threads(trial):
        graph = ours(sleep, None, max_concurrency=CAP)
        with trial.measured():
            return graph.invoke({"items": waits})["result"]

    def with_coroutines(trial):
        graph = ours(asleep, None, max_concurrency=CAP)
        with trial.measured():
            return asyncio.run(graph.ainvoke({"items": waits}))["result"]

    work = f"1,000 items that wait 10 to 200 ms, cap {CAP}"
    ideal = max(free_at) / 1000
    figures = side_by_side(with_threads, with_coroutines)
    return [
        Row(f"{work}, `{how}`", "an ideal scheduler", "time", own.wall, ideal, at_most=1.3)
        for how, own in zip(("invoke", "ainvoke"), figures, strict=True)
    ]


def run():
    rows, plot = cost()
    return Report("Map-reduce", METHOD, [*rows, *growth(), *makespan()], [plot])
