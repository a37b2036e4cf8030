"""The quick way through messages that need no repair gives what the repair would."""

from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from agentpatterns._core.messages import dialogue
from agentpatterns._core.messages.history import prepare_history


def mostly(usual, *odd):
    return st.sampled_from([usual] * 8 * len(odd) + list(odd))


words = mostly("1 < 2", "", " ", "<think>private</think>Hi", [{"type": "text", "text": "Hi"}])
extras = mostly(
    {},
    {"name": "Asha R"},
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
@given(st.lists(turns(), max_size=2), st.booleans())
def test_the_request_is_the_same_either_way(parts, tools_bound):
    def request():
        history = [message for part in parts for message in part]
        prepared = prepare_history(history, system="Sell.", tools_bound=tools_bound)
        return [message.model_dump(exclude={"id"}) for message in prepared]

    with (
        patch.object(dialogue._Reader, "take_unchanged", side_effect=lambda start: start),
        patch.object(dialogue._Reader, "_end_of_results", return_value=None),
    ):
        repaired = request()
    assert request() == repaired
