import asyncio
import operator
import threading
from contextlib import suppress
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, RetryPolicy, interrupt

from agentpatterns import (
    AgentPatternsError,
    PatternState,
    astream_reply,
    idempotency_key,
    make_approval_gate,
    make_pipeline,
    make_tool_agent_subgraph,
    pending_approvals,
    resolve_approval,
    stream_reply,
    with_recovery,
    worst_case,
)
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.budget.helpers import SOON, chatty, look
from tests.support import reply, texts, thread, user
from tests.waiting import wait_until

AT_ONCE = RetryPolicy(max_attempts=3, initial_interval=0, jitter=False)


class Logged(PatternState):
    log: Annotated[list, operator.add]


class Flaky:
    """A step that raises each of `errors` in turn, and then gives `result`."""

    def __init__(self, *errors, result="Fine."):
        self.errors, self.result, self.starts = list(errors), result, 0

    def __call__(self, state):
        self.starts += 1
        if self.errors:
            raise self.errors.pop(0)
        return self.result


def in_a_row(*nodes, **options):
    builder = StateGraph(Logged).add_sequence([(f"n{i}", node) for i, node in enumerate(nodes)])
    return builder.add_edge(START, "n0").compile(**options)


def test_transient_errors_are_retried_with_backoff(run, waits):
    step = Flaky(ConnectionError(), TimeoutError(), ConnectionError())
    policy = RetryPolicy(max_attempts=4, initial_interval=1, max_interval=3, jitter=False)
    state = run(with_recovery(step, retry_policy=policy), user("hi"))
    assert (reply(state), waits) == ("Fine.", [1, 2, 3])
    assert state["outcome"] == {"status": "ok", "reason": None, "attempts": 4}


@pytest.mark.parametrize(
    ("policy", "error", "attempts"),
    [
        (None, ConnectionError, 1),
        (AT_ONCE, ConnectionError, 3),
        (AT_ONCE, KeyError, 1),
        (AT_ONCE._replace(retry_on=KeyError), KeyError, 3),
    ],
)
def test_the_last_error_is_raised_or_handled(run, caplog, policy, error, attempts):
    step = Flaky(*(error("hunter2") for _ in range(9)))
    with pytest.raises(error):
        run(with_recovery(step, retry_policy=policy), user("hi"))
    assert step.starts == attempts
    state = run(with_recovery(step, retry_policy=policy, on_error="Sorry."), user("hi"))
    assert state["outcome"] == {"status": "failed", "reason": error.__name__, "attempts": attempts}
    assert texts(state) == ["hi", "Sorry."]
    assert "hunter2" in caplog.text


def test_a_wait_that_would_outlast_the_timeout_is_not_begun(run, waits):
    policy = RetryPolicy(initial_interval=100)
    with pytest.raises(ConnectionError):
        run(with_recovery(Flaky(ConnectionError()), retry_policy=policy, timeout=60), user("hi"))
    assert waits == []


@pytest.mark.parametrize("timeout", [None, 60])
def test_a_mistake_in_wiring_is_not_handled(timeout):
    async def async_only(state):
        return "hello"

    recovering = {"retry_policy": AT_ONCE, "timeout": timeout, "on_error": "Sorry."}
    with pytest.raises(TypeError, match="ainvoke"):
        with_recovery(async_only, **recovering).invoke(user("hi"))
    with pytest.raises(AgentPatternsError, match="checkpointer"):
        with_recovery(lambda state: interrupt("ok?"), **recovering).invoke(user("hi"))


@pytest.mark.parametrize("own_memory", [None, True])
@pytest.mark.parametrize("timeout", [None, 60])
def test_a_retry_starts_a_graph_afresh_and_its_pauses_resume(run, timeout, own_memory):
    first, last = Flaky(result={}), Flaky(ConnectionError(), result={})

    def ask(state):
        return {"messages": [("ai", interrupt("which?"))]}

    graph = with_recovery(
        in_a_row(first, ask, last, checkpointer=own_memory),
        retry_policy=AT_ONCE,
        timeout=timeout,
        checkpointer=InMemorySaver(),
    )
    config = thread()
    run(graph, user("hi"), config)
    assert run(graph, Command(resume="rye"), config)["outcome"] is None
    state = run(graph, Command(resume="spelt"), config)
    assert (reply(state), first.starts, last.starts) == ("spelt", 2, 2)
    assert state["outcome"]["attempts"] == 2


