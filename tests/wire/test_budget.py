"""Budgets over the providers' real clients."""

import asyncio

import pytest
from langchain.agents import create_agent

from agentpatterns import AgentPatternsError, Budget, make_tool_agent_subgraph, with_budget
from tests.budget.helpers import SOON, eight_agents, look
from tests.support import reply, user
from tests.wire.script import Call, Hang, Reply


def streamed_outcome(run, graph):
    """The `messages` mode makes each model stream."""
    modes = {"stream_mode": ["messages", "values"]}

    async def gather():
        return [chunk async for chunk in graph.astream(user("hi"), **modes)]

    chunks = asyncio.run(gather()) if run.is_async else list(graph.stream(user("hi"), **modes))
    return [chunk for mode, chunk in chunks if mode == "values"][-1]["outcome"]


def test_eight_agents_send_exactly_the_limit_and_the_provider_takes_the_thread(run, provider):
    provider.script(then=Call("look"))
    graph = with_budget(eight_agents(provider.model()), Budget(model_calls=11))
    state = run(graph, user("hi"))
    assert len(provider.requests) == 11
    assert state["outcome"]["usage"]["tokens"] == 11 * 15
    provider.script("Still here.")
    history = [*state["messages"], ("user", "and now?")]
    assert provider.model().bind_tools([look]).invoke(history).text == "Still here."


@pytest.mark.parametrize("streams", [False, True])
def test_cost_comes_from_the_reported_usage(run, provider, streams):
    provider.script(then=Reply(calls=[Call("look")], usage=(1000, 100)))
    model = provider.model(model=f"{provider.model_name}-2025-04-14", stream_usage=True)
    budget = Budget(cost=0.01, prices={f"{provider.name}:{provider.model_name}": (3, 15)})
    graph = with_budget(make_tool_agent_subgraph(model, [look], max_repeats=None), budget)
    ended = streamed_outcome(run, graph) if streams else run(graph, user("hi"))["outcome"]
    assert (len(provider.requests), ended["reason"], ended["usage"]["cost"]) == (3, "cost", 0.0135)


@pytest.mark.parametrize("streams", [False, True])
def test_missing_usage_is_estimated(run, provider, streams):
    provider.script(then=Reply("word " * 400, calls=[Call("look")], usage=None))
    graph = with_budget(create_agent(provider.model(), [look]), Budget(tokens=1200))
    ended = streamed_outcome(run, graph) if streams else run(graph, user("hi"))["outcome"]
    assert (len(provider.requests), ended["reason"]) == (2, "tokens")


def test_an_unpriced_model_is_sent_nothing(run, provider):
    graph = with_budget(create_agent(provider.model(), []), Budget(cost=1, prices={"x": (1, 1)}))
    with pytest.raises(AgentPatternsError, match=provider.model_name):
        run(graph, user("hi"))
    assert not provider.requests


def test_a_request_that_hangs_runs_out_of_time_and_is_charged(run, provider, clock):
    provider.script(lambda request: clock.advance(SOON) or Hang())
    agent = make_tool_agent_subgraph(provider.model(), [])
    state = run(with_budget(agent, Budget(seconds=SOON), on_exhausted="Out."), user("hi"))
    assert (len(provider.requests), reply(state)) == (1, "Out.")
    assert state["outcome"]["usage"]["tokens"] > 0
