"""The tool agent through the real clients. The server fails a test that breaks a provider rule."""

import pytest
from langchain_core.exceptions import ModelAuthenticationError, ModelRateLimitError
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command, RetryPolicy
from pydantic import BaseModel

from agentpatterns import make_tool_agent_subgraph
from agentpatterns._core.models import transient
from tests.patterns.tool_agent.kit import (
    APOLOGY,
    assert_each_call_answered,
    ending,
    price,
    recording,
    result_texts,
)
from tests.support import reply, texts, thread, user
from tests.wire.script import NO_QUOTA, Call, Failure, Reply

RYE = Call("price", {"item": "rye"})
AT_ONCE = RetryPolicy(initial_interval=0, jitter=False)

both_ways = pytest.mark.parametrize("streaming", [False, True], ids=["whole", "streamed"])


@both_ways
def test_parallel_calls_and_an_answer_take_two_requests(provider, run, streaming):
    calls = [RYE, Call("price", {"item": "bun"})]
    provider.script(Reply("Checking.", calls=calls, usage=None), "6 in all.")
    model = provider.model(streaming=streaming)
    state = run(make_tool_agent_subgraph(model, [price], system_prompt="Sell."), user("Cost?"))
    assert texts(state) == ["Cost?", "Checking.", "rye costs 3", "bun costs 3", "6 in all."]
    assert [(r.system, r.tools) for r in provider.requests] == [("Sell.", ["price"])] * 2


def test_tokens_stream_once_and_in_order(provider):
    provider.script(Reply("Let me see. ", calls=[RYE]), "It is 3.")
    agent = make_tool_agent_subgraph(provider.model(), [price])
    chunks = [m.text for m, _ in agent.stream(user("Cost?"), stream_mode="messages") if m.text]
    assert chunks == ["Let ", "me ", "see. ", "rye costs 3", "It ", "is ", "3."]


def test_a_rate_limit_waits_as_asked_and_repeats_only_that_request(provider, run, monkeypatch):
    waits, paid = [], []
    monkeypatch.setattr(transient, "sleep", lambda seconds: waits.append(seconds) or ())
    provider.script(Call("pay", {"amount": 5}), Failure(429, retry_after=7), "Paid.")
    agent = make_tool_agent_subgraph(
        provider.model(), [recording("pay", paid)], retry_policy=AT_ONCE
    )
    assert (reply(run(agent, user("Pay"))), paid, waits) == ("Paid.", [5], [7])
    _, refused, repeated = provider.requests
    assert refused.body == repeated.body


@pytest.mark.parametrize(
    ("failure", "policy", "error", "requests"),
    [
        (Failure(401), AT_ONCE, ModelAuthenticationError, 1),
        (Failure(429), None, ModelRateLimitError, 1),
        (Failure(429), AT_ONCE, ModelRateLimitError, 3),
    ],
)
def test_an_error_that_stays_is_raised(provider, failure, policy, error, requests):
    provider.script(then=failure)
    with pytest.raises(error):
        make_tool_agent_subgraph(provider.model(), [price], retry_policy=policy).invoke(user("Hi"))
    assert len(provider.requests) == requests


@pytest.mark.parametrize("provider", ["openai"], indirect=True)
def test_an_empty_account_is_not_retried(provider):
    provider.script(then=NO_QUOTA)
    with pytest.raises(Exception, match="no credit"):
        make_tool_agent_subgraph(provider.model(), [], retry_policy=AT_ONCE).invoke(user("Hi"))
    assert len(provider.requests) == 1


@pytest.mark.parametrize("breaks", ["overload", "disconnect"])
def test_nothing_of_a_stream_that_broke_runs_or_is_published(provider, run, breaks):
    paid = []
    broken = Reply("Paying", calls=[Call("pay", {"amount": 1})], breaks=breaks)
    provider.script(broken, Call("pay", {"amount": 2}), "Paid.")
    model = provider.model(streaming=True)
    agent = make_tool_agent_subgraph(model, [recording("pay", paid)], retry_policy=AT_ONCE)
    assert texts(run(agent, user("Pay"))) == ["Pay", "", "pay 2", "Paid."]
    assert (paid, len(provider.requests)) == ([2], 3)


