"""`Budget.seconds`: returning on time with the work that was finished."""

import asyncio
import itertools
import threading
from functools import partial

import pytest
from langchain.agents import create_agent
from langchain_core.runnables import RunnableBranch
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt

from agentpatterns import (
    Budget,
    Route,
    make_blackboard,
    make_guardrails,
    make_map_reduce,
    make_pipeline,
    make_router,
    make_supervisor,
    make_tool_agent_subgraph,
    with_budget,
    with_recovery,
)
from agentpatterns._budget.ledger import allowance_namespace
from agentpatterns._core.steps.partial_output import GraphRun
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.budget.helpers import SOON, asks, assert_valid_for_a_provider, chatty, look
from tests.support import parent, texts, thread, user


def timed(step, **options):
    return with_budget(step, Budget(seconds=SOON), on_exhausted="Out.", **options)


class Witness(InMemorySaver):
    """Knows what the tasks that have finished wrote."""

    def __init__(self):
        super().__init__()
        self.written = []

    def put_writes(self, config, writes, *args):
        super().put_writes(config, writes, *args)
        if not config["configurable"]["checkpoint_ns"].startswith("agentpatterns-"):
            self.written.append(repr(writes))


@pytest.fixture
def out_of_time(run, blocker, clock):
    """Time runs out once `blocked` calls hang and a task has `saved` that text, and not before."""

    def out_of_time(step, input=None, *, blocked=1, saved=None, after=lambda: True):
        saver = Witness()

        def now():
            is_saved = not saved or any(saved in writes for writes in saver.written)
            return SOON if len(blocker.arrivals) >= blocked and is_saved and after() else 0

        blocker.arrivals.clear()
        clock.monotonic = now
        state = run(timed(step, checkpointer=saver), input or user("hi"), thread())
        assert (state["outcome"]["status"], state["outcome"]["reason"]) == ("exhausted", "seconds")
        assert not blocker.returned
        assert blocker.cancelled.is_set() == run.is_async
        return state

    return out_of_time


def test_finished_steps_keep_their_writes_at_any_depth(out_of_time, blocker):
    inner = make_pipeline({"b": "B", "c": with_recovery(blocker.step, timeout=60), "d": "D"})
    assert texts(out_of_time(make_pipeline({"a": "A", "inner": inner}))) == ["hi", "A", "B", "Out."]


def test_a_foreign_graph_keeps_the_nodes_that_finished(out_of_time, blocker, monkeypatch):
    reported, observe = threading.Event(), GraphRun.observe

    def observe_and_tell(self, path, mode, chunk):
        is_state = observe(self, path, mode, chunk)
        if "quick" in chunk:
            reported.set()
        return is_state

    monkeypatch.setattr(GraphRun, "observe", observe_and_tell)
    graph = parent(quick=lambda state: {"messages": [("ai", "quick")]}, slow=blocker.step)
    assert texts(out_of_time(graph, after=reported.is_set)) == ["hi", "quick", "Out."]


@pytest.mark.parametrize("agent", [create_agent, make_tool_agent_subgraph])
def test_the_tool_that_finished_keeps_its_result(out_of_time, blocker, agent):
    slow = StructuredTool.from_function(
        lambda: blocker.block(), lambda: blocker.ablock(), name="slow", description="Slow."
    )
    model = ScriptedChatModel(lambda _: [tool_call("look"), tool_call("slow"), tool_call("slow")])
    state = out_of_time(agent(model, [look, slow]), blocked=2, saved="nothing on top")
    assert "nothing on top" in texts(state)
    assert_valid_for_a_provider(state["messages"])


@pytest.mark.parametrize(("count", "batch_size"), [(20, 1), (70, 1), (70, 10)])
def test_a_map_keeps_the_items_that_finished(out_of_time, blocker, count, batch_size):
    calls, finished = itertools.count(), []  # threads may start the items in any order
    quick = (lambda item: next(calls) < 2, lambda item: finished.append(item) or item)
    mapper = RunnableBranch(quick, blocker.step)
    mapped = make_map_reduce(mapper, batch_size=batch_size, max_concurrency=3)
    state = out_of_time(mapped, {"items": list(range(count))}, blocked=3)
    assert (state["result"], len(finished)) == (sorted(finished), 2)


def test_parallel_routes_and_agents_keep_the_replies_that_came(out_of_time, blocker):
    steps = {"quick": "Quick.", "slow": blocker.step, "slower": blocker.step}
    routes = {name: Route(step, name, when=lambda state: True) for name, step in steps.items()}
    for pattern in (make_router(None, routes, fallback="?", max_routes=3), make_blackboard(routes)):
        state = out_of_time(pattern, blocked=2, saved="Quick.")
        assert texts(state) == ["hi", "Quick.", "Out."]


