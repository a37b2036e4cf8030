"""Spending that outlasts a pause, a turn, a process or a crash."""

import asyncio
import signal
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.base import BaseStore, PutOp
from langgraph.store.memory import InMemoryStore
from langgraph.store.sqlite.aio import AsyncSqliteStore
from langgraph.types import Command, interrupt

from agentpatterns import (
    AgentPatternsError,
    Budget,
    PatternState,
    Route,
    make_approval_gate,
    make_blackboard,
    make_pipeline,
    make_tool_agent_subgraph,
    pending_approvals,
    resolve_approval,
    with_budget,
    with_recovery,
)
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.budget import programs
from tests.budget.helpers import (
    SOON,
    asks,
    assert_valid_for_a_provider,
    chatty,
    in_new_process,
    look,
    restless,
)
from tests.support import parent, texts, thread, user


class Shop(PatternState):
    customer: object


def per_customer(step, store, name="support", **limits):
    budget = Budget(**limits, per=lambda state: state["customer"])
    return with_budget(step, budget, name=name, store=store, state_schema=Shop)


def items_in(store):
    return store.search(("agentpatterns",), limit=10_000)


@pytest.mark.slow
def test_eight_agents_make_exactly_the_limit_across_pauses_and_a_restart(run, tmp_path):
    mode = "async" if run.is_async else "sync"
    assert in_new_process(programs.__name__, "advance_agents", tmp_path, mode).wait() == 0
    assert programs.calls_made(tmp_path) == 8
    while (state := programs.advance_agents(tmp_path, mode))["outcome"] is None:
        assert programs.calls_made(tmp_path) == 11
    assert programs.calls_made(tmp_path) == state["outcome"]["usage"]["model_calls"] == 11
    assert state["outcome"]["reason"] == "model_calls"
    assert_valid_for_a_provider(state["messages"])


def reviewed_agent(model):
    return create_agent(model, [look], middleware=[HumanInTheLoopMiddleware({"look": True})])


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize(
    "agent",
    [reviewed_agent, lambda m: make_tool_agent_subgraph(m, [look], interrupt_on={"look": True})],
)
def test_the_limit_holds_across_approvals_and_is_new_each_turn(run, agent, durability):
    model, config = restless(), thread()
    graph = with_budget(agent(model), Budget(model_calls=2), checkpointer=InMemorySaver())
    for turn in (1, 2):
        state = run(graph, user("hi"), config, durability=durability)
        while "__interrupt__" in state:
            [pause] = state["__interrupt__"]
            approve = Command(resume={pause.id: {"decisions": [{"type": "approve"}]}})
            state = run(graph, approve, config, durability=durability)
        assert len(model.requests) == texts(state).count("nothing on top") == 2 * turn


def test_a_tool_call_that_pauses_counts_once(run):
    agent = create_agent(
        ScriptedChatModel([tool_call("look"), "Done."]), [programs.look_if_allowed]
    )
    graph, config = with_budget(agent, Budget(tool_calls=1), checkpointer=InMemorySaver()), thread()
    run(graph, user("hi"), config)
    ended = run(graph, Command(resume="yes"), config)["outcome"]
    assert (ended["status"], ended["usage"]["tool_calls"]) == ("ok", 1)


def test_a_refusal_beside_a_pause_ends_the_turn_and_keeps_what_finished(run):
    def pause(state):
        time.sleep(0.02)
        interrupt("ok?")

    step = parent(a=lambda state: {"messages": [("ai", "A")]}, b=pause, c=asks(chatty()))
    options = {"on_exhausted": "Out.", "checkpointer": InMemorySaver()}
    state = run(with_budget(step, Budget(model_calls=1), **options), user("hi"), thread())
    assert (texts(state), "__interrupt__" in state) == (["hi", "A", "Out."], False)


def test_a_pattern_that_pauses_after_a_refusal_is_still_exhausted_when_it_resumes(run):
    paused = threading.Event()

    def pause(state):
        paused.set()
        return interrupt("ok?")

    def spend(state):
        paused.wait(20)
        chatty().invoke("hi")

    steps = {"pause": pause, "spend": spend}
    board = make_blackboard({n: Route(step, when=lambda s: True) for n, step in steps.items()})
    options, config = {"on_exhausted": "Out.", "checkpointer": InMemorySaver()}, thread()
    graph = with_budget(board, Budget(model_calls=0), **options)
    run(graph, user("hi"), config)
    assert texts(run(graph, Command(resume="yes"), config)) == ["hi", "yes", "Out."]


