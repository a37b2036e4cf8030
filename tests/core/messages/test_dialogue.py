"""The quick ways to a request give what a repair of the whole history would."""

from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

import agentpatterns as ap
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
    pattern.compile(hides_messages=True).invoke({"messages": "Hi"})
    return [message.model_dump(exclude={"id"}) for message in model.requests[-1]]


@settings(max_examples=150)
@given(st.lists(turns(), max_size=3), st.data())
def test_a_request_does_not_depend_on_the_one_before(parts, data):
    history = [message for part in parts for message in part]
    start, end = (data.draw(mostly(0, 1)), data.draw(st.integers(0, len(history))))
    assert last_request(history[start:end], history) == last_request(history)


def call(*ids):
    calls = [{"name": "card", "args": {"n": n}, "id": id} for n, id in enumerate(ids)]
    return AIMessage("", tool_calls=calls)


def paid():
    return [HumanMessage("Pay"), call("a"), ToolMessage("Card 4242", tool_call_id="a")]


def show_the_card(requests):
    return [any("4242" in message.text for message in request) for request in requests]


def test_a_request_shows_what_a_node_has_changed_in_place_since_the_one_before(run):
    def ask(ctx):
        yield from ctx.ask(model, "Sell.")
        ctx.messages[2].content = "Card ****"
        yield from ctx.ask(model, "Sell.")
        return outcome("ok")

    model, pattern = ScriptedChatModel(["Yes.", "Yes."]), Pattern("asker")
    pattern.node("ask", ask, model_calls=2)
    run(pattern.compile(), {"messages": paid()})
    assert show_the_card(model.requests) == [True, False]


def test_a_planners_reply_shows_what_its_prompt_has_changed_in_place(run):
    def prompt(state):
        if model.requests:
            state["messages"][2].content = "Card ****"
        return rules

    model, rules = ScriptedChatModel(['{"steps": []}', "Paid."]), SystemMessage("Sell.")
    planner = ap.make_planner(model, {"till": ap.Route("Done.", "Pays.")}, system_prompt=prompt)
    run(planner, {"messages": paid()})
    assert show_the_card(model.requests) == [True, False]


@pytest.mark.parametrize(
    ("ids", "results"),
    [("aba", ["b1", "a0", "a2"]), ([None, ""], ["0", "1"]), ("ab", ["b1", "a0"])],
)
def test_each_note_has_the_result_of_its_own_call(ids, results):
    records = [ToolMessage(result[-1], tool_call_id=result[:-1]) for result in results]
    model = ScriptedChatModel(["Paid."])
    ap.make_tool_agent_subgraph(model, []).invoke({"messages": ["Pay", call(*ids), *records]})
    _, *notes = model.requests[0][-1].text.splitlines()
    assert notes == [
        f"[Result of the tool 'card', called with {{'n': {n}}}: \"{n}\"]" for n in range(len(ids))
    ]


def test_a_model_that_marks_a_repaired_message_marks_no_thread():
    def mark(request):
        marks.append([message.additional_kwargs.get("mark") for message in request[1:3]])
        for message in request[1:3]:
            message.additional_kwargs["mark"] = 1
        return "Paid."

    marks, (question, asked, result) = [], paid()
    asked.content = [{"type": "text", "text": "One moment."}]
    for _ in range(2):
        chat = ap.make_tool_agent_subgraph(ScriptedChatModel(mark), [])
        chat.invoke({"messages": [question, asked, result]})
    assert marks == [[None, None]] * 2
