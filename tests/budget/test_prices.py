"""What a call is charged, and the input that must fit before it starts."""

import base64

import pytest
from genai_prices import Usage, calc_price
from langchain_core.caches import InMemoryCache
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler

from agentpatterns import (
    Budget,
    MisuseError,
    Price,
    make_map_reduce,
    make_tool_agent_subgraph,
    with_budget,
)
from agentpatterns.testing import ScriptedChatModel
from tests.budget.helpers import asks, chatty
from tests.budget.test_tokens import cost_of_a_call
from tests.support import user


def usage(**details):
    totals = {"input_tokens": 1_000_000, "output_tokens": 0, "total_tokens": 1_000_000}
    return {**totals, "input_token_details": details}


@pytest.mark.parametrize(
    ("price", "details", "cost"),
    [
        (Price(10, 0, cache_read=1), {"cache_read": 900_000}, 1.9),
        ((10, 0, 0), {"cache_read": 900_000}, 1),
        ((10, 0), {"cache_read": 900_000}, 10),
        ((10, 0, 1), {"flex_cache_read": 900_000, "flex": 100_000}, 1.9),
        (Price(10, 0, cache_write=20), {"cache_read": 100_000, "cache_creation": 500_000}, 15),
        ([10, 0, 1, 20], {"cache_creation": 0, "ephemeral_5m_input_tokens": 500_000}, 15),
    ],
)
def test_cached_input_has_its_own_price(price, details, cost):
    assert cost_of_a_call(chatty(usage=usage(**details)), {"scripted": price}) == cost


@pytest.mark.parametrize(
    ("listed", "called"),
    [
        ("together:meta/llama-4", "meta/llama-4"),
        ("amazon.nova-lite-v1:0", "eu.amazon.nova-lite-v1:0"),
        ("claude-opus-4-6", "us-gov.anthropic.claude-opus-4-6-v1"),
    ],
)
def test_each_provider_or_region_in_front_may_be_left_out(listed, called):
    assert cost_of_a_call(chatty(model_name=called, usage=usage()), {listed: (2, 0)}) == 2


@pytest.mark.parametrize("name", ["claude-sonnet-4-5", "anthropic:Claude-Sonnet-4-5-20250929"])
def test_auto_prices_are_the_published_ones(name):
    model = chatty(model_name=name, usage=usage(cache_read=7000, ephemeral_1h_input_tokens=900))
    tokens = {"cache_read_tokens": 7000, "cache_write_tokens": 900, "cache_write_1h_tokens": 900}
    published = calc_price(Usage(input_tokens=1_000_000, **tokens), "claude-sonnet-4-5")
    assert cost_of_a_call(model, "auto") == pytest.approx(float(published.total_price))


def test_a_model_with_no_published_price_is_not_called():
    model = chatty(model_name="home-made")
    with pytest.raises(MisuseError, match="home-made"):
        cost_of_a_call(model, "auto")
    assert not model.requests


@pytest.mark.parametrize(
    "prices", ["automatic", {"m": (1, 1, -1)}, {"m": (1, None)}, {"m": [1] * 5}]
)
def test_prices_that_make_no_sense_are_refused(prices):
    with pytest.raises((TypeError, ValueError), match="prices"):
        Budget(prices=prices)


def test_a_reply_from_langchains_cache_is_free(run):
    model = chatty(usage=(600, 400), cache=InMemoryCache())
    graph = with_budget(asks(model, 3), Budget(prices={"scripted": (1, 1)}))
    spent = run(graph, user("hi"))["outcome"]["usage"]
    assert (len(model.requests), spent["tokens"], spent["cost"]) == (1, 1000, 0.001)


@pytest.mark.parametrize("limit", [{"tokens": 5000}, {"cost": 0.005}])
def test_a_call_whose_input_does_not_fit_is_refused(run, limit):
    model = chatty(latency=0.01)
    budget = Budget(**limit, prices={"scripted": (1, 1)})
    state = run(with_budget(make_map_reduce(model), budget), {"items": ["word " * 1600] * 8})
    assert (len(model.requests), state["outcome"]["reason"]) == (2, *limit)


def test_an_attached_file_is_not_estimated_by_its_length():
    data = base64.b64encode(bytes(300_000)).decode()
    file = {"type": "file", "base64": data, "mime_type": "application/pdf"}
    message = HumanMessage([{"type": "text", "text": "Read this."}, file])
    graph = with_budget(lambda state: chatty(usage=(900, 9)).invoke([message]), Budget(tokens=5000))
    assert graph.invoke(user("hi"))["outcome"]["status"] == "ok"


def test_a_document_of_plain_text_is_estimated_by_its_length():
    source = {"type": "text", "media_type": "text/plain", "data": "word " * 9000}
    message = HumanMessage([{"type": "document", "source": source}])
    graph = with_budget(lambda state: chatty(usage=(9, 9)).invoke([message]), Budget(tokens=5000))
    assert graph.invoke(user("hi"))["outcome"]["usage"]["model_calls"] == 0


@pytest.mark.parametrize("usage", [None, "estimate"])
def test_a_sound_in_a_reply_is_not_estimated_by_its_length(usage):
    sound = AIMessage([{"type": "audio", "base64": "A" * 400_000, "mime_type": "audio/wav"}])
    model = ScriptedChatModel([sound], usage=usage)
    graph = with_budget(lambda state: model.invoke("Sing."), Budget(tokens=5000))
    assert graph.invoke(user("hi"))["outcome"]["usage"]["tokens"] < 200


def test_a_trace_has_no_model_call_that_a_pattern_was_refused(run):
    tracer = RunCollectorCallbackHandler()
    graph = with_budget(make_tool_agent_subgraph(chatty(), []), Budget(model_calls=0))
    run(graph, user("hi"), {"callbacks": [tracer]})
    runs = list(tracer.traced_runs)
    for traced in runs:
        runs.extend(traced.child_runs)
    assert {traced.run_type for traced in runs} == {"chain"}
