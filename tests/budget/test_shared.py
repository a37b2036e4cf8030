"""Allowances that several runs and processes spend at once."""

import asyncio
import math
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import pytest
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.base import BaseStore, SearchOp
from langgraph.store.memory import InMemoryStore
from langgraph.store.sqlite.aio import AsyncSqliteStore

import agentpatterns as ap
from agentpatterns import (
    Budget,
    MisuseError,
    aspending,
    make_map_reduce,
    make_pipeline,
    make_tool_agent_subgraph,
    spending,
    with_budget,
    with_recovery,
    worst_case,
)
from agentpatterns._base.flow import run_sync
from agentpatterns._budget.spending import forget_thread
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.budget import programs
from tests.budget.helpers import asks, chatty, in_new_process, look, restless
from tests.budget.test_lasting import Shop, items_in, per_customer
from tests.support import parent, thread, user
from tests.waiting import wait_until

ANN = user("hi", customer="ann")


def at_once(run, graph, runs):
    async def gather():
        return await asyncio.gather(*(graph.ainvoke(ANN) for _ in range(runs)))

    if run.is_async:
        return asyncio.run(gather())
    with ThreadPoolExecutor(runs) as pool:
        return list(pool.map(graph.invoke, [ANN] * runs))


@pytest.mark.slow
def test_two_hundred_runs_at_once_make_exactly_the_limit(run, store, monkeypatch):
    # On a slow machine, a claim in such a crowd could grow old enough to pass for a dead process's.
    monkeypatch.setattr("agentpatterns._budget.allowance._COUNTS_AS_SPENT", 3600)
    model = chatty(latency=0.01)
    graph = per_customer(asks(model), store, model_calls=10)
    states = at_once(run, graph, 200)
    assert len(model.requests) == sum(s["outcome"]["usage"]["model_calls"] for s in states) == 10
    assert spending(graph, "support", "ann")["model_calls"] == 10


@pytest.mark.slow
def test_processes_make_exactly_the_limit(tmp_path):
    with programs.sqlite_store(tmp_path):
        pass
    racers = [in_new_process(programs.__name__, "race_for_the_allowance", tmp_path) for _ in "abc"]
    while len(list(tmp_path.glob("ready-*"))) < 3 and all(r.poll() is None for r in racers):
        time.sleep(0.02)
    (tmp_path / "go").touch()
    assert [racer.wait() for racer in racers] == [0, 0, 0]
    assert programs.calls_made(tmp_path) == 25


async def test_an_async_store_is_as_exact(tmp_path):
    model = chatty(latency=0.01)
    async with AsyncSqliteStore.from_conn_string(f"{tmp_path}/store") as tied:
        await tied.setup()
        graph = per_customer(asks(model), tied, model_calls=7)
        await asyncio.gather(*(graph.ainvoke(ANN) for _ in range(20)))
        assert len(model.requests) == (await aspending(graph, "support", "ann"))["model_calls"] == 7


@pytest.mark.parametrize("on_the_loop", [False, True])
async def test_sync_calls_in_async_runs_are_as_exact(store, on_the_loop):
    model = chatty()

    async def blocks_the_loop(state):
        await asyncio.sleep(0)
        asks(model).invoke(state)

    graph = per_customer(blocks_the_loop if on_the_loop else asks(model).func, store, model_calls=9)
    await asyncio.gather(*(graph.ainvoke(ANN) for _ in range(40)))
    assert len(model.requests) == 9


async def test_a_call_that_blocks_an_async_store_is_refused_under_a_call_limit(tmp_path):
    model = chatty()

    async def blocks_the_loop(state):
        with suppress(MisuseError):  # which does not hide it
            model.invoke("Hi")

    async with AsyncSqliteStore.from_conn_string(f"{tmp_path}/store") as tied:
        await tied.setup()
        graph = per_customer(blocks_the_loop, tied, model_calls=2)
        with pytest.raises(MisuseError, match="Use await ainvoke"):
            await graph.ainvoke(ANN)
        assert len(model.requests) == (await aspending(graph, "support", "ann"))["model_calls"] == 0
        await per_customer(blocks_the_loop, tied, tool_calls=2).ainvoke(ANN)
        assert len(model.requests) == (await aspending(graph, "support", "ann"))["model_calls"] == 1


@pytest.mark.parametrize("limit", [{"tokens": 150}, {"cost": 1, "prices": {"scripted": (1, 2)}}])
async def test_a_call_that_blocks_an_async_store_cannot_overspend_tokens_or_money(tmp_path, limit):
    model = chatty(usage=(60, 40))

    async def blocks_the_loop(state):
        model.invoke("Hi")

    async with AsyncSqliteStore.from_conn_string(f"{tmp_path}/store") as tied:
        await tied.setup()
        with pytest.raises(MisuseError, match=f"{min(limit)} in an async store"):
            await per_customer(blocks_the_loop, tied, **limit).ainvoke(ANN)
    assert model.requests == []


