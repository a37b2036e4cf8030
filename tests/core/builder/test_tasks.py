"""What a step or a tool does in LangGraph's `@task` is part of that step or tool."""

import asyncio

import pytest
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.func import task

import agentpatterns as ap
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.approval.kit import AT_ONCE, Chat, Till, saved
from tests.support import reply, user


def in_a_task(work):
    """A sync or async step that calls `work(state)` in a task."""
    as_task = task(work)

    async def awaiting(state):
        return await as_task(state)

    return RunnableLambda(lambda state: as_task(state).result(), awaiting)


def streamed(run, graph):
    async def pieces():
        return [piece async for piece in ap.astream_reply(graph, user("Hi"))]

    return "".join(asyncio.run(pieces()) if run.is_async else ap.stream_reply(graph, user("Hi")))


@pytest.fixture
def telling():
    agent = ap.make_tool_agent_subgraph(ScriptedChatModel(["The code is 42."]), [])
    return in_a_task(lambda state: reply(agent.invoke(user("The code?"))))


def test_a_guard_holds_back_what_an_agent_says_in_a_task(run, telling):
    checks = [lambda text, state: "No codes." if "42" in text else None]
    graph = ap.make_guardrails(telling, output_checks=checks, on_blocked="I cannot say.")
    assert streamed(run, graph) == "I cannot say."


def test_only_the_reply_of_the_step_is_streamed(run, telling):
    graph = ap.make_pipeline({"ask": telling | (lambda said: "Fine.")})
    assert streamed(run, graph) == "Fine."


def test_a_task_of_an_action_has_its_key(run):
    till = Till(ConnectionError())
    gate = ap.make_approval_gate(in_a_task(lambda state: till.pay(5)))
    chat = Chat(ap.with_recovery(gate, retry_policy=AT_ONCE, **saved()), run)
    chat.ask()
    chat.resolve()
    assert till.keys == [till.keys[0]] * 2


def test_a_task_of_a_tool_has_its_key(run):
    till = Till()

    @tool
    def pay() -> str:
        """Pay."""
        return till.pay(5) + task(till.pay)(5).result()

    model = ScriptedChatModel([tool_call("pay"), "Done."])
    run(ap.make_tool_agent_subgraph(model, [pay]), user("Pay"))
    assert till.keys == [till.keys[0]] * 2


def test_a_gate_in_a_task_is_not_asked_again_in_a_retry(run):
    till = Till(ConnectionError())
    gate = till.gate()
    step = in_a_task(lambda state: reply(gate.invoke(user("Refund me", amount=5))))
    chat = Chat(ap.with_recovery(step, retry_policy=AT_ONCE, **saved()), run)
    chat.ask()
    chat.resolve()
    assert (len(till.keys), len(set(till.keys)), chat.requests) == (2, 1, [])
