"""The quick ways to a request give what a repair of the whole history would."""

from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from agentpatterns._core.messages import dialogue, portable
from agentpatterns._core.messages.history import prepare_history
from agentpatterns.authoring import Pattern, outcome
from agentpatterns.testing import ScriptedChatModel


def mostly(usual, *odd):
    return st.sampled_from([usual] * 8 * len(odd) + list(odd))


blocks = st.sampled_from(
    [
        "Hi",
        {"type": "text", "text": "Hi"},
        {"type": "text", "text": ""},
        {"type": "text", "text": "<think>private</think>Hi", "id": "a"},
        {"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}},
        {"type": "text", "text": "Hi", "phase": "commentary"},
        {"type": "thinking", "thinking": "private"},
        {"type": "tool_use", "id": "a", "name": "price", "input": {}},
        {"type": "image", "url": "rye.png"},
    ]
)
words = mostly("1 < 2", "", " ", "<think>private</think>Hi") | st.lists(blocks, max_size=2)
extras = mostly(
    {},
    {"name": "Asha R"},
    {"response_metadata": {"model_provider": "openai"}},
    {"additional_kwargs": {"reasoning": "private"}},
    {"response_metadata": {"output_version": "v1"}},
    {"invalid_tool_calls": [{"name": "price", "args": "{", "id": "bad", "error": None}]},
)


@st.composite
def turns(draw):
    ids = draw(st.lists(st.sampled_from(["", *"abcdefghijklmnop"]), max_size=2))
    name = draw(mostly("price", "", "a price"))
    calls = [{"name": name, "args": {"of": "rye"}, "id": id} for id in ids]
    results = [ToolMessage(draw(words), tool_call_id=id) for id in ids]
    opening = draw(mostly(HumanMessage, SystemMessage))(draw(words))
    reply = AIMessage(draw(words), tool_calls=calls, **draw(extras))
    return [opening, reply, *draw(mostly(results, results[::-1], results[1:], results * 2))]


@settings(max_examples=200)
@given(st.lists(turns(), max_size=2), st.booleans(), st.sampled_from([None, "openai"]))
def test_the_request_is_the_same_either_way(parts, tools_bound, provider):
    def request():
        history = [message for part in parts for message in part]
        with patch(f"{prepare_history.__module__}.native_provider", return_value=provider):
            prepared = prepare_history(history, system="Sell.", tools_bound=tools_bound)
        return [message.model_dump(exclude={"id"}) for message in prepared]

    with (
        patch.object(dialogue.Reader, "_is_plain", return_value=False),
        patch.object(dialogue.RecordReader, "_end_of_results", return_value=None),
        patch.object(portable, "_only_words", return_value=None),
    ):
        repaired = request()
    assert request() == repaired


def last_request(*histories):
    """Of a pattern that asks a model about each history in turn."""

    def ask(ctx):
        for history in histories:
            yield from ctx.ask(model, "Sell.", history)
        return outcome("ok")

    model, pattern = ScriptedChatModel(lambda request: "Yes."), Pattern("asker")
    pattern.node("ask", ask, model_calls=len(histories))
    pattern.compile().invoke({"messages": "Hi"})
    return [message.model_dump(exclude={"id"}) for message in model.requests[-1]]


@settings(max_examples=150)
@given(st.lists(turns(), max_size=3), st.data())
def test_a_request_does_not_depend_on_the_one_before(parts, data):
    history = [message for part in parts for message in part]
    start, end = (data.draw(mostly(0, 1)), data.draw(st.integers(0, len(history))))
    assert last_request(history[start:end], history) == last_request(history)


def redact(messages):
    messages[2].content = "Card ****"


CHANGES = {
    "a step": lambda ctx: ctx.run(),
    "a step that is shown a part": lambda ctx: ctx.run(messages=ctx.messages[:3]),
    "a function": lambda ctx: ctx.call(redact, ctx.messages),
}


@pytest.mark.parametrize("by", CHANGES)
def test_a_request_shows_what_was_changed_in_place_since_the_one_before(run, by):
    def ask(ctx):
        yield from ctx.ask(model, "Sell.")
        yield from CHANGES[by](ctx)
        yield from ctx.ask(model, "Sell.")
        return outcome("ok")

    model, pattern = ScriptedChatModel(lambda request: "Yes."), Pattern("asker")
    pattern.node("ask", ask, step=lambda state: redact(state["messages"]), model_calls=2)
    call = AIMessage("", tool_calls=[{"name": "card", "args": {}, "id": "a"}])
    history = [HumanMessage("Pay"), call, ToolMessage("Card 4242", tool_call_id="a")]
    run(pattern.compile(), {"messages": history})
    assert ["4242" in request[-1].text for request in model.requests] == [True, False]
