"""A request that is made in a later attempt of a node with LangGraph's own `RetryPolicy`."""

import asyncio

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import task
from langgraph.graph import START, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command

import agentpatterns as ap
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.approval.kit import APPROVE, AT_ONCE, REJECT, Chat, Shop, Till, chain, saved
from tests.support import Runner, reply


def retried(node):
    builder = StateGraph(Shop).add_node("step", node, retry_policy=AT_ONCE)
    return builder.add_edge(START, "step").compile(**saved())


def among_other_graphs(pattern):
    plain, greeting = chain(a=lambda state: None), ap.make_pipeline({"a": "Hello."})

    def node(state):
        plain.invoke(state)
        greeting.invoke(state)
        return pattern.invoke(state)

    return retried(node)


places = pytest.mark.parametrize("place", [retried, among_other_graphs])


def after_failures(number, step, tries):
    def look_up(state):
        tries.append(1)
        if len(tries) <= number:
            raise ConnectionError

    return ap.make_pipeline({"look_up": look_up, "then": step})


@places
@pytest.mark.parametrize("failures", [1, 2])
@pytest.mark.parametrize(("decision", "paid"), [(APPROVE, [1200]), (REJECT, [])])
def test_the_decision_reaches_the_attempt_that_asked(run, place, failures, decision, paid):
    till, tries = Till(), []
    chat = Chat(place(after_failures(failures, till.gate(), tries)), run)
    chat.ask()
    chat.resolve(decision)
    assert (till.paid, len(tries), chat.requests) == (paid, failures + 1, [])


@places
def test_it_is_kept_for_the_attempts_that_follow(run, place):
    till = Till(ConnectionError())
    chat = Chat(place(after_failures(1, till.gate(), [])), run)
    chat.ask()
    chat.resume({chat.request.id: APPROVE})
    assert (till.paid, len(set(till.keys)), chat.requests) == ([1200, 1200], 1, [])


@places
def test_an_equal_call_after_the_pause_needs_a_decision_of_its_own(run, place):
    till, call = Till(), [tool_call("refund", amount=9) for _ in range(2)]
    model = ScriptedChatModel([ConnectionError(), *call, "Done."])

    @tool
    def refund(amount: int) -> str:
        """Refund."""
        return till.pay(amount)

    agent = ap.make_tool_agent_subgraph(model, [refund], interrupt_on={"refund": True})
    chat = Chat(place(agent), run)
    chat.ask()
    chat.resolve()
    assert till.paid == [9]
    assert (reply(chat.resolve()), len(set(till.keys)), chat.requests) == ("Done.", 2, [])


@places
@pytest.mark.parametrize(("decision", "paid"), [(APPROVE, [1200, 5]), (REJECT, [1200])])
def test_it_does_not_run_the_approved_action_of_an_earlier_attempt(run, place, decision, paid):
    till = Till(ConnectionError())
    chat = Chat(place(till.gate()), run)
    chat.ask()
    first = chat.request.id
    chat.send(Command(resume={first: APPROVE}, update={"amount": 5}))
    chat.resolve(decision)
    assert till.paid == paid
    assert (chat.request.id, chat.request.decision) == (first, APPROVE)  # its effect is unknown


def test_it_reaches_a_pattern_that_the_tool_of_a_retried_tool_node_runs(run):
    till, tries = Till(), []
    pattern = after_failures(1, ap.make_approval_gate(lambda state: till.pay(5)), tries)

    @tool
    def refund() -> str:
        """Refund."""
        return reply(pattern.invoke({"messages": "Refund me"}))

    chat = Chat(retried(ToolNode([refund])), run)
    chat.send({"messages": [AIMessage("", tool_calls=[{"name": "refund", "args": {}, "id": "1"}])]})
    assert (reply(chat.resolve()), till.paid, len(tries), chat.requests) == ("Paid 5.", [5], 2, [])


def test_it_reaches_the_first_of_two_patterns_that_start_together():
    class Remote(InMemorySaver):
        async def aput_writes(self, *args, **kwargs):
            for _ in range(20):  # the other pattern reads meanwhile
                await asyncio.sleep(0)
            self.put_writes(*args, **kwargs)

    till, tries = Till(), []
    patterns = [after_failures(1, till.gate(), tries), ap.make_pipeline({"a": "Hello."})]

    async def both(state):
        runs = [pattern.ainvoke(state) for pattern in patterns]
        result, _ = await asyncio.gather(*runs, return_exceptions=True)
        if isinstance(result, Exception):
            raise result
        return result

    chat = Chat(retried(both).copy({"checkpointer": Remote()}), Runner(True))
    chat.ask()
    chat.resolve()
    assert (till.paid, len(tries), chat.requests) == ([1200], 2, [])


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize(("decision", "paid"), [(APPROVE, [1200]), (REJECT, [])])
def test_it_reaches_a_gate_in_a_task_that_a_node_calls(is_nested, decision, paid):
    gate = (till := Till()).gate()

    @task(retry_policy=AT_ONCE)
    def work(state):
        return gate.invoke(state)

    def step(state):
        return work(state).result()

    chat = Chat(chain(step=chain(step=step) if is_nested else step, **saved()))
    chat.ask()
    said = reply(chat.resolve(decision))
    assert (said, till.paid, chat.requests) == ("Paid 1200." if paid else "Refused.", paid, [])