def test_tool_calls_are_as_exact(run):
    agent = make_tool_agent_subgraph(restless(latency=0.002), [look], max_repeats=None)
    states = at_once(run, per_customer(agent, InMemoryStore(), tool_calls=5), 8)
    assert sum(m.text == "nothing on top" for s in states for m in s["messages"]) == 5


def test_runs_at_once_pass_a_token_limit_by_at_most_one_call(run, store):
    model = chatty(usage=(60, 40), latency=0.01)
    at_once(run, per_customer(asks(model), store, tokens=450), 20)
    assert len(model.requests) == 5


def test_a_run_is_refused_without_waiting_for_the_call_that_took_the_last_place(blocker):
    graph = per_customer(asks(ScriptedChatModel(blocker.block), 1), InMemoryStore(), model_calls=1)
    first = threading.Thread(target=graph.invoke, args=[ANN])
    first.start()
    wait_until(lambda: blocker.arrivals)
    assert (graph.invoke(ANN)["outcome"]["reason"], blocker.returned) == ("model_calls", False)
    blocker.released.set()
    first.join()


def test_a_run_waits_for_a_slow_call_that_may_leave_enough(run, blocker, monkeypatch):
    class NotingRenewals(InMemoryStore):
        def _apply_put_ops(self, puts):
            super()._apply_put_ops(puts)
            if any(put.value and put.value.get("at", 0) > now() for put in puts.values()):
                is_renewed.set()

    monkeypatch.setattr("agentpatterns._budget.allowance._BEAT", 0.01)
    store, now, is_renewed = NotingRenewals(), time.time, threading.Event()

    def ask(reply, tokens):
        model = ScriptedChatModel([reply], usage=(1, tokens))
        graph = per_customer(lambda state: model.invoke("hi"), store, tokens=100)
        return run(graph, ANN)["outcome"]["status"]

    ask("A long reply.", 60)
    with ThreadPoolExecutor() as pool:
        pool.submit(ask, blocker.block, 1)
        wait_until(lambda: blocker.arrivals)
        monkeypatch.setattr(time, "time", lambda: now() + 60)
        assert is_renewed.wait(20)
        waiting = pool.submit(ask, "It fits.", 1)
        assert not wait([waiting], timeout=0.3).done
        blocker.released.set()
    assert waiting.result() == "ok"


def test_records_in_a_tools_result_count_as_input(run):
    model, records = chatty(), [{"type": "loaf", "name": "rye " * 500}]
    history = [("user", "hi"), tool_call("look"), ToolMessage(records, tool_call_id="1")]
    graph = with_budget(lambda state: model.invoke(history), Budget(tokens=100))
    assert (run(graph, user("hi"))["outcome"]["reason"], model.requests) == ("tokens", [])


def test_a_maps_items_share_an_allowance_around_or_inside_it(run, store):
    model = chatty(latency=0.002)
    budget = Budget(model_calls=10, per=lambda state: "ann")
    around = with_budget(make_map_reduce(model), budget, name="around", store=store)
    run(around, {"items": ["hi"] * 30})
    inside = make_map_reduce(with_budget(asks(model), budget, name="inside"), store=store)
    run(inside, {"items": [user("hi")] * 8})
    assert len(model.requests) == 20


def test_a_call_that_one_allowance_refuses_costs_another_nothing(run):
    inner = with_budget(asks(chatty()), Budget(model_calls=2, per=lambda s: "all"), name="inner")
    graph = per_customer(inner, InMemoryStore(), model_calls=50)
    at_once(run, graph, 8)
    assert spending(graph, "support", "ann")["model_calls"] == 2


@pytest.mark.slow
def test_a_killed_call_stays_spent_and_blocks_nobody_for_long(tmp_path, monkeypatch):
    assert in_new_process(programs.__name__, "die_in_a_call", tmp_path).wait() == -signal.SIGKILL
    now, model = time.time, chatty()
    monkeypatch.setattr(time, "time", lambda: now() + 15)
    with programs.sqlite_store(tmp_path) as sqlite:
        graph = per_customer(asks(model), sqlite, model_calls=3, tokens=1000)
        assert spending(graph, "support", "ann")["tokens"] > 0
        graph.invoke(ANN)
        assert len(model.requests) == 2
        monkeypatch.setattr(time, "time", lambda: now() + 2 * 24 * 3600)
        programs.spend_on_one_key(sqlite, 20)
        assert all(item.value.get("is_finished", True) for item in items_in(sqlite))
        assert spending(graph, "support", "ann")["model_calls"] == 23


def test_while_the_store_is_down_no_call_starts_and_nothing_hides_the_error(run):
    class Down(InMemoryStore):
        def _apply_put_ops(self, puts):
            raise ConnectionError

    def swallow(state):
        with suppress(Exception):
            model.invoke("hi")

    model = chatty()
    for step in (swallow, with_recovery(asks(model), on_error="Sorry.")):
        with pytest.raises(ConnectionError):
            run(with_recovery(per_customer(step, Down(), model_calls=5), on_error="Sorry."), ANN)
    assert not model.requests


