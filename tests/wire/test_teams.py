"""Teams through the real clients. The server refuses any request that breaks a provider's rules."""

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

from agentpatterns import (
    Route,
    handoff_tool,
    make_blackboard,
    make_handoff_team,
    make_pipeline,
    make_supervisor,
    make_tool_agent_subgraph,
    stream_reply,
)
from tests.support import reply, texts, thread, user
from tests.wire.script import Call, Failure, Reply

either_agent = pytest.mark.parametrize("build", [make_tool_agent_subgraph, create_agent])


@tool
def look_up() -> str:
    """Look up the order."""
    return "in the van"


def ask(agent, task="Find it."):
    return Call(agent, {"task": task})


def test_a_supervisor_thinks_delegates_and_streams_only_its_answer(provider):
    provider.script(
        Reply(calls=[ask("orders"), ask("hours"), ask("nobody")], thinking="Ask them all."),
        Reply(calls=[Call("look_up")], thinking="Look."),
        "It is in the van.",
        Reply(calls=[Call("hours", '{"task": ')], thinking="Once more."),
        "It comes today.",
        "Goodbye.",
    )
    model = provider.model()
    agents = {"orders": Route(make_tool_agent_subgraph(model, [look_up])), "hours": Route("7 to 5")}
    graph, config = make_supervisor(model, agents, checkpointer=InMemorySaver()), thread()
    assert "".join(stream_reply(graph, user("Where is it?"), config)) == "It comes today."
    assert reply(graph.invoke(user("Thanks."), config)) == "Goodbye."
    own, agents_own = ["orders", "hours"], ["look_up"]
    assert [r.tools for r in provider.requests] == [own, agents_own, agents_own, own, own, own]


@pytest.mark.parametrize(
    ("answer", "reason", "requests"),
    [
        (Reply("No nuts, but", cut_off=True), "cut_off", 1),
        (Reply("I cannot.", refused=True), "refused", 1),
        (Reply(calls=[ask("a")], thinking="Again.", usage=None), "max_repeats", 3),
    ],
)
def test_a_supervisor_that_gives_no_answer_leaves_a_usable_thread(
    provider, answer, reason, requests
):
    provider.script(then=answer)
    graph = make_supervisor(
        provider.model(), {"a": Route("a")}, on_exhausted="Sorry.", checkpointer=InMemorySaver()
    )
    assert graph.invoke(user("hi"), config := thread())["outcome"]["reason"] == reason
    assert len(provider.requests) == requests
    provider.script("Hello.")
    assert texts(graph.invoke(user("again"), config)) == ["hi", "Sorry.", "again", "Hello."]


def test_a_specialist_whose_provider_fails_is_reported(provider):
    provider.script(ask("a"), Failure(401), "I could not check.")
    model = provider.model()
    graph = make_supervisor(model, {"a": Route(make_tool_agent_subgraph(model, []))})
    assert reply(graph.invoke(user("hi"))) == "I could not check."
    assert [request.last_text for request in provider.requests[2:]] == ["The agent failed."]


@either_agent
@pytest.mark.parametrize("tools", [[], [handoff_tool("desk")]], ids=["no tools", "other tools"])
def test_a_handoff_beside_another_call(provider, build, tools):
    both = Reply(calls=[Call("transfer_to_billing"), Call("look_up")], thinking="Not for me.")
    provider.script(both, "It is paid.", "Goodbye.")
    model = provider.model()
    agents = {
        "desk": Route(build(model, [look_up, handoff_tool("billing")])),
        "billing": Route(build(model, tools)),
    }
    graph, config = make_handoff_team(agents, start="desk", checkpointer=InMemorySaver()), thread()
    assert reply(graph.invoke(user("Is it paid?"), config)) == "It is paid."
    assert graph.invoke(user("Thanks."), config)["outcome"]["agents"] == ["billing"]
    assert len(provider.requests) == 3


@either_agent
@pytest.mark.parametrize("factory", [make_pipeline, make_blackboard])
def test_agents_that_follow_replies(provider, build, factory):
    provider.script(then=Reply("A line.", thinking="Add one."))
    agents = {name: Route(build(provider.model(), [], system_prompt=name)) for name in "ab"}
    assert texts(factory(agents, max_rounds=2).invoke(user("hi"))) == ["hi", *["A line."] * 4]
    assert len(provider.requests) == 4