def test_a_failed_attempt_leaves_no_writes_and_each_turn_has_all_its_attempts(run):
    flaky, config = Flaky(), thread()
    step = make_pipeline({"a": lambda state: {"log": ["a"]}, "b": flaky}, state_schema=Logged)
    graph = with_recovery(step, retry_policy=AT_ONCE, checkpointer=InMemorySaver())
    for turn in (1, 2):
        flaky.errors = [ConnectionError(), ConnectionError()]
        state = run(graph, user("hi"), config)
        assert (state["log"], state["outcome"]["attempts"]) == (["a"] * turn, 3)


def test_many_attempts_do_not_meet_the_recursion_limit(run):
    step = Flaky(*(ConnectionError() for _ in range(29)))
    graph = with_recovery(step, retry_policy=AT_ONCE._replace(max_attempts=30))
    assert run(graph, user("hi"), {"recursion_limit": 5})["outcome"]["attempts"] == 30


@pytest.mark.parametrize("through", ["gate", "tool"])
def test_an_approved_action_keeps_its_key_and_is_not_asked_about_again(run, through):
    keys = []

    def pay(amount=None):
        """Pay."""
        keys.append(idempotency_key())
        if len(keys) < 3:
            raise ConnectionError
        return "Paid."

    step = make_approval_gate(pay)
    if through == "tool":
        model = ScriptedChatModel([*[tool_call("pay", amount=5)] * 3, "Paid."])
        options = {"interrupt_on": {"pay": True}, "on_tool_error": "raise"}
        step = make_tool_agent_subgraph(model, [tool(pay)], **options)
    graph = with_recovery(step, retry_policy=AT_ONCE, timeout=60, checkpointer=InMemorySaver())
    config = thread()
    run(graph, user("hi"), config)
    state = run(graph, Command(resume={"type": "approve"}), config)
    assert (reply(state), len(keys), len(set(keys))) == ("Paid.", 3, 1)


def test_a_late_approval_is_retried_with_the_same_key():
    keys, config = [], thread()

    def pay(state):
        keys.append(idempotency_key())
        raise ConnectionError

    options = {"on_error": "Sorry.", "checkpointer": InMemorySaver(), "store": InMemoryStore()}
    graph = with_recovery(make_approval_gate(pay, mode="pending"), retry_policy=AT_ONCE, **options)
    graph.invoke(user("hi"), config)
    [request] = pending_approvals(graph, config)
    state = resolve_approval(graph, config, request.id, {"type": "approve"})
    assert (reply(state), len(keys), len(set(keys))) == ("Sorry.", 3, 1)


def test_a_retried_message_is_separated_from_its_broken_start(run):
    model = ScriptedChatModel([["We open", ConnectionError()], "We open at 7."])
    graph = with_recovery(make_tool_agent_subgraph(model, []), retry_policy=AT_ONCE, timeout=60)

    async def gather():
        return [text async for text in astream_reply(graph, user("hi"))]

    pieces = asyncio.run(gather()) if run.is_async else stream_reply(graph, user("hi"))
    assert "".join(pieces) == "We open\n\nWe open at 7."


def test_the_bound_counts_every_attempt_and_the_fallback():
    agent = make_tool_agent_subgraph(chatty(), [look], max_model_calls=4)
    assert worst_case(with_recovery(agent, retry_policy=AT_ONCE, on_error=agent)).model_calls == 16


@pytest.mark.usefixtures("clock")
def test_a_timeout_returns_while_the_step_hangs_and_is_not_retried(run, blocker):
    with pytest.raises(TimeoutError, match=f"{SOON} s") as raised:
        run(with_recovery(blocker.step, retry_policy=AT_ONCE, timeout=SOON), user("hi"))
    assert isinstance(raised.value, AgentPatternsError)
    step = make_pipeline({"a": "Dropped.", "b": blocker.step})
    state = run(with_recovery(step, timeout=SOON, on_error="Sorry."), user("hi"))
    ended = {"status": "failed", "reason": "TimeoutError", "attempts": 1}
    assert state["outcome"] == (ended if run.is_async else {**ended, "abandoned": True})
    assert texts(state) == ["hi", "Sorry."]
    assert (blocker.returned, blocker.cancelled.is_set()) == (False, run.is_async)


@pytest.mark.parametrize("as_tool", [False, True])
@pytest.mark.usefixtures("clock")
def test_asyncio_run_does_not_wait_for_an_abandoned_function(blocker, as_tool):
    slow = tool("slow", description="Slow.")(lambda: blocker.block())
    agent = make_tool_agent_subgraph(ScriptedChatModel([tool_call("slow")]), [slow])
    graph = with_recovery(agent if as_tool else blocker.block, timeout=SOON, on_error="Sorry.")
    assert (reply(asyncio.run(graph.ainvoke(user("hi")))), blocker.returned) == ("Sorry.", False)


