import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import RetryPolicy

from agentpatterns import (
    astream_reply,
    checks,
    make_guardrails,
    make_pipeline,
    make_tool_agent_subgraph,
    stream_reply,
)
from tests.support import reply, thread, user
from tests.wire.script import Call, Reply

AGENTS = pytest.mark.parametrize("make_agent", [make_tool_agent_subgraph, create_agent])


@tool
def eta() -> str:
    """When the order comes."""
    return "18:40"


@AGENTS
def test_a_thread_stays_valid_after_words_before_a_call_are_blocked(provider, make_agent):
    provider.script(
        Reply("A refund is due.", calls=[Call("eta")], thinking="Offer a refund."),
        "At 18:40.",
        Reply("Yes.", thinking="Confirm."),
    )
    graph = make_guardrails(
        make_agent(provider.model(), [eta]),
        output_checks=[checks.forbid("refund")],
        finalize=lambda text, state: f"{text} - Crumb",
        on_blocked="No.",
        checkpointer=InMemorySaver(),
    )
    config = thread()

    assert list(stream_reply(graph, user("When?"), config)) == ["No. - Crumb"]
    assert list(stream_reply(graph, user("Sure?"), config)) == ["Yes. - Crumb"]
    assert "refund" not in str(graph.get_state(config).values["messages"])
    assert "18:40" in str(provider.requests[2].body["messages"])


@pytest.mark.parametrize(
    ("verdict", "sent"),
    [
        (Reply("PASS", thinking="It could FAIL, but no."), "Hello."),
        (Reply("PASS", cut_off=True), "No."),
        (Reply("PASS", refused=True), "No."),
        (Reply(thinking="PASS"), "No."),
    ],
)
def test_a_judge_fails_closed_in_one_request(provider, run, verdict, sent):
    provider.script(verdict)
    judge = checks.judge(provider.model(), "Be kind.")

    result = run(make_guardrails("Hello.", output_checks=[judge], on_blocked="No."), user("Hi"))

    assert (reply(result), len(provider.requests)) == (sent, 1)


@pytest.mark.parametrize(
    ("answer", "status"),
    [(Reply("No nuts, but", cut_off=True), "rejected"), (Reply("Never.", refused=True), "failed")],
)
def test_a_foreign_agents_unfinished_reply_does_not_go_out(provider, answer, status):
    provider.script(answer)

    result = make_guardrails(create_agent(provider.model(), []), on_blocked="No.").invoke(
        user("Hi")
    )

    assert (len(result["messages"]), reply(result)) == (2, "No.")
    assert result["outcome"]["status"] == status


@AGENTS
async def test_tokens_stream_once_without_thinking_or_arguments(provider, make_agent):
    provider.script(Reply("One moment.", calls=[Call("eta")], thinking="Hm."), "At 18:40 today.")
    graph = make_pipeline({"agent": make_agent(provider.model(), [eta])})

    pieces = [text async for text in astream_reply(graph, user("When?"))]

    assert pieces == ["One ", "moment.", "\n\n", "At ", "18:40 ", "today."]


def test_a_blank_line_follows_a_stream_that_broke(provider):
    provider.script(Reply("At si", breaks="overload"), "At six.")
    retry = RetryPolicy(initial_interval=0, jitter=False)
    graph = make_tool_agent_subgraph(provider.model(), [], retry_policy=retry)

    assert "".join(stream_reply(graph, user("When?"))) == "At si\n\nAt six."
