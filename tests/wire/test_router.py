"""The router through the real clients."""

import pytest
from langchain_core.exceptions import ModelAuthenticationError
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel

from agentpatterns import evaluate_router, make_tool_agent_subgraph, stream_reply
from tests.patterns.router.kit import HUMAN, ending, shop
from tests.support import reply, texts, thread, user
from tests.wire.script import Call, Failure, Reply


def test_a_decision_is_one_request_for_plain_text(provider, run):
    provider.script(Reply("Orders.", thinking="refund", usage=None))
    assert texts(run(shop(provider.model()), user("Where is it?"))) == ["Where is it?", "orders"]
    [request] = provider.requests
    assert "- allergy: nuts" in request.system
    assert (request.last_text, request.tools) == ("Where is it?", [])


@pytest.mark.parametrize(
    ("label", "reason"),
    [(Reply("refund", cut_off=True), "cut_off"), (Reply("refund", refused=True), "refused")],
)
@pytest.mark.parametrize("streaming", [False, True])
def test_an_unfinished_label_chooses_nothing(provider, streaming, label, reason):
    provider.script(label)
    state = shop(provider.model(streaming=streaming)).invoke(user("Hi"))
    assert (reply(state), state["outcome"]["reason"]) == (HUMAN, reason)
    assert len(provider.requests) == 1


def test_the_label_is_never_streamed(provider):
    provider.script("Route: orders", "Route: orders")
    router = shop(provider.model(streaming=True))
    assert [m.text for m, _ in router.stream(user("Hi"), stream_mode="messages")] == ["orders"]
    assert list(stream_reply(router, user("Hi"))) == ["orders"]


def test_a_bad_key_raises_or_falls_back_and_is_not_retried(provider, run):
    provider.script(then=Failure(401))
    with pytest.raises(ModelAuthenticationError):
        run(shop(provider.model()), user("Hi"))
    state = shop(provider.model(), on_error="fallback").invoke(user("Hi"))
    assert (reply(state), ending(state)) == (HUMAN, ("failed", []))
    assert len(provider.requests) == 2


def test_a_structured_reply_needs_no_tools(provider):
    class Ticket(BaseModel):
        intent: str

    provider.script(Reply('```json\n{"intent": "refund"}\n```', thinking='{"intent": "orders"}'))
    router = shop(provider.model(), response_format=Ticket, decide=lambda ticket, _: ticket.intent)
    assert reply(router.invoke(user("Hi"))) == "refund"
    assert [request.tools for request in provider.requests] == [[]]


def test_the_history_of_parallel_agents_is_accepted_on_the_next_turn(provider):
    def look_up():
        """Look it up."""
        return "found"

    def respond(request):
        if not request.tools:
            return "orders, refund"
        if request.last_text == "found":
            return Reply("Done.", thinking="Now I know.")
        return Reply(calls=[Call("look_up", id="call_1")], thinking="I should look.")

    provider.script(then=respond)
    model = provider.model()
    steps = {name: make_tool_agent_subgraph(model, [look_up]) for name in ("orders", "refund")}
    router, config = shop(model, steps=steps, max_routes=2, checkpointer=InMemorySaver()), thread()
    assert [reply(router.invoke(user("Hi"), config)) for _ in range(2)] == ["Done.\n\nDone."] * 2
    assert len(provider.requests) == 2 * (1 + 2 * 2)


def test_an_evaluation_counts_the_requests_that_it_made(provider):
    provider.script(then="orders")
    report = evaluate_router(shop(provider.model()), [("a", "orders"), ("b", None), ("", None)])
    assert report.model_calls == len(provider.requests) == 2