def test_a_limit_may_depend_on_the_state(run):
    caps = {"ann": 2, "bob": 0, "cy": math.inf}
    graph = per_customer(
        asks(chatty(), 5), InMemoryStore(), model_calls=lambda s: caps[s["customer"]]
    )
    ends = [run(graph, user("hi", customer=name))["outcome"] for name in caps]
    assert [ended["usage"]["model_calls"] for ended in ends] == [2, 0, 5]
    assert worst_case(graph).model_calls == math.inf


@pytest.mark.parametrize("junk", [None, "5", -1, 1.5, math.nan, True])
def test_a_limit_that_is_junk_is_named_before_anything_runs(run, junk):
    started = []
    graph = with_budget(started.append, Budget(tokens=lambda state: junk))
    with pytest.raises(MisuseError, match=f"tokens gave {junk!r}"):
        run(with_recovery(graph, on_error="Sorry."), user("hi"))
    assert not started


def test_spending_is_the_sum_of_the_turns_usage(store):
    budget = Budget(per="thread", prices={"scripted": (1, 2)})
    step = with_budget(asks(chatty(usage=(100, 50)), 2), budget, name="chat")
    graph, config = parent(node=step, store=store), {"configurable": {"thread_id": 7}}
    for _ in range(20):
        graph.invoke(user("hi"), config)
    spent = spending(graph, "chat", "7")
    assert spent.pop("seconds") > 0
    assert spent == {"model_calls": 40, "tool_calls": 0, "tokens": 6000, "cost": 0.008}
    assert set(spending(graph, "chat", "another").values()) == {0}


def test_spending_has_no_cost_without_a_price_and_names_what_is_wrong():
    graph = per_customer(asks(chatty(), 1), InMemoryStore())
    graph.invoke(ANN)
    assert spending(graph, "support", "ann")["cost"] is None
    with pytest.raises(ValueError, match=r"\['support'\], not 'suport'"):
        spending(graph, "suport", "ann")
    with pytest.raises(TypeError, match="key"):
        spending(graph, "support", None)
    with pytest.raises(MisuseError, match="store="):
        spending(per_customer("hi", None), "support", "ann")


@pytest.mark.slow
def test_a_turns_meter_is_found_where_the_first_release_left_it(tmp_path):
    in_new_process(programs.__name__, "spend_and_die_in_the_third_call", tmp_path, "turn").wait()
    with programs.sqlite_store(tmp_path) as sqlite:
        [item] = items_in(sqlite)
        sqlite.delete(item.namespace, item.key)
        sqlite.put(("agentpatterns", "budget", "turns"), item.key, item.value)
        programs.spend_and_die_in_the_third_call(tmp_path, "turn", resume=True)
        assert (programs.calls_made(tmp_path), items_in(sqlite)) == (5, [])


def test_a_threads_allowance_from_the_first_release_is_forgotten_by_its_name(store):
    graph = with_budget(asks(chatty(), 1), Budget(per="thread"), name="chat", store=store)
    graph.invoke(user("hi"), {"configurable": {"thread_id": "1"}})
    [note] = store.search(("agentpatterns", "budget", "threads"))
    store.delete(note.namespace, note.key)
    run_sync(forget_thread(graph, "1"))
    assert not items_in(store)


def test_forgetting_a_thread_leaves_only_the_customers_allowance(store):
    def hidden(state):
        return with_budget(asks(chatty(), 1), Budget(per="thread"), name="hidden").invoke(state)

    def forget_mid_turn(messages):
        run_sync(forget_thread(graph, config["configurable"]["thread_id"]))
        left.extend(items_in(store))
        return "Well."

    last = with_budget(asks(ScriptedChatModel(forget_mid_turn), 1), Budget())
    first = per_customer(hidden, None)
    options, config, left = {"checkpointer": InMemorySaver(), "store": store}, thread(), []
    graph = make_pipeline({"first": first, "last": last}, state_schema=Shop, **options)
    graph.invoke(ANN, config)
    assert len({item.namespace for item in left}) == 1
    assert spending(graph, "support", "ann")["model_calls"] == 1


def test_a_search_that_a_summary_overtakes_misses_no_spending():
    class KeyByKey(BaseStore):
        """As Valkey's store does, it lists the keys and then gets each."""

        def batch(self, ops):
            results = items.batch(ops := list(ops))
            if isinstance(ops[0], SearchOp) and overtaking:
                overtaking.pop()()
                return [[item for item in results[0] if items.get(item.namespace, item.key)]]
            return results

        async def abatch(self, ops):
            return self.batch(ops)

    def calls_made():
        return ap.spending(graph, "shop", "asha")["model_calls"]

    def spend_until_summarised():
        for _ in range(40):
            graph.invoke(user("Hi"))

    items, overtaking = InMemoryStore(), []
    agent = ap.make_tool_agent_subgraph(ScriptedChatModel(lambda messages: "Hello."), [])
    budget = ap.Budget(model_calls=99, per=lambda state: "asha")
    graph = ap.with_budget(agent, budget, name="shop", store=KeyByKey())
    graph.invoke(user("Hi"))
    overtaking.append(spend_until_summarised)
    assert calls_made() == 41