@both_ways
def test_arguments_cut_off_by_the_token_limit_do_not_run(provider, streaming):
    paid = []
    cut_off = Reply(calls=[Call("pay", '{"amount": 12')], thinking="Pay it.", cut_off=True)
    provider.script(cut_off, Call("pay", {"amount": 1200}), "Paid.", "Welcome.")
    agent = make_tool_agent_subgraph(
        provider.model(streaming=streaming), [recording("pay", paid)], checkpointer=InMemorySaver()
    )
    config = thread()
    agent.invoke(user("Pay 1200"), config)
    assert reply(agent.invoke(user("Thanks"), config)) == "Welcome."
    assert (paid, len(provider.requests)) == ([1200], 4)
    assert "cut off" in provider.requests[1].last_text


@pytest.mark.parametrize("arguments", ['{"amount": 12', "{amount: 12}"])
@pytest.mark.parametrize(
    ("provider", "streaming"),
    [("openai", False), ("openai", True), ("anthropic", True)],
    indirect=["provider"],
)
def test_malformed_arguments_do_not_run_though_streaming_would_repair_them(
    provider, run, streaming, arguments
):
    paid = []
    provider.script(Reply(calls=[Call("pay", arguments), RYE], thinking="Both."), "Sorry.")
    tools = [recording("pay", paid), price]
    state = run(make_tool_agent_subgraph(provider.model(streaming=streaming), tools), user("Pay"))
    good, malformed = result_texts(state)
    assert (paid, good, reply(state)) == ([], "rye costs 3", "Sorry.")
    assert "not a valid JSON object" in malformed


@both_ways
@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (Reply("No peanuts in the recipe, but", cut_off=True), "cut_off"),
        (Reply("I cannot help.", refused=True), "refused"),
        (Reply(thinking="Nothing to say."), "empty"),
    ],
)
def test_a_reply_that_is_no_answer_is_replaced(provider, streaming, answer, reason):
    provider.script(RYE, answer)
    agent = make_tool_agent_subgraph(provider.model(streaming=streaming), [price])
    state = agent.invoke(user("Nuts?"))
    assert (texts(state), ending(state)) == (
        ["Nuts?", "", "rye costs 3", APOLOGY],
        ("failed", reason),
    )
    assert len(provider.requests) == 2


@both_ways
@pytest.mark.parametrize("output_version", ["v0", "v1"])
@pytest.mark.parametrize("provider", ["anthropic"], indirect=True)
def test_thinking_goes_back_verbatim_within_a_turn_and_not_after(
    provider, streaming, output_version
):
    provider.script(
        Reply(calls=[RYE], thinking="First."),
        Reply("Paying.", calls=[Call("pay", {"amount": 3})], thinking="Second."),
        Reply("Paid.", thinking="Third."),
        Reply(calls=[RYE], thinking="Fourth."),
        "Still 3.",
    )
    with SqliteSaver.from_conn_string(":memory:") as saver:
        agent = make_tool_agent_subgraph(
            provider.model(streaming=streaming, output_version=output_version),
            [price, recording("pay", [])],
            system_prompt=lambda state: f"There are {len(state['messages'])} messages.",
            trim_history=lambda messages: messages[-4:],
            interrupt_on={"pay": True},
            checkpointer=saver,
        )
        config = thread()
        agent.invoke(user("Buy rye"), config)
        agent.invoke(Command(resume={"type": "approve"}), config)
        assert reply(agent.invoke(user("And now?"), config)) == "Still 3."
    sent = [thoughts(request) for request in provider.requests]
    assert sent == [[], ["First."], ["First.", "Second."], [], ["Fourth."]]


def thoughts(request):
    contents = (m["content"] for m in request.body["messages"] if isinstance(m["content"], list))
    return [b["thinking"] for content in contents for b in content if b["type"] == "thinking"]


@both_ways
def test_repeated_ids_dotted_names_and_empty_results_are_accepted_back(provider, streaming):
    silent = tool("cache.clear", description="Clear it.")(lambda: "")
    again = Reply(
        calls=[Call("cache_clear", id="call_0"), Call("price", {"item": "a"}, id="call_0")]
    )
    provider.script(again, again, "Done.")
    agent = make_tool_agent_subgraph(provider.model(streaming=streaming), [silent, price])
    state = agent.invoke(user("Go"))
    assert (result_texts(state), reply(state)) == (["", "a costs 3"] * 2, "Done.")
    assert_each_call_answered(state)


def test_tools_whose_names_differ_only_in_what_providers_refuse_stay_apart(provider):
    tools = [
        tool("a.b", description="One.")(lambda: "dot"),
        tool("a_b", description="Another.")(lambda: "underscore"),
    ]
    agent = make_tool_agent_subgraph(provider.model(), tools)
    provider.script("Hello.")
    agent.invoke(user("Hi"))
    provider.script(Reply(calls=[Call(name) for name in provider.requests[0].tools]), "Done.")
    assert result_texts(agent.invoke(user("Go"))) == ["dot", "underscore"]