@pytest.mark.parametrize(("per", "calls"), [("turn", 3), ("thread", 2)])
def test_a_late_approval_runs_as_a_new_turn_on_the_same_allowance(per, calls):
    model, config = chatty(), thread()
    gate = make_approval_gate(asks(model), mode="pending")
    graph = with_budget(
        with_recovery(make_pipeline({"think": asks(model, 1), "act": gate}), timeout=60),
        Budget(model_calls=2, per=per),
        on_exhausted="Out.",
        name="support",
        checkpointer=InMemorySaver(),
        store=InMemoryStore(),
    )
    assert graph.invoke(user("hi"), config)["outcome"]["status"] == "pending"
    [request] = pending_approvals(graph, config)
    state = resolve_approval(graph, config, request.id, {"type": "approve"})
    assert (len(model.requests), texts(state)[-1]) == (calls, "Out.")


def test_resuming_after_an_error_does_not_refill_the_turn(run):
    model, config = ScriptedChatModel(["a", ValueError(), "b", "c"]), thread()
    graph = with_budget(asks(model), Budget(model_calls=3), checkpointer=InMemorySaver())
    with pytest.raises(ValueError):  # noqa: PT011
        run(graph, user("hi"), config)
    assert run(graph, None, config)["outcome"]["status"] == "exhausted"
    assert len(model.requests) == 3


def test_the_meter_needs_no_second_thread(run):
    step = parent(a=asks(chatty(), 1), b=lambda state: {"messages": [interrupt("ok?")]})
    graph = with_budget(step, Budget(tokens=99), checkpointer=InMemorySaver())
    config = {**thread(), "max_concurrency": 1}
    run(graph, user("hi"), config)
    assert run(graph, Command(resume="yes"), config)["outcome"]["usage"]["model_calls"] == 1


@pytest.mark.parametrize("per", ["turn", "thread"])
@pytest.mark.slow
def test_with_a_store_spending_survives_a_kill(tmp_path, per):
    process = in_new_process(programs.__name__, "spend_and_die_in_the_third_call", tmp_path, per)
    assert process.wait() == -signal.SIGKILL
    state = programs.spend_and_die_in_the_third_call(tmp_path, per, resume=True)
    assert (programs.calls_made(tmp_path), state["outcome"]["status"]) == (5, "exhausted")


def test_a_turn_leaves_nothing_in_the_store(run, store):
    graph = with_budget(asks(chatty(), 2), Budget(), checkpointer=InMemorySaver(), store=store)
    run(graph, user("hi"), thread())
    assert not items_in(store)


def test_a_thread_has_one_allowance_and_a_pause_is_not_charged_twice(run, store):
    model, config = chatty(), thread()

    def step(state):
        model.invoke("hi")
        return interrupt("ok?")

    budget = Budget(model_calls=5, per="thread")
    graph = with_budget(step, budget, name="support", checkpointer=InMemorySaver(), store=store)
    ends = []
    for _ in range(3):
        run(graph, user("hi"), config)
        ends.append(run(graph, Command(resume="yes"), config)["outcome"])
    assert [end["status"] for end in ends] == ["ok", "ok", "exhausted"]
    assert [end["usage"]["model_calls"] for end in ends] == [2, 2, 1]
    assert "__interrupt__" in run(graph, user("hi"), thread())


def test_every_key_and_name_has_an_allowance_of_its_own(run, store):
    keys = [
        "ann",
        "Ann",
        "anna",
        "a.b@c.example",
        "a_b@c_example",
        "%",
        "*",
        "Zoë 🥐",
        "\0\ud800",
        7,
    ]
    for expected in ("ok", "exhausted"):
        for name in ("support", "support.v2"):
            graph = per_customer(asks(chatty(), 1), store, name, model_calls=1)
            states = [run(graph, user("hi", customer=key)) for key in keys]
            assert {state["outcome"]["status"] for state in states} == {expected}


async def test_an_async_store_serves_async_calls_and_sync_ones(tmp_path):
    model = chatty(usage=(6, 4))

    async def step(state):
        await model.ainvoke("async")
        await asyncio.to_thread(model.invoke, "on a thread")

    async with AsyncSqliteStore.from_conn_string(f"{tmp_path}/store") as store:
        await store.setup()
        for _ in range(3):
            state = await per_customer(step, store, tokens=50).ainvoke(user("hi", customer="ann"))
    assert (len(model.requests), state["outcome"]["reason"]) == (5, "tokens")


