"""A real client as the mapper, shared by every item."""

from langgraph.types import RetryPolicy

from agentpatterns import make_map_reduce
from tests.wire.script import Failure


def test_each_item_is_one_request_and_gets_its_own_reply(provider, run):
    provider.script(then=lambda request: request.last_text.upper())
    graph = make_map_reduce(provider.model(), lambda replies: "".join(r.text for r in replies))
    assert run(graph, {"items": list("abcdef")})["result"] == "ABCDEF"
    assert len(provider.requests) == 6


def test_only_a_transient_failure_is_sent_again_and_only_for_its_item(provider):
    replies = {"a": [Failure(429, retry_after=0), "A"], "b": [Failure(401)], "c": ["C"]}
    provider.script(then=lambda request: replies[request.last_text].pop(0))
    graph = make_map_reduce(
        provider.model(),
        max_concurrency=1,
        on_error="collect",
        retry_policy=RetryPolicy(initial_interval=0, jitter=False),
    )
    result = graph.invoke({"items": list("abc")})
    assert [message.text for message in result["result"]] == ["A", "C"]
    assert [error["index"] for error in result["outcome"]["errors"]] == [1]
    assert sorted(request.last_text for request in provider.requests) == list("aabc")
