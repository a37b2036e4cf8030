import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import TypedDict

import pytest
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphDrained
from langgraph.func import task
from langgraph.runtime import RunControl

from agentpatterns import make_map_reduce, make_pipeline
from tests.patterns.map_reduce.support import FEW, MANY, SOME, Crowd, double, mapped, numbers
from tests.support import parent, thread, user
from tests.waiting import press_ctrl_c, wait_until_the_caller_leaves

CAPS = pytest.mark.parametrize(
    ("cap", "count", "batch_size", "callers"),
    [(4, FEW, 1, 50), (32, 32, 1, 1), (40, 280, 1, 2), (5, SOME, 1, 50), (32, 64, 5, None)],
)


@CAPS
def test_the_cap_is_reached_and_held_by_a_sync_mapper(run, cap, count, batch_size, callers):
    crowd = Crowd(cap)
    graph = make_map_reduce(crowd.block, len, max_concurrency=cap, batch_size=batch_size)
    assert run(graph, numbers(count), {"max_concurrency": callers})["result"] == count
    assert crowd.peak == cap


@CAPS
async def test_the_cap_is_reached_and_held_by_an_async_mapper(cap, count, batch_size, callers):
    crowd = Crowd(cap)
    graph = make_map_reduce(crowd.wait, len, max_concurrency=cap, batch_size=batch_size)
    assert (await graph.ainvoke(numbers(count), {"max_concurrency": callers}))["result"] == count
    assert crowd.peak == cap


@pytest.mark.parametrize("wrap", [RunnableLambda, lambda step: make_pipeline({"step": step})])
def test_the_cap_is_reached_by_sync_code_inside_a_runnable_or_a_pattern(run, wrap):
    crowd = Crowd(40)
    mapper = wrap(lambda state: crowd.block(None))
    assert mapped(run, mapper, [user("hi")] * 40, len, max_concurrency=40)["result"] == 40


def test_each_run_has_a_cap_of_its_own():
    crowd = Crowd(6)
    graph = make_map_reduce(crowd.block, len, max_concurrency=2)
    with ThreadPoolExecutor(3) as pool:
        assert [state["result"] for state in pool.map(graph.invoke, [numbers(2)] * 3)] == [2] * 3


def test_slow_items_hold_up_no_later_chunk(run):
    last_has_run = threading.Event()

    def mapper(item):
        if item == 529:
            last_has_run.set()
        return item not in (0, 256) or last_has_run.wait(20)

    assert mapped(run, mapper, range(530), all, max_concurrency=3)["result"]


@pytest.mark.parametrize("count", [FEW, 40])
def test_a_mapper_may_wait_for_a_task(run, count):
    def mapper(number):
        return task(double)(number).result()

    state = mapped(run, mapper, range(count), sum, max_concurrency=1)
    assert state["result"] == count * (count - 1)


def test_the_run_leaves_no_thread_behind(run):
    before = set(threading.enumerate())
    mapped(run, double, range(SOME))
    for extra in set(threading.enumerate()) - before:
        extra.join(20)
    assert set(threading.enumerate()) <= before


class Slow:
    """Records its items, and calls `at_fifth` as the fifth starts."""

    def __init__(self, at_fifth=lambda: None):
        self.seen, self._at_fifth = [], at_fifth

    def __call__(self, item):
        self.seen.append(item)
        if len(self.seen) == 5:
            self._at_fifth()
        time.sleep(0.005)
        return item

    def graph(self):
        return make_map_reduce(self, sum, max_concurrency=1, checkpointer=InMemorySaver())

    def assert_stopped_early_and_resumes(self, graph, config, count=80):
        assert len(self.seen) < count - 15
        self._at_fifth = lambda: None  # it may have stopped before the fifth
        assert graph.invoke(None, config)["result"] == sum(range(count))
        assert sorted(self.seen) == list(range(count))


def test_closing_the_stream_starts_no_further_item():
    slow, config = Slow(wait_until_the_caller_leaves), thread()
    graph = slow.graph()
    stream = graph.stream(numbers(80), config, stream_mode="custom")
    next(stream)
    stream.close()
    slow.assert_stopped_early_and_resumes(graph, config)


@pytest.mark.parametrize("count", [30, 80])
def test_ctrl_c_starts_no_further_item(count):
    slow = Slow(press_ctrl_c)
    graph, config = slow.graph(), thread()
    try:
        graph.invoke(numbers(count), config)
    except KeyboardInterrupt:
        slow.assert_stopped_early_and_resumes(graph, config, count)  # from inside the handler
    else:
        pytest.fail("The interrupt was swallowed.")


def test_a_drain_starts_no_further_item(run):
    control, config = RunControl(), thread()
    slow = Slow(control.request_drain)
    graph = slow.graph()
    with pytest.raises(GraphDrained):
        run(graph, numbers(80), config, control=control)
    slow.assert_stopped_early_and_resumes(graph, config)


async def test_cancelling_the_run_cancels_its_items():
    started, full = [], asyncio.Event()

    async def hang(item):
        started.append(item)
        if len(started) == 8:
            full.set()
        await asyncio.Event().wait()

    running = asyncio.create_task(make_map_reduce(hang).ainvoke(numbers(MANY)))
    await full.wait()
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert (len(started), len(asyncio.all_tasks())) == (8, 1)


class Sum(TypedDict):
    items: list
    result: int


def test_closing_the_stream_of_a_graph_around_it_starts_no_further_item():
    slow, config = Slow(wait_until_the_caller_leaves), thread()
    inner = make_map_reduce(slow, sum, max_concurrency=1)
    graph = parent(Sum, add=inner, checkpointer=InMemorySaver())
    stream = graph.stream(numbers(80), config, stream_mode="custom", subgraphs=True)
    next(stream)
    stream.close()
    slow.assert_stopped_early_and_resumes(graph, config)
