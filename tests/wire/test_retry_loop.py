import pytest
from langchain_core.tools import tool
from pydantic import BaseModel

from agentpatterns import checks, make_retry_loop, make_tool_agent_subgraph, stream_reply
from tests.support import texts, user
from tests.wire.script import Call, Reply

NOT_BAD = checks.forbid("bad")


def test_a_cut_off_draft_is_a_rejected_attempt(provider, run):
    provider.script(Reply("No peanuts, but", cut_off=True), "It shares equipment.")

    result = run(make_retry_loop(provider.model(), NOT_BAD), user("Peanuts?"))

    assert texts(result) == ["Peanuts?", "It shares equipment."]
    assert "cut off" in provider.requests[1].last_text


def test_a_refusal_fails_and_is_not_asked_again(provider, run):
    provider.script(Reply("I will not.", refused=True))

    result = run(make_retry_loop(provider.model(), NOT_BAD, on_exhausted="Sorry."), user("Go"))

    assert texts(result) == ["Go", "Sorry."]
    assert (result["outcome"]["status"], result["outcome"]["reason"]) == ("failed", "refused")
    assert len(provider.requests) == 1


@pytest.mark.parametrize("draft", [Reply("bad", thinking="Hm."), Reply(thinking="Hm.")])
def test_each_attempt_is_one_valid_request(provider, draft):
    provider.script(then=draft)

    result = make_retry_loop(provider.model(), NOT_BAD).invoke(user("Go"))

    assert (result["outcome"]["status"], len(provider.requests)) == ("exhausted", 3)


def test_a_model_given_by_name_fills_a_schema(provider, monkeypatch):
    class Order(BaseModel):
        count: int

    for name, value in provider.environment.items():
        monkeypatch.setenv(name, value)
    provider.script('{"count": "two"}', Reply('{"count": 2}', thinking='{"count": 3}?'))

    result = make_retry_loop(f"{provider.name}:{provider.model_name}", Order).invoke(user("Two"))

    assert result["structured_response"] == Order(count=2)
    assert '"count"' in provider.requests[0].system


def test_a_thinking_agent_is_retried_with_its_tool_results(provider):
    @tool
    def eta() -> str:
        """When the order comes."""
        return "18:40"

    provider.script(
        Reply("Checking.", calls=[Call("eta")], thinking="Look it up."),
        Reply("A bad answer.", thinking="Hm."),
        Reply("At 18:40.", thinking="Better."),
    )
    graph = make_retry_loop(make_tool_agent_subgraph(provider.model(), [eta]), NOT_BAD)

    assert list(stream_reply(graph, user("When?"))) == ["At 18:40."]
    assert "18:40" in str(provider.requests[2].body["messages"])
