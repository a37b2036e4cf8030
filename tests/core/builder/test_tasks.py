"""What a step or a tool does in LangGraph's `@task` is part of that step or tool."""

import asyncio

import pytest
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.func import task
from langgraph.types import interrupt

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


def in_a_tool(work, **options):
    model = ScriptedChatModel(
        lambda seen: seen[-1].text if seen[-1].type == "tool" else tool_call("work")
    )
    tools = [tool("work", description="Works.")(lambda: work(None))]
    return ap.make_tool_agent_subgraph(model, tools, retry_policy=AT_ONCE, **options)


def in_a_map(work, size=1, retry_policy=AT_ONCE, **options):
    job = ap.make_map_reduce(work, "".join, batch_size=size, retry_policy=retry_policy)
    steps = {"list": lambda _: {"items": [1]}, "map": job, "say": lambda state: state["result"]}
    return ap.make_pipeline(steps, **options)


def in_a_batch(work, **options):
    return in_a_map(work, 2, **options)


def in_a_batch_under_recovery(work, **options):
    return ap.with_recovery(in_a_map(work, 2, None), retry_policy=AT_ONCE, **options)


@pytest.mark.parametrize("retried", [in_a_tool, in_a_map])
def test_a_retry_that_is_resumed_gives_each_task_its_own_result(run, retried):
    calls, faults = [], [ConnectionError()]
    echo = task(lambda text: calls.append(text) or text)

    def work(_):
        first = echo("a").result()
        if faults:
            raise faults.pop()
        return first + echo("b").result() + interrupt("And?")

    chat = Chat(retried(work, **saved()), run)
    chat.ask()
    assert (reply(chat.resume("c")), calls) == ("abc", ["a", "a", "b"])


@pytest.mark.parametrize("retried", [in_a_tool, in_a_map])
def test_a_gate_in_a_task_of_a_tool_or_mapper_is_not_asked_again_in_a_retry(run, retried):
    till = Till(ConnectionError())
    gate = till.gate()
    refund = task(lambda: reply(gate.invoke(user("Refund me", amount=5))))
    chat = Chat(retried(lambda _: refund().result(), **saved()), run)
    chat.ask()
    chat.resolve()
    assert (len(till.keys), len(set(till.keys)), chat.requests) == (2, 1, [])


@pytest.mark.parametrize("options", [dict, saved])
@pytest.mark.parametrize("retried", [in_a_tool, in_a_map, in_a_batch, in_a_batch_under_recovery])
@pytest.mark.parametrize("is_nested", [False, True])
def test_what_a_task_pays_has_the_same_key_in_a_retry(run, retried, options, is_nested):
    till = Till(None, ConnectionError())
    model = ScriptedChatModel(lambda seen: "Done." if seen[-1].type == "tool" else tool_call("pay"))
    tools = [tool("pay", description="Pays.")(lambda: till.pay(5))]
    agent = ap.make_tool_agent_subgraph(model, tools, on_tool_error="raise")
    inner = task(lambda: reply(agent.invoke(user("Pay"))))
    pay = task(lambda: inner().result()) if is_nested else inner
    Chat(retried(lambda _: pay().result() + pay().result(), **options()), run).ask()
    assert [till.keys.index(key) for key in till.keys] == [0, 1, 0, 1]


def test_the_items_of_a_batch_each_get_the_result_of_their_own_task(run):
    double = task(lambda number: number * 2)
    job = ap.make_map_reduce(lambda n: double(n).result(), batch_size=5, retry_policy=AT_ONCE)
    state = Chat(ap.with_recovery(job, retry_policy=AT_ONCE, **saved()), run).send(
        {"items": [*range(10)]}
    )
    assert state["result"] == [*range(0, 20, 2)]