def test_a_supervisor_is_stopped_with_its_agents(out_of_time, blocker):
    model = ScriptedChatModel(lambda _: [tool_call("a", task="go"), tool_call("b", task="go")])
    supervisor = make_supervisor(model, {name: Route(blocker.step, name) for name in "ab"})
    assert texts(out_of_time(supervisor, blocked=2)) == ["hi", "Out."]


@pytest.mark.usefixtures("clock")
def test_a_reply_that_there_was_no_time_to_check_stays_in(run, blocker):
    state = run(timed(make_guardrails("Secret.", output_checks=[blocker.block])), user("hi"))
    assert (texts(state), blocker.returned) == (["hi", "Out."], False)


@pytest.mark.usefixtures("clock")
def test_a_call_that_was_given_up_is_charged_and_holds_up_no_other(run, blocker):
    class Hangs(ScriptedChatModel):
        async def _agenerate(self, *args, **kwargs):
            await blocker.ablock()

    hangs = asks(Hangs(blocker.block))
    step = with_recovery(hangs, timeout=SOON, on_error=asks(chatty(usage=(1, 1)), 1))
    state = run(with_budget(step, Budget(tokens=1000)), user("hi"))
    assert (texts(state), blocker.returned) == (["hi", "done"], False)
    assert state["outcome"]["usage"]["tokens"] > 2


@pytest.mark.parametrize("limited", [timed, partial(with_recovery, timeout=SOON, on_error="Out.")])
@pytest.mark.usefixtures("clock")
def test_async_work_is_cancelled_while_the_loop_goes_on(blocker, limited):
    async def serve():  # `asyncio.run` cancels what is left, so look before it ends
        await limited(blocker.step).ainvoke(user("hi"))
        async with asyncio.timeout(15):
            await blocker.cancelled.wait()

    asyncio.run(serve())
    assert not blocker.returned


def test_a_pattern_that_cannot_end_in_order_is_cut_off_a_second_later(run, blocker, clock):
    class Stalls(InMemorySaver):
        def put_writes(self, config, writes, *args):
            if "Inner." in repr(writes):
                clock.advance(1)
                blocker.block()
            super().put_writes(config, writes, *args)

        async def aput_writes(self, config, writes, *args):
            if "Inner." in repr(writes):
                clock.advance(1)
                await blocker.ablock()
            super().put_writes(config, writes, *args)

    graph = timed(make_pipeline({"a": "Inner.", "b": "B"}), checkpointer=Stalls())
    state = run(graph, user("hi"), thread())
    assert (texts(state), blocker.returned) == (["hi", "Out."], False)


def test_waiting_for_a_person_is_free_and_working_is_not(run, clock):
    steps = {"work": lambda state: clock.advance(SOON / 2), "ask": lambda state: interrupt("ok?")}
    graph, config = timed(make_pipeline(steps), checkpointer=InMemorySaver()), thread()
    run(graph, user("hi"), config)
    clock.advance(3600)
    ended = run(graph, Command(resume="yes"), config)["outcome"]
    assert (ended["status"], ended["usage"]["seconds"]) == ("ok", SOON / 2)


def test_a_thread_whose_time_is_spent_starts_nothing(run, blocker):
    budget, started, config = Budget(seconds=0.05, per="thread"), [], thread()
    options = {"name": "support", "store": InMemoryStore()}
    run(with_budget(blocker.step, budget, **options), user("hi"), config)
    state = run(with_budget(started.append, budget, **options), user("hi"), config)
    assert (state["outcome"]["reason"], started) == ("seconds", [])


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_run_stops_when_one_that_overlaps_it_has_used_the_time(run, monkeypatch, is_nested):
    monkeypatch.setattr("agentpatterns._budget.allowance._BEAT", 0.02)
    budget, may_end = Budget(seconds=600, per=lambda state: "asha"), threading.Event()
    options = {"name": "support", "store": (store := InMemoryStore())}

    def slow(state):
        other = {"spent": {"seconds": 600}, "is_finished": True}
        store.put(allowance_namespace("support", "key", "asha"), "other run", other)
        may_end.wait(20)

    step = make_pipeline({"a": slow}) if is_nested else slow
    ended = run(with_budget(step, budget, **options), user("hi"))["outcome"]
    may_end.set()
    assert (ended["status"], ended["reason"]) == ("exhausted", "seconds")
