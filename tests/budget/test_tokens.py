"""Limits on tokens and cost, which are known only after a call."""

import asyncio
import threading
from contextlib import suppress

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver

from agentpatterns import (
    AgentPatternsError,
    Budget,
    checks,
    make_guardrails,
    make_tool_agent_subgraph,
    stream_turn,
    with_budget,
    with_recovery,
)
from agentpatterns.testing import ScriptedChatModel
from tests.budget.helpers import asks, chatty, eight_agents, restless
from tests.support import parent, texts, thread, user


@pytest.mark.parametrize(("limit", "calls"), [(1, 0), (1000, 1), (2500, 3), (10_500, 11)])
def test_parallel_calls_overshoot_by_at_most_one(run, limit, calls):
    model = restless(usage=(600, 400), latency=0.005)
    state = run(with_budget(eight_agents(model), Budget(tokens=limit)), user("hi"))
    assert len(model.requests) == state["outcome"]["usage"]["model_calls"] == calls
    assert state["outcome"]["reason"] == "tokens"


def test_calls_that_wait_do_not_use_up_a_call_limit(run):
    model = restless(usage=(1, 1), latency=0.005)
    run(with_budget(eight_agents(model), Budget(model_calls=3, tokens=1000)), user("hi"))
    assert len(model.requests) == 3


def test_after_the_first_call_those_that_fit_run_together():
    together = threading.Barrier(3, timeout=20)

    def meet(messages):
        together.wait()
        return "met"

    model = ScriptedChatModel(["alone", meet, meet, meet], usage=(1, 1))
    siblings = parent(**{name: asks(model, 1) for name in "abcd"})
    assert with_budget(siblings, Budget(tokens=100)).invoke(user("hi"))["outcome"]["status"] == "ok"


def test_async_calls_inside_a_sync_run_wait_too():
    model = chatty(usage=(60, 40), latency=0.005)
    graph = with_budget(lambda state: asyncio.run(model.abatch(["hi"] * 8)), Budget(tokens=150))
    assert graph.invoke(user("hi"))["outcome"]["usage"]["tokens"] == 200


async def test_a_sync_call_inside_an_async_run_never_waits():
    async def step(state):
        model = chatty(latency=20)
        slow = asyncio.create_task(model.ainvoke("hi"))
        while not model.requests:
            await asyncio.sleep(0.001)
        chatty().invoke("on the event loop")
        await asyncio.to_thread(chatty().invoke, "on a thread")
        slow.cancel()

    state = await with_budget(step, Budget(tokens=40)).ainvoke(user("hi"))
    assert (state["outcome"]["status"], state["outcome"]["usage"]["model_calls"]) == ("ok", 3)


def test_a_call_never_waits_for_itself(run):
    def batch(state):
        chatty().generate([[HumanMessage("one")], [HumanMessage("two")]])

    def inside_a_stream(state):
        for _ in chatty().stream("one"):
            chatty().invoke("two")

    inside_a_model = asks(ScriptedChatModel(lambda messages: chatty().invoke("two")), 1)
    for step in (batch, inside_a_stream, inside_a_model):
        assert run(with_budget(step, Budget(tokens=999)), user("hi"))["outcome"]["status"] == "ok"


def test_a_failed_call_frees_those_that_wait_and_costs_no_tokens(run):
    model = ScriptedChatModel([ConnectionError(), "a", "b"], usage=(6, 4), latency=0.005)
    tries = asks(model, 1).with_fallbacks([asks(model, 0)], exceptions_to_handle=[ConnectionError])
    graph = with_budget(parent(a=tries, b=tries, c=tries), Budget(tokens=99))
    usage = run(graph, user("hi"))["outcome"]["usage"]
    assert (usage["model_calls"], usage["tokens"]) == (3, 20)


def test_a_call_that_never_reports_its_end_holds_up_no_later_step(run):
    class Moderator(BaseCallbackHandler):
        raise_error = True

        def on_chat_model_start(self, *args, **kwargs):
            raise PermissionError

    step = with_recovery(asks(chatty(callbacks=[Moderator()])), on_error=asks(chatty(), 1))
    assert texts(run(with_budget(step, Budget(tokens=999)), user("hi"))) == ["hi", "done"]


def test_a_stream_that_breaks_is_charged(run):
    def step(state):
        with suppress(ConnectionError):
            list(ScriptedChatModel([["word " * 100, ConnectionError()]]).stream("hi"))

    assert run(with_budget(step, Budget()), user("hi"))["outcome"]["usage"]["tokens"] > 100


@pytest.mark.parametrize("usage", [None, (0, 0)])
def test_missing_usage_is_estimated(run, usage):
    model = ScriptedChatModel(lambda messages: "word " * 80, usage=usage)
    ended = run(with_budget(asks(model), Budget(tokens=250)), user("hi"))["outcome"]
    assert (ended["reason"], ended["usage"]["model_calls"]) == ("tokens", 3)


