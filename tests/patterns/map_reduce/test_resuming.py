import asyncio
import itertools
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from typing import TypedDict

import pytest
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.func import task
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, RetryPolicy, interrupt

import tests.quick_sqlite  # noqa: F401
from agentpatterns import (
    AgentPatternsError,
    make_approval_gate,
    make_map_reduce,
    make_pipeline,
    pending_approvals,
    resolve_approval,
    with_recovery,
)
from tests.patterns.map_reduce.support import FEW, MANY, SOME, double, numbers, streamed
from tests.support import ROOT, parent, reply, thread, user

CONFIG = {"configurable": {"thread_id": "1"}}


class Number(TypedDict):
    n: int


class Numbers(TypedDict):
    items: list
    result: list


def answers(interrupts):
    return Command(resume={each.id: f"answer {each.value}" for each in interrupts})


def asking(number):
    return interrupt(number) if number % 11 == 0 else number


def answered(count):
    return [f"answer {n}" if n % 11 == 0 else n for n in range(count)]


@pytest.mark.parametrize(("count", "is_nested"), [(FEW, False), (FEW, True), (MANY, True)])
def test_each_item_gets_its_own_answer_and_progress_goes_on(run, count, is_nested):
    runs, saver = Counter(), InMemorySaver()

    def mapper(number):
        runs[number] += 1
        return asking(number)

    graph = make_map_reduce(mapper, checkpointer=None if is_nested else saver)
    graph = parent(Numbers, checkpointer=saver, node=graph) if is_nested else graph
    first, *rest = paused = run(graph, numbers(count), CONFIG)["__interrupt__"]
    assert len(run(graph, answers([first]), CONFIG)["__interrupt__"]) == len(rest)
    events = streamed(run, graph, answers(rest), CONFIG, stream_mode="custom", subgraphs=True)

    assert [event["done"] for _, event in events] == list(range(count - len(rest) + 1, count + 1))
    assert graph.get_state(CONFIG).values["result"] == answered(count)
    assert {n for n in runs if runs[n] > 1} == {each.value for each in paused}


def test_a_large_map_does_not_flood_the_saver(run):
    """A saver's pool may refuse a write, and LangGraph hides that error if the run is pausing."""
    open_writes, seen = [], []

    class Slow(InMemorySaver):
        @contextmanager
        def counting(self, config):
            open_writes.append(checkpoint := config["configurable"]["checkpoint_id"])
            seen.append(open_writes.count(checkpoint))
            yield
            open_writes.remove(checkpoint)

        def put_writes(self, config, *args):
            with self.counting(config):
                time.sleep(0.002)
                super().put_writes(config, *args)

        async def aput_writes(self, config, *args):
            with self.counting(config):
                await asyncio.sleep(0.002)
                super().put_writes(config, *args)

    graph = make_map_reduce(asking, max_concurrency=100, checkpointer=Slow())
    run(graph, numbers(MANY), CONFIG)
    assert max(seen) <= 4


def test_progress_counts_a_chunk_that_ended_after_another_had_paused(run):
    def mapper(number):
        if number == 256:
            time.sleep(0.2)
        return interrupt(number) if number == 0 else number

    graph = make_map_reduce(mapper, max_concurrency=1, checkpointer=InMemorySaver())
    run(graph, numbers(MANY), CONFIG)
    events = streamed(run, graph, Command(resume=0), CONFIG, stream_mode="custom")
    assert [event["done"] for event in events] == [MANY]


async def test_a_cancelled_run_loses_no_value_and_repeats_no_item():
    seen, is_stuck = [], asyncio.Event()

    async def mapper(number):
        seen.append(number)
        if len(seen) == 25:
            is_stuck.set()
            await asyncio.Event().wait()
        return number

    graph = make_map_reduce(mapper, max_concurrency=1, checkpointer=InMemorySaver())
    running = asyncio.create_task(graph.ainvoke(numbers(40), CONFIG))
    await is_stuck.wait()
    running.cancel()
    await asyncio.wait([running])
    assert (await graph.ainvoke(None, CONFIG))["result"] == list(range(40))
    assert len(seen) == 41


