from functools import reduce
from operator import add

import pytest
from langchain_core.exceptions import ModelInvalidRequestError
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.tools import tool

from agentpatterns.testing import ScriptedChatModel, ScriptExhaustedError, tool_call

HI = HumanMessage("hi")
CALL = AIMessage("", tool_calls=[{"name": "price", "args": {}, "id": "1"}])
INVALID = AIMessage("", invalid_tool_calls=[{"name": "price", "args": "{", "id": "1", "error": ""}])
RESULT = ToolMessage("4.50", tool_call_id="1")


@tool
def price(item: str = ""):
    """Look up a price."""


def test_replies_come_in_order_and_requests_are_recorded(run):
    model = ScriptedChatModel(["one", lambda seen: seen[-1].text.upper(), TimeoutError()])
    assert [run(model, "a").text, run(model.bind_tools([price]), "b").text] == ["one", "B"]
    with pytest.raises(TimeoutError):
        run(model, "c")
    with pytest.raises(ScriptExhaustedError, match="request 4"):
        run(model, "d")
    assert [request[0].text for request in model.requests] == list("abcd")
    assert model.bound_tools == [[], ["price"], [], []]


def test_a_reused_reply_gets_new_ids():
    first, second = ScriptedChatModel([tool_call("price")] * 2).batch(["a", "b"])
    assert first.id != second.id
    assert first.tool_calls[0]["id"] != second.tool_calls[0]["id"]


def test_a_stream_adds_up_to_the_reply():
    model = ScriptedChatModel([["Let me  look.", tool_call("price", item="rye")]], usage=(7, 3))
    chunks = list(model.stream("hi"))
    whole = reduce(add, chunks)
    assert [chunk.text for chunk in chunks if chunk.text] == ["Let ", "me  ", "look."]
    assert (whole.tool_calls[0]["args"], whole.usage_metadata["total_tokens"]) == (
        {"item": "rye"},
        10,
    )


def test_an_error_may_break_a_stream_off():
    stream = ScriptedChatModel([["Half", ConnectionError()]]).stream("hi")
    assert next(stream).text == "Half"
    with pytest.raises(ConnectionError):
        list(stream)


def test_usage_is_estimated_or_absent():
    assert ScriptedChatModel("a").invoke("word " * 100).usage_metadata["input_tokens"] > 100
    assert ScriptedChatModel("a", usage=None).invoke("hi").usage_metadata is None


@pytest.mark.parametrize(
    ("messages", "binding"),
    [
        pytest.param([HI, CALL, HI], {}, id="call without a result"),
        pytest.param([HI, INVALID, HI], {}, id="invalid call without a result"),
        pytest.param([HI, RESULT], {}, id="result without a call"),
        pytest.param([HI, CALL, RESULT, RESULT], {}, id="two results"),
        pytest.param([HI, CALL, HI, RESULT], {}, id="late result"),
        pytest.param([HI, SystemMessage("late"), HI], {}, id="late system message"),
        pytest.param([HI, AIMessage("last")], {}, id="ends on the assistant"),
        pytest.param([HumanMessage(" ")], {}, id="empty user message"),
        pytest.param([HumanMessage("hi", name="Asha R")], {}, id="bad name"),
        pytest.param([HI, CALL, RESULT], {"tools": []}, id="calls with no tools bound"),
        pytest.param([HI], {"tool_choice": "any"}, id="forced tool"),
        pytest.param([HI], {"temperature": 0}, id="temperature"),
    ],
)
def test_it_rejects_what_providers_reject(messages, binding):
    binding = {"tools": [price], **binding}
    with pytest.raises(ModelInvalidRequestError):
        ScriptedChatModel("ok").bind_tools(**binding).invoke(messages)
    assert ScriptedChatModel("ok", strict=False).bind_tools(**binding).invoke(messages).text == "ok"


def test_a_thinking_block_is_bound_to_its_request():
    thinking = {"type": "thinking", "thinking": "Look it up.", "signature": "s"}
    model = ScriptedChatModel([[thinking, tool_call("price")], "4.50"]).bind_tools([price])
    call = model.invoke([HI])
    loop = [HI, call, ToolMessage("4.50", tool_call_id=call.tool_calls[0]["id"])]
    with pytest.raises(ModelInvalidRequestError, match="thinking"):
        model.invoke([SystemMessage("Another prompt."), *loop])
    assert model.invoke(loop).text == "4.50"