def test_a_picture_in_a_result_reaches_the_model_in_this_turn_and_the_next(provider):
    picture = {"type": "image", "base64": "YSBjYWtl", "mime_type": "image/png"}
    photo = tool("photo", description="Take one.")(lambda: [picture])
    provider.script(Reply(calls=[Call("photo"), RYE]), "A cake.", "Yes.")
    agent = make_tool_agent_subgraph(provider.model(), [photo, price], checkpointer=InMemorySaver())
    config = thread()
    agent.invoke(user("Look"), config)
    assert agent.invoke(user("Sure?"), config)["messages"][2].content == [picture]
    assert ["YSBjYWtl" in str(request.body) for request in provider.requests] == [False, True, True]


def test_a_structured_answer_is_corrected_without_forcing_a_tool(provider):
    class Quote(BaseModel):
        total: int

    provider.script(RYE, Reply("About three.", thinking="Roughly."), '{"total": 3}')
    agent = make_tool_agent_subgraph(provider.model(), [price], response_format=Quote)
    assert agent.invoke(user("Cost?"))["structured_response"] == Quote(total=3)
    assert len(provider.requests) == 3


def test_a_chat_step_named_by_a_string_follows_an_exhausted_agent(provider, monkeypatch):
    for name, value in provider.environment.items():
        monkeypatch.setenv(name, value)
    provider.script(Reply(calls=[RYE], thinking="Look."), "It was 3.")
    chat = make_tool_agent_subgraph(f"{provider.name}:{provider.model_name}", [])
    agent = make_tool_agent_subgraph(
        provider.model(), [price], max_model_calls=1, on_exhausted=chat
    )
    assert reply(agent.invoke(user("Cost?"))) == "It was 3."
    assert [request.tools for request in provider.requests] == [["price"], []]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: model,
        lambda model: model.bind_tools([recording("pay", [])], tool_choice="pay", top_p=0.5),
        lambda model: model.with_config(tags=["shop"]),
        lambda model: model.with_retry(wait_exponential_jitter=False),
        lambda model: model.with_fallbacks([model]),
    ],
    ids=["bound", "other tools", "configured", "retried", "with fallbacks"],
)
def test_a_binding_keeps_its_settings_when_the_tools_are_bound(provider, wrap):
    provider.script(RYE, "3.")
    model = wrap(provider.model().bind(top_p=0.5))
    assert reply(make_tool_agent_subgraph(model, [price]).invoke(user("Cost?"))) == "3."
    assert [(r.tools, r.body.get("top_p")) for r in provider.requests] == [(["price"], 0.5)] * 2


@both_ways
@pytest.mark.parametrize("provider", ["openai"], indirect=True)
def test_arguments_that_are_json_but_no_object_cost_one_call(provider, streaming):
    provider.script(Call("price", '"rye"'), RYE, "It is 3.")
    agent = make_tool_agent_subgraph(provider.model(streaming=streaming), [price])
    malformed, good = result_texts(agent.invoke(user("Cost?")))
    assert ("not a valid JSON object" in malformed, good) == (True, "rye costs 3")


@pytest.mark.parametrize("provider", ["openai"], indirect=True)
def test_a_call_that_is_streamed_with_no_index_keeps_its_arguments(provider, monkeypatch):
    event = provider.format.event

    def without_index(data):
        for choice in data["choices"]:
            for piece in choice["delta"].get("tool_calls", ()):
                piece["index"] = None
        return event(data)

    monkeypatch.setattr(provider.format, "event", without_index)
    provider.script(Reply(calls=[Call("pay", {"amount": 12}), RYE]), "Paid.")
    agent = make_tool_agent_subgraph(provider.model(streaming=True), [recording("pay", []), price])
    assert result_texts(agent.invoke(user("Pay"))) == ["pay 12", "rye costs 3"]


@pytest.mark.parametrize("provider", ["anthropic"], indirect=True)
def test_a_binding_that_forbids_parallel_calls_still_does(provider):
    provider.script("Hello.")
    model = provider.model().bind_tools([price], tool_choice="any", parallel_tool_calls=False)
    make_tool_agent_subgraph(model, [price]).invoke(user("Hi"))
    choice = provider.requests[0].body["tool_choice"]
    assert choice == {"type": "auto", "disable_parallel_tool_use": True}
