"""The retrieval branch through the real clients."""

import pytest
from langchain_core.exceptions import ModelAuthenticationError
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver

from agentpatterns import make_retrieval_branch
from tests.patterns.retrieval.notes import NOT_FOUND, PLUM, by_name, ending, sources
from tests.support import reply, texts, thread, user
from tests.wire.script import Failure, Reply


def test_a_first_turn_is_one_request_with_the_notes_and_no_tools(provider, run):
    provider.script(Reply("Almonds [1].", usage=None))
    branch = make_retrieval_branch(provider.model(), by_name, system_prompt="You sell cake.")
    assert reply(run(branch, user("plum?"))) == "Almonds [1]."
    [request] = provider.requests
    assert request.system.startswith("You sell cake.")
    assert PLUM in request.last_text
    assert request.tools == []


def test_every_kind_of_call_may_think(provider):
    replies = ["yes", "Walnuts.", "Nuts in the Christmas one?", "plum cake", "yes", "Almonds [1]."]
    provider.script(*(Reply(text, thinking="No. NOT_IN_NOTES [9]") for text in replies))
    model = provider.model()
    branch = make_retrieval_branch(model, by_name, grade=model, checkpointer=InMemorySaver())
    config = thread()
    branch.invoke(user("Nuts in the brownie?"), config)
    state = branch.invoke(user("and the Christmas one?"), config)
    assert texts(state)[1::2] == ["Walnuts.", "Almonds [1]."]
    assert state["outcome"]["queries"] == ["Nuts in the Christmas one?", "plum cake"]
    assert sources(state) == [PLUM]
    assert len(provider.requests) == 6


@pytest.mark.parametrize(
    ("answer", "shown", "ended"),
    [
        (Reply("It has almonds [1].", thinking="Look."), "It has almonds [1].", ("ok", None)),
        (Reply("No peanuts in the recipe, but", cut_off=True), NOT_FOUND, ("failed", "cut_off")),
        (Reply("I cannot help.", refused=True), NOT_FOUND, ("failed", "refused")),
        (Reply("It is nut-free [4]."), NOT_FOUND, ("abstained", "unknown_citation")),
        (Reply("Well, NOT_IN_NOTES"), NOT_FOUND, ("abstained", "not_in_notes")),
    ],
)
@pytest.mark.parametrize("streaming", [False, True])
async def test_only_a_fit_answer_is_published_or_streamed(
    provider, streaming, answer, shown, ended
):
    provider.script(answer)
    branch = make_retrieval_branch(provider.model(streaming=streaming), by_name)
    modes = ["values", "messages"] if streaming else ["values"]
    events = [event async for event in branch.astream(user("plum?"), stream_mode=modes)]
    state = [data for mode, data in events if mode == "values"][-1]
    assert (texts(state), ending(state)) == (["plum?", shown], ended)
    assert [data[0].text for mode, data in events if mode == "messages"] == [shown] * streaming
    assert [bool(request.body.get("stream")) for request in provider.requests] == [streaming]


def test_another_steps_open_tool_call_is_repaired(provider):
    calls = [{"name": "get_order", "args": {}, "id": id} for id in ("a", "b")]
    history = [
        HumanMessage("My order?"),
        AIMessage("", tool_calls=calls),
        ToolMessage("Plum cake, on its way", tool_call_id="a"),
        HumanMessage("Nuts in it?"),
    ]
    provider.script("Nuts in the plum cake?", "Almonds.")
    state = make_retrieval_branch(provider.model(), by_name).invoke({"messages": history})
    assert (reply(state), len(provider.requests)) == ("Almonds.", 2)


def test_an_error_is_raised_after_one_request(provider):
    provider.script(Failure(401))
    with pytest.raises(ModelAuthenticationError):
        make_retrieval_branch(provider.model(), by_name).invoke(user("plum?"))
    assert len(provider.requests) == 1
