"""What the providers' real clients report of cached, streamed and compacted replies."""

import pytest

from agentpatterns import Budget, Price, make_tool_agent_subgraph, with_budget
from tests.support import user
from tests.wire import openai_format
from tests.wire.script import Reply
from tests.wire.test_budget import streamed_outcome

anthropic = pytest.mark.parametrize("provider", ["anthropic"], indirect=True)
openai = pytest.mark.parametrize("provider", ["openai"], indirect=True)


@pytest.fixture(params=["whole", "streamed"])
def spent(request, run, provider):
    def spent(model, text="hi"):
        budget = Budget(prices={provider.model_name: Price(10, 50, cache_read=1, cache_write=20)})
        graph = with_budget(make_tool_agent_subgraph(model, [], system_prompt=text), budget)
        is_streamed = request.param == "streamed"
        ended = streamed_outcome(run, graph) if is_streamed else run(graph, user("hi"))["outcome"]
        return ended["usage"]["tokens"], ended["usage"]["cost"]

    spent.is_streamed = request.param == "streamed"
    return spent


def report(provider, first_blocks=(), **usage):
    """Have Anthropic add to its reply's content and usage."""
    plain = provider.format.response

    def response(body, reply):
        message = plain(body, reply)
        content = [*first_blocks, *message["content"]]
        return {**message, "content": content, "usage": {**message["usage"], **usage}}

    provider.format.response = response


@openai
def test_openais_cached_input_is_read_and_a_stream_is_asked_for_it(provider, spent, monkeypatch):
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100}
    usage["prompt_tokens_details"] = {"cached_tokens": 900}
    monkeypatch.setattr(openai_format, "_usage", lambda reply: {"usage": usage})
    provider.script("Hello.")
    assert spent(provider.model()) == (1100, 0.0069)


@openai
def test_a_model_that_declines_to_ask_for_usage_is_left_so(provider, spent):
    provider.script("Hello.")
    spent(provider.model(stream_usage=False))
    assert "stream_options" not in provider.requests[0].body


@anthropic
def test_anthropics_cache_reads_and_writes_are_priced_apart(provider, spent):
    by_lifetime = {"ephemeral_5m_input_tokens": 200, "ephemeral_1h_input_tokens": 0}
    cached = {"cache_read_input_tokens": 700, "cache_creation_input_tokens": 200}
    report(provider, **cached, cache_creation=by_lifetime)
    provider.script(Reply("Hello.", usage=(100, 100)))
    assert spent(provider.model()) == (1100, 0.0107)


@anthropic
def test_anthropics_compaction_is_charged(provider, spent):
    passes = [
        {"type": "compaction", "input_tokens": 5000, "output_tokens": 100},
        {"type": "message", "input_tokens": 200, "output_tokens": 10},
    ]
    summary = {"type": "compaction", "content": "word " * 80}
    report(provider, [] if spent.is_streamed else [summary], iterations=passes)
    plain = provider.format.stream

    def stream(body, reply):
        events, ending = plain(body, reply)
        delta = {"type": "compaction_delta", "content": summary["content"]}
        compaction = [
            {"type": "content_block_start", "content_block": {**summary, "content": None}},
            {"type": "content_block_delta", "delta": delta},
            {"type": "content_block_stop"},
        ]
        return [*events, *(provider.format.event({**e, "index": 1}) for e in compaction)], ending

    provider.format.stream = stream
    provider.script(Reply("Hello.", usage=(200, 10)))
    tokens, _ = spent(provider.model(betas=["compact-2026-01-12"]), "word " * 4000)
    assert tokens == pytest.approx(5310, rel=0.01 if spent.is_streamed else 0)  # an estimate