def test_a_retried_item_is_not_asked_about_again(run):
    failures = [ConnectionError()]

    def mapper(item):
        answer = interrupt(item)
        if failures:
            raise failures.pop()
        return answer

    policy = RetryPolicy(initial_interval=0, jitter=False)
    graph = make_map_reduce(mapper, retry_policy=policy, checkpointer=InMemorySaver())
    run(graph, numbers(1), CONFIG)
    assert run(graph, Command(resume="yes"), CONFIG)["result"] == ["yes"]


def test_a_mappers_fallback_takes_over_from_an_error_but_not_from_a_pause(run):
    mapper = RunnableLambda(lambda n: interrupt(1 / n)).with_fallbacks([RunnableLambda(str)])
    graph = make_map_reduce(mapper, checkpointer=InMemorySaver())
    run(graph, numbers(2), CONFIG)
    assert run(graph, Command(resume="yes"), CONFIG)["result"] == ["0", "yes"]


def test_the_reducer_may_pause_at_any_level(run):
    def reducer(values):
        return sum(values) + (interrupt(values) if 0 in values or len(values) == 2 else 0)

    graph = make_map_reduce(double, reducer, fan_in=3, checkpointer=InMemorySaver())
    assert run(graph, numbers(6), CONFIG)["__interrupt__"][0].value == [0, 2, 4]
    assert run(graph, Command(resume=100), CONFIG)["__interrupt__"][0].value == [106, 24]
    assert run(graph, Command(resume=1000), CONFIG)["result"] == 1130


@pytest.mark.parametrize("count", [FEW, SOME])
def test_new_input_drops_a_paused_map(run, count):
    graph = make_map_reduce(asking, checkpointer=InMemorySaver())
    run(graph, numbers(count), CONFIG)
    assert run(graph, {"items": [1] * count}, CONFIG)["result"] == [1] * count


def test_a_replay_from_before_the_items_runs_them_again():
    seen = []
    graph = make_map_reduce(seen.append, len, checkpointer=InMemorySaver())
    graph.invoke(numbers(40), CONFIG)
    [before] = [s for s in graph.get_state_history(CONFIG) if "chunked_map" in s.next]
    assert (graph.invoke(None, before.config)["result"], len(seen)) == (40, 80)


@pytest.mark.parametrize("count", [FEW, SOME])
def test_a_pause_without_a_checkpointer_is_an_error_at_once(run, count):
    seen = []
    graph = make_map_reduce(lambda n: interrupt(seen.append(n)), max_concurrency=1)
    with pytest.raises(AgentPatternsError, match="checkpointer"):
        run(graph, numbers(count))
    assert len(seen) == 1


@pytest.mark.parametrize(
    "mapper",
    [interrupt, parent(node=interrupt), make_pipeline({"ask": lambda state: interrupt("sure?")})],
)
@pytest.mark.parametrize("saver", [InMemorySaver(), None])
def test_a_pause_in_a_batch_is_an_error_that_names_batch_size(run, mapper, saver):
    graph = make_map_reduce(mapper, batch_size=4, on_error="collect", checkpointer=saver)
    with pytest.raises(AgentPatternsError, match="batch_size=4"):
        run(graph, {"items": [user("a"), user("b")]}, thread())


def test_a_batch_never_takes_an_answer_that_was_meant_for_another_step(run):
    failures = [LookupError()]

    def mapper(item):
        if failures:
            raise failures.pop()
        return interrupt(item)

    graph = make_map_reduce(mapper, batch_size=4, checkpointer=InMemorySaver())
    with pytest.raises(LookupError):
        run(graph, numbers(1), CONFIG)
    with pytest.raises(AgentPatternsError, match="batch_size"):
        run(graph, Command(resume="stray"), CONFIG)


@pytest.mark.parametrize("batch_size", [1, 32])
@pytest.mark.parametrize("through", ["graph", "task"])
def test_after_an_error_no_item_gets_anothers_saved_result(run, batch_size, through):
    inner = StateGraph(Number).add_node("add", lambda state: {"n": state["n"] + 100})
    inner = inner.add_edge(START, "add").compile()
    add = task(lambda n: n + 100, name="add")
    calls, is_resumed = itertools.count(1), False

    def mapper(n):
        if n == 0 and not is_resumed:
            return 100  # so that the calls come in another order the second time
        value = inner.invoke({"n": n})["n"] if through == "graph" else add(n).result()
        if next(calls) == 10:
            raise LookupError
        return value

    graph = make_map_reduce(mapper, batch_size=batch_size, checkpointer=InMemorySaver())
    with pytest.raises(LookupError):
        run(graph, numbers(32), CONFIG)
    is_resumed = True
    assert run(graph, None, CONFIG)["result"] == list(range(100, 132))