async def test_a_step_that_ignores_being_cancelled_is_left_behind():
    released = asyncio.Event()

    async def stubborn(state):
        with suppress(asyncio.CancelledError):
            await released.wait()
        await released.wait()

    state = await with_recovery(stubborn, timeout=0.05, on_error="Sorry.").ainvoke(user("hi"))
    released.set()
    assert reply(state) == "Sorry."


async def test_cancelling_the_run_cancels_the_step(blocker, monkeypatch):
    monkeypatch.setattr("agentpatterns._core.limits.deadline._SECONDS_TO_CANCEL", 10)
    reached = asyncio.Event()

    async def step(state):
        reached.set()
        await blocker.ablock()

    running = asyncio.create_task(with_recovery(step, timeout=60).ainvoke(user("hi")))
    await reached.wait()
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert blocker.cancelled.is_set()


def test_the_timeout_covers_all_attempts_and_an_outer_wrapper_retries_it(run, blocker, clock):
    def slow_failure(state):
        clock.advance(4)
        raise ConnectionError

    policy = AT_ONCE._replace(max_attempts=50)
    graph = with_recovery(slow_failure, retry_policy=policy, timeout=10, on_error="Sorry.")
    assert run(graph, user("hi"))["outcome"]["attempts"] == 3
    each = with_recovery(blocker.step, timeout=SOON)
    graph = with_recovery(each, retry_policy=AT_ONCE, on_error="Sorry.")
    assert run(graph, user("hi"))["outcome"]["attempts"] == 3


def test_waiting_for_a_person_is_free_but_the_time_before_it_counts(run, clock):
    def build(seconds_of_work):
        def work(state):
            clock.advance(seconds_of_work)

        step = make_pipeline({"a": work, "ask": lambda state: interrupt("ok?"), "b": work})
        return with_recovery(step, timeout=SOON, on_error="Sorry.", checkpointer=InMemorySaver())

    idle, busy, config = build(0), build(SOON * 0.51), thread()
    run(idle, user("hi"), config)
    run(busy, user("hi"), config)
    clock.advance(3600)
    assert reply(run(idle, Command(resume="yes"), config)) == "yes"
    assert reply(run(busy, Command(resume="yes"), config)) == "Sorry."


@pytest.mark.parametrize("own_memory", [None, True])
@pytest.mark.usefixtures("clock", "lasting_leases")
def test_abandoned_work_starts_nothing_and_saves_nothing(blocker, own_memory):
    model, later, saver, config = chatty(), Flaky(result={}), InMemorySaver(), thread()
    refused = []

    def has_saved_its_input():
        return any(
            where[1].startswith("step") and its for where, its in saver.writes.copy().items()
        )

    def hang_and_carry_on(state):
        wait_until(has_saved_its_input)  # or that write, which came in time, might land later
        blocker.block()
        agent = create_agent(model, [])
        for runnable, input in [(model, "hi"), (look, {}), (agent, user("hi"))]:
            try:
                runnable.invoke(input, {"callbacks": []})
            except Exception:
                refused.append(runnable)
        return {"log": ["late"]}

    step = in_a_row(hang_and_carry_on, later, checkpointer=own_memory)
    before = set(threading.enumerate())
    graph = with_recovery(step, timeout=SOON, on_error="Sorry.", checkpointer=saver)
    graph.invoke(user("hi"), config, durability="sync")
    saved, workers = list(saver.list(config)), set(threading.enumerate()) - before
    blocker.released.set()
    for worker in workers:
        worker.join(20)
    assert (len(refused), model.requests, later.starts) == (3, [], 0)
    assert list(saver.list(config)) == saved


@pytest.mark.parametrize(
    ("arguments", "error", "names"),
    [
        ({"retry_policy": 3}, TypeError, "RetryPolicy"),
        ({"retry_policy": RetryPolicy(max_attempts=0)}, ValueError, "max_attempts"),
        ({"timeout": 0}, ValueError, "timeout"),
        ({"timeout": "30"}, TypeError, "timeout"),
        ({"on_error": 3}, TypeError, "on_error"),
    ],
)
def test_a_wrong_argument_is_named(arguments, error, names):
    with pytest.raises(error, match=names):
        with_recovery("hello", **arguments)
