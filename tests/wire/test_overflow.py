"""A context overflow, as each provider words it and each real client raises it."""

import pytest

from agentpatterns import Compact, make_tool_agent_subgraph
from tests.support import reply, user
from tests.wire.script import Call, Failure, Reply

OPENAI = Failure(400, "Your input exceeds the context window.", code="context_length_exceeded")
OVERFLOWS = {
    "anthropic": Failure(400, "prompt is too long: 215000 tokens > 200000 maximum"),
    "bedrock": Failure(400, "Input is too long for requested model."),
    "gemini": Failure(400, "The input token count exceeds the maximum number of tokens allowed."),
    "ollama": Failure(400, "the input length exceeds the context length"),
}
LONG = {"messages": [*[("user", "Any rye?"), ("assistant", "Yes.")] * 20, ("user", "Open?")]}


@pytest.mark.parametrize("streaming", [False, True], ids=["whole", "streamed"])
def test_an_overflow_is_met_with_a_shorter_request(provider, streaming):
    provider.script(OVERFLOWS.get(provider.name, OPENAI), "We are.")
    state = make_tool_agent_subgraph(provider.model(streaming=streaming), []).invoke(LONG)
    refused, taken = (len(str(request.body)) for request in provider.requests)
    assert (reply(state), state["outcome"]["compacted"]) == ("We are.", True)
    assert taken < 0.7 * refused


@pytest.mark.parametrize("provider", ["openai"], indirect=True)
@pytest.mark.parametrize(
    "failure",
    [
        Failure(400, "This model's maximum context length is 4096 tokens."),
        Failure(400, "the request exceeds the available context size, try increasing it"),
        Failure(400, "This model's maximum prompt length is 4096 but the request has more."),
        Failure(400, "The input token count (9000) exceeds the maximum number of tokens allowed."),
        Failure(400, "Please reduce the length of the messages or completion."),
        Failure(413, "Request too large."),
    ],
)
def test_so_is_one_that_the_client_does_not_name(provider, run, failure):
    provider.script(failure, "We are.")
    assert reply(run(make_tool_agent_subgraph(provider.model(), []), LONG)) == "We are."


@pytest.mark.parametrize("provider", ["openai", "gemini"], indirect=True)
@pytest.mark.parametrize("failure", [Failure(400, "Bad tool."), Failure(429, "Token limit met.")])
def test_other_refusals_are_raised(provider, failure):
    if provider.name == "gemini":
        pytest.importorskip("langchain_google_genai")
    provider.script(failure)
    with pytest.raises(Exception, match=failure.message):
        make_tool_agent_subgraph(provider.model(), []).invoke(LONG)
    assert len(provider.requests) == 1


def look(page: int) -> str:
    """Read a page."""
    return "text " * 200


@pytest.mark.parametrize("options", [{"trim_history": Compact(700)}, {"wrap_up": True}])
def test_a_loop_with_reasoning_stays_valid_when_its_request_changes(provider, options):
    provider.script(
        *(Reply(calls=[Call("look", {"page": n})], thinking="Hm.") for n in range(5)), "Read."
    )
    agent = make_tool_agent_subgraph(provider.model(), [look], max_model_calls=6, **options)
    assert reply(agent.invoke(user("Read it."))) == "Read."