@pytest.mark.parametrize("count", [2, 34])
def test_approvals_in_a_mapper_are_resolved_from_the_root_and_passed_up(count):
    gate = make_approval_gate("Paid.", when=lambda state: state["messages"][0].text == "large")
    graph = make_map_reduce(gate, checkpointer=InMemorySaver(), store=InMemoryStore())
    graph.invoke({"items": [user("small") for _ in range(count - 1)] + [user("large")]}, CONFIG)
    [request] = pending_approvals(graph, CONFIG)
    state = resolve_approval(graph, CONFIG, request.id, {"type": "approve"})
    assert [reply(each) for each in state["result"]] == ["Paid."] * count
    assert [approval["id"] for approval in state["outcome"]["approvals"]] == [request.id]


def in_new_process(*arguments):
    command = [sys.executable, "-m", "tests.patterns.map_reduce.test_resuming", *arguments]
    return subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=False)


@pytest.mark.slow
def test_a_new_process_gives_each_item_its_answer(tmp_path):
    with SqliteSaver.from_conn_string(tmp_path / "db") as saver:
        make_map_reduce(asking, checkpointer=saver).invoke(numbers(SOME), CONFIG)
    assert json.loads(in_new_process("answer", tmp_path).stdout) == answered(SOME)


def logging_map(folder, input, killed_after=None):
    lock, logged = threading.Lock(), []

    def mapper(item):
        with lock:
            print(item, file=log, flush=True)
            logged.append(item)
            if len(logged) == killed_after:
                os.kill(os.getpid(), signal.SIGKILL)
        return item

    with (folder / "log").open("a") as log, SqliteSaver.from_conn_string(folder / "db") as saver:
        graph = make_map_reduce(mapper, max_concurrency=16, checkpointer=saver)
        return graph.invoke(input, CONFIG, durability="sync")["result"]


@pytest.mark.slow
def test_a_kill_loses_little_even_if_the_items_outrun_the_saver(tmp_path):
    assert in_new_process("die", tmp_path).returncode == -signal.SIGKILL
    assert logging_map(tmp_path, None) == list(range(400))
    assert len((tmp_path / "log").read_text().split()) <= 400 + 48


def greeting(**options):
    return make_pipeline({"greet": "Hello."}, **options)


def chunks_saved(mapper):
    saver, config = InMemorySaver(), thread()
    make_map_reduce(mapper, checkpointer=saver).invoke({"items": ["Hi"] * 40}, config)
    spaces = [saved.config["configurable"]["checkpoint_ns"] for saved in saver.list(config)]
    return sum(space.startswith("chunked_map") and "|" not in space for space in spaces)


def test_a_graph_that_saves_nothing_costs_the_checkpoints_of_a_function():
    graph = greeting(checkpointer=False)
    assert chunks_saved(lambda text: graph.invoke(user(text))) == chunks_saved(str.upper)


def test_a_graph_that_saves_its_steps_can_be_found_beside_or_inside_one_that_does_not():
    first, second = greeting(checkpointer=False), greeting()
    around = with_recovery(second, checkpointer=False)
    alone = chunks_saved(lambda text: second.invoke(user(text)))
    assert chunks_saved(lambda text: second.invoke(first.invoke(user(text)))) == alone
    assert chunks_saved(lambda text: around.invoke(user(text))) == alone > chunks_saved(str.upper)


if __name__ == "__main__":
    action, folder = sys.argv[1], Path(sys.argv[2])
    if action == "die":
        logging_map(folder, numbers(400), killed_after=300)
    with SqliteSaver.from_conn_string(folder / "db") as saver:
        graph = make_map_reduce(asking, checkpointer=saver)
        state = graph.invoke(answers(graph.get_state(CONFIG).interrupts), CONFIG)
    print(json.dumps(state["result"]))
