"""Each provider's real client on the loopback server, which fails a test that breaks its rules."""

import json
import os
import sys
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain_mcp_adapters.client import MultiServerMCPClient
from langchain_mcp_adapters.tools import load_mcp_tools
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import RetryPolicy

from agentpatterns import astream_reply, make_pipeline, make_tool_agent_subgraph, stream_reply
from agentpatterns._core.models import transient
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.patterns.tool_agent.kit import APOLOGY, ending, price, result_texts, results
from tests.support import reply, thread, user
from tests.wire.provider import FORMATS, MORE_FORMATS, Provider
from tests.wire.script import Call, Failure, Reply
from tests.wire.server import LoopbackServer

NAMES = [*FORMATS, *MORE_FORMATS]
RYE, BUN = Call("price", {"item": "rye"}), Call("price", {"item": "bun"})
AT_ONCE = RetryPolicy(initial_interval=0, jitter=False)

both_ways = pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])


@pytest.fixture(scope="module")
def server():
    server = LoopbackServer()
    yield server
    server.close()


@pytest.fixture
def providers(server, monkeypatch):
    """All of them, by name. Each client gets its address and key, and looks for no other."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
    providers = {name: Provider(name, server) for name in NAMES}
    yield providers
    assert not {name: provider.faults for name, provider in providers.items() if provider.faults}


@pytest.fixture(params=NAMES)
def provider(request, providers):
    return providers[request.param]


def agent_of(model, tools=(price,), **options):
    options = {"system_prompt": "Sell.", "checkpointer": InMemorySaver(), **options}
    return make_tool_agent_subgraph(model, tools, **options)


def turn(agent, text, config, streamed=False):
    """The state after a turn, for which the model is asked to stream or not."""
    if not streamed:
        return agent.invoke(user(text), config)
    chunks = list(agent.stream(user(text), config, stream_mode=["messages", "values"]))
    return next(state for mode, state in reversed(chunks) if mode == "values")


def sent(provider):
    return json.dumps(provider.requests[-1].body)


@both_ways
@pytest.mark.parametrize("output_version", [None, "v1"])
def test_a_tool_loop_and_a_second_turn(provider, streamed, output_version):
    looking = Reply("Checking.", calls=[RYE, BUN], thinking="Look both up.")
    provider.script(looking, Reply("6 in all.", thinking="Add them."), "You are welcome.")
    agent, config = agent_of(provider.model(output_version=output_version)), thread()

    first = turn(agent, "Cost?", config, streamed)
    assert (result_texts(first), reply(first)) == (["rye costs 3", "bun costs 3"], "6 in all.")
    assert reply(turn(agent, "Thanks", config, streamed)) == "You are welcome."
    assert [(r.system, r.tools) for r in provider.requests] == [("Sell.", ["price"])] * 3
    assert all(said in sent(provider) for said in ("Checking.", "bun costs 3", "6 in all."))


async def test_a_reply_streams_as_tokens_without_its_reasoning(provider):
    script = [Reply("Let me see.", calls=[RYE], thinking="Hm."), Reply("It is 3.", thinking="So.")]
    provider.script(*script, *script)
    agent = agent_of(provider.model())
    tokens = ["Let ", "me ", "see.", "\n\n", "It ", "is ", "3."]
    assert list(stream_reply(agent, user("Cost?"), thread())) == tokens
    assert [token async for token in astream_reply(agent, user("Cost?"), thread())] == tokens


def test_commentary_streams_as_a_paragraph_of_its_own(providers):
    providers["responses"].script(Reply("It is 3.", commentary="Let me think."))
    tokens = stream_reply(agent_of(providers["responses"].model()), user("Cost?"), thread())
    assert "".join(tokens) == "Let me think.\n\nIt is 3."


@both_ways
@pytest.mark.parametrize("reason", ["cut_off", "refused"])
def test_a_reply_that_was_cut_off_or_refused_is_no_answer(provider, streamed, reason):
    if (provider.name, reason) == ("ollama", "refused"):
        pytest.skip("Ollama's API cannot mark a refusal.")
    provider.script(Reply("It has no nuts, but", **{reason: True}), "Hello.")
    agent, config = agent_of(provider.model()), thread()
    state = turn(agent, "Nuts?", config, streamed)
    assert (reply(state), ending(state)) == (APOLOGY, ("failed", reason))
    assert reply(turn(agent, "Hello?", config)) == "Hello."


def test_a_rate_limit_is_waited_out_and_a_bad_request_is_not(provider, run, monkeypatch):
    waits = []
    monkeypatch.setattr(transient, "sleep", lambda seconds: waits.append(seconds) or ())
    provider.script(Failure(429, retry_after=7), "Hello.", then=Failure(400, "Not allowed."))
    agent = agent_of(provider.model(), retry_policy=AT_ONCE)
    assert reply(run(agent, user("Hi"), thread())) == "Hello."
    with pytest.raises(Exception, match="Not allowed"):
        run(agent, user("Hi"), thread())
    assert waits == [0 if provider.name == "ollama" else 7]  # its client drops the headers


@pytest.mark.parametrize("provider", [name for name in NAMES if name != "ollama"], indirect=True)
def test_an_overload_in_the_middle_of_a_stream_is_retried(provider):
    provider.script(Reply("It is not", breaks="overload"), "It is 3.")
    agent = agent_of(provider.model(), retry_policy=AT_ONCE)
    assert reply(turn(agent, "Cost?", thread(), streamed=True)) == "It is 3."


@both_ways
def test_arguments_that_cannot_be_stored_cost_one_call(provider, streamed):
    unfit = [Call("price", {"item": item}) for item in (10**22, json.loads("[" * 99 + "]" * 99))]
    provider.script(Reply(calls=[*unfit, RYE]), "It is 3.", "Welcome.")
    agent, config = agent_of(provider.model()), thread()
    long, deep, good = result_texts(turn(agent, "Cost?", config, streamed))
    assert ("too long" in long, "levels deep" in deep, good) == (True, True, "rye costs 3")
    assert reply(turn(agent, "Thanks", config)) == "Welcome."


def test_whatever_a_tool_returns_is_accepted(provider):
    found = [["Leeds", "York"], [], [{"type": "file"}], "Half \ud83d", ""]

    def look(shelf: int):
        """Look."""
        return found[shelf]

    calls = [Call("look", {"shelf": shelf}) for shelf in range(len(found))]
    provider.script(Reply(calls=calls), "Seen.", "Welcome.")
    agent, config = agent_of(provider.model(), [look]), thread()
    assert reply(turn(agent, "Look \ud83d", config)) == "Seen."
    assert reply(turn(agent, "Thanks", config)) == "Welcome."


def langchain_agent_of(model, checkpointer):
    return make_pipeline({"agent": create_agent(model, [price])}, checkpointer=checkpointer)


@pytest.mark.parametrize(
    ("build", "streamed", "output_version"),
    [(agent_of, True, None), (agent_of, False, "v1"), (langchain_agent_of, False, None)],
)
def test_one_thread_moves_through_every_provider(providers, build, streamed, output_version):
    saver, config = InMemorySaver(), thread()
    agents = {
        name: build(provider.model(output_version=output_version), checkpointer=saver)
        for name, provider in providers.items()
    }
    for name in NAMES * 2:  # the second time round, each gets what all the others wrote
        answer = Reply(f"From {name}.", thinking="Done.", commentary="Nearly.", compaction="Short.")
        providers[name].script(Reply("Checking.", calls=[RYE, BUN], thinking="Look."), answer)
        assert reply(turn(agents[name], "Cost?", config, streamed)).endswith(f"From {name}.")
    for name, provider in providers.items():
        assert all(f"From {other}." in sent(provider) for other in NAMES)
        own_blocks = [word in sent(provider) for word in ('"compaction"', '"commentary"')]
        assert own_blocks == [name == "responses"] * 2


@pytest.fixture
def mcp_session():
    command = {"command": sys.executable, "args": [str(Path(__file__).with_name("mcp_shop.py"))]}
    return MultiServerMCPClient({"shop": {"transport": "stdio", **command}}).session("shop")


async def test_every_provider_takes_the_tools_and_results_of_an_mcp_server(providers, mcp_session):
    calls = [
        Call("orders_open", {"customer": "Asha"}),
        Call("orders_open", {"customer": "Ben"}),
        Call("cancel", {"order": 5107}),
    ]
    async with mcp_session as session:
        tools = await load_mcp_tools(session)
        for provider in providers.values():
            provider.script(Reply(calls=calls), "Too late.", "Welcome.")
            agent, config = agent_of(provider.model(), tools), thread()
            found, nothing, failed = results(await agent.ainvoke(user("Cancel it."), config))
            assert [block["text"] for block in found.content] == ["5107", "5230"]
            assert nothing.content == "[]"
            assert (failed.status, "has left the shop" in failed.text) == ("error", True)
            assert reply(await agent.ainvoke(user("Thanks"), config)) == "Welcome."


async def test_an_mcp_servers_picture_reaches_the_model_uncut(mcp_session):
    model = ScriptedChatModel([tool_call("photo"), "A cake."])
    async with mcp_session as session:
        agent = agent_of(model, await load_mcp_tools(session), max_result_chars=5)
        await agent.ainvoke(user("Show me."), thread())
    [picture] = model.requests[-1][-1].content
    assert (picture["type"], picture["base64"]) == ("image", "YSBjYWtl")