def assert_spent(store, calls):
    [last] = programs.spend_on_one_key(store, runs=1, calls=9, limit=calls + 1)
    assert last["usage"]["model_calls"] == 1


@pytest.mark.slow
def test_processes_lose_no_spending_and_leave_few_items(tmp_path):
    with programs.sqlite_store(tmp_path) as store:
        other = in_new_process(programs.__name__, "make_fifty_runs", tmp_path)
        while not items_in(store) and other.poll() is None:
            time.sleep(0.02)
        programs.spend_on_one_key(store, 50)
        assert other.wait() == 0
        assert_spent(store, 100)
        assert len(items_in(store)) < 40


def test_threads_lose_no_spending_while_they_summarise(store):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(programs.spend_on_one_key, [store] * 4, [30] * 4))
    assert_spent(store, 120)


def test_other_threads_may_write_to_an_in_memory_store_meanwhile():
    store = InMemoryStore()

    class Overtaken(tuple):
        """A namespace at which a write overtakes a search, as another thread's could."""

        def __getitem__(self, index):
            store.put(("notes", uuid.uuid4().hex), "note", {})
            return super().__getitem__(index)

    store.batch([PutOp(Overtaken(["notes"]), "note", {})])
    with pytest.raises(RuntimeError, match="changed size"):
        items_in(store)
    programs.spend_on_one_key(store, 2)
    assert_spent(store, 2)


def test_a_summary_that_was_cut_short_counts_nothing_twice(monkeypatch):
    class NeverDeletes(BaseStore):
        kept = InMemoryStore()

        def batch(self, ops):
            return self.kept.batch([op for op in ops if not isinstance(op, PutOp) or op.value])

        async def abatch(self, ops):
            return self.batch(ops)

    monkeypatch.setattr("agentpatterns._budget.ledger._FIRST_PAGE", 64)  # so that it overflows
    store = NeverDeletes()
    programs.spend_on_one_key(store, 70)
    assert len(items_in(store)) > 70
    assert_spent(store, 70)


def test_an_allowance_that_is_nested_in_itself_pays_for_a_call_once(run):
    model, store = chatty(), InMemoryStore()
    inner = per_customer(asks(model, 1), store, model_calls=4)
    graph = per_customer(inner, store, model_calls=4)
    for _ in range(5):
        run(graph, user("hi", customer="ann"))
    assert len(model.requests) == 4


@pytest.mark.usefixtures("clock")
def test_an_abandoned_call_is_billed_in_full_when_it_ends(blocker):
    store, before = InMemoryStore(), set(threading.enumerate())
    slow = asks(ScriptedChatModel(blocker.block, usage=(500, 500)), 1)
    per_customer(slow, store, seconds=SOON).invoke(user("hi", customer="ann"))
    workers = [new for new in set(threading.enumerate()) - before if new.name != "agentpatterns"]
    blocker.released.set()
    for worker in workers:
        worker.join(20)
    for limit, status in [(1000, "exhausted"), (1010, "ok")]:
        graph = per_customer(asks(chatty(), 1), store, tokens=limit)
        assert graph.invoke(user("hi", customer="ann"))["outcome"]["status"] == status


def test_a_write_that_fails_is_made_up_for(run, caplog):
    class Flaky(InMemoryStore):
        def _apply_put_ops(self, puts):
            if puts and not caplog.records:
                raise ConnectionError
            super()._apply_put_ops(puts)

    graph = per_customer(asks(chatty(), 1), Flaky(), model_calls=1)
    ends = [run(graph, user("hi", customer="ann"))["outcome"]["status"] for _ in range(2)]
    assert ends == ["ok", "exhausted"]
    assert "Could not record" in caplog.text


@pytest.mark.parametrize(
    ("per", "store", "fix"),
    [
        ("thread", None, "store="),
        ("thread", InMemoryStore(), "thread_id"),
        (lambda state: None, InMemoryStore(), "must return a str"),
        (lambda state: object(), InMemoryStore(), "must return a str"),
    ],
)
def test_what_is_missing_is_named_and_nothing_runs(run, per, store, fix):
    started = []
    graph = with_budget(started.append, Budget(per=per), name="support", store=store)
    with pytest.raises(AgentPatternsError, match=fix):
        run(graph, user("hi"))
    assert not started