def test_rounding_does_not_buy_another_call(run):
    model = chatty(usage=(100_000, 0))
    state = run(with_budget(asks(model), Budget(cost=1, prices={"scripted": (1, 1)})), user("hi"))
    assert (len(model.requests), state["outcome"]["usage"]["cost"]) == (10, 1.0)


def cost_of_a_call(model, prices):
    graph = with_budget(asks(model, 1), Budget(cost=99, prices=prices))
    return graph.invoke(user("hi"))["outcome"]["usage"]["cost"]


@pytest.mark.parametrize(
    ("listed", "called"),
    [
        ("gpt-4o", "gpt-4o-2024-08-06"),
        ("gpt-4o-2024-08-06", "gpt-4o"),
        ("openai:gpt-4o", "gpt-4o-2024-08-06"),
        (" GPT-4o", "openai/gpt-4o"),
        ("gpt-4.1", "gpt-4.1-2025-04-14"),
        ("gpt-4", "gpt-4-0613"),
        ("claude-sonnet-4-5", "claude-sonnet-4-5-20250929"),
        ("claude-sonnet-4-5", "claude-sonnet-4-5@20250929"),
        ("claude-sonnet-4-5", "us.anthropic.claude-sonnet-4-5-20250929-v1:0"),
        ("claude-3-5-haiku-20241022", "claude-3-5-haiku-latest"),
        ("gemini-2.0-flash", "models/gemini-2.0-flash-001"),
        ("ollama:llama3.1:8b", "llama3.1:8b"),
    ],
)
def test_a_price_is_found_under_another_name_of_the_model(listed, called):
    model = chatty(model_name=called, usage=(1_000_000, 500_000))
    assert cost_of_a_call(model, {listed: (2, 10), "gpt-4o-mini": (0, 0)}) == 7


@pytest.mark.parametrize(
    ("listed", "called"),
    [
        ("gpt-4o", "gpt-4o-mini"),
        ("gpt-4", "gpt-4.1"),
        ("claude-opus-4", "claude-opus-4-1"),
        ("gpt-4o-2024-08-06", "gpt-4o-2024-05-13"),
        ("mistral:7b", "gemma:7b"),
        ("mistral:latest", "gemma:latest"),
    ],
)
def test_the_price_of_another_model_is_not_used(listed, called):
    with pytest.raises(AgentPatternsError, match=called):
        cost_of_a_call(chatty(model_name=called), {listed: (1, 1)})


def test_the_snapshot_that_replied_sets_the_price():
    answer = AIMessage("a", response_metadata={"model_name": "gpt-4o-2024-05-13"})
    model = ScriptedChatModel([answer], model_name="gpt-4o", usage=(1_000_000, 1_000_000))
    assert cost_of_a_call(model, {"gpt-4o": (2, 10), "gpt-4o-2024-05-13": (5, 15)}) == 20


def test_an_unpriced_model_is_not_called_and_the_turn_goes_on_once_it_is_priced(run):
    model, saver, config = chatty(), InMemorySaver(), thread()

    def build(prices):
        agent = make_tool_agent_subgraph(model, [])
        return with_budget(agent, Budget(cost=1, prices=prices), checkpointer=saver)

    with pytest.raises(AgentPatternsError, match=r"prices=\{'scripted'"):
        run(build({"other": (1, 1)}), user("hi"), config)
    assert not model.requests
    assert texts(run(build({"scripted": (1, 1)}), None, config)) == ["hi", "Well."]


def test_an_unpriced_model_is_an_error_even_if_the_step_swallows_it(run):
    def step(state):
        with suppress(Exception):
            chatty().invoke("hi")

    with pytest.raises(AgentPatternsError, match="no price"):
        run(with_budget(step, Budget(cost=1, prices={})), user("hi"))


def test_a_reply_that_fails_in_mid_stream_is_charged():
    agent = make_tool_agent_subgraph(ScriptedChatModel(["One. A refund. Three. Four."]), [])
    guard = make_guardrails(agent, output_checks=checks.forbid("refund"), release="sentence")
    graph, config = with_budget(guard, Budget(), checkpointer=InMemorySaver()), thread()
    assert list(stream_turn(graph, user("hi"), config))[-1]["status"] == "rejected"
    assert graph.get_state(config).values["outcome"]["usage"]["tokens"] > 0


@pytest.mark.parametrize(
    "block",
    [
        {"type": "text-plain", "text": "rye " * 500, "mime_type": "text/plain"},
        {"type": "search_result", "content": [{"type": "text", "text": "rye " * 500}]},
    ],
    ids=["document", "search result"],
)
def test_text_in_any_block_must_fit(block):
    graph = with_budget(make_tool_agent_subgraph(chatty(), []), Budget(tokens=100))
    assert graph.invoke({"messages": HumanMessage([block])})["outcome"]["reason"] == "tokens"
