"""Whatever the history holds, the request obeys the provider rules. The strict model checks."""

from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.tools import tool

from agentpatterns import make_tool_agent_subgraph
from agentpatterns.testing import ScriptedChatModel
from tests.support import reply

THINKING = {"type": "thinking", "thinking": "private", "signature": "another step's"}

ids = st.sampled_from(["1", "2", "", None])
words = st.sampled_from(["", " ", "hi", "{braces}", "<think>private</think>"])
names = st.sampled_from([None, "Asha R", "é" * 70])
calls = st.fixed_dictionaries(
    {"name": st.sampled_from(["price", ""]), "args": st.just({}), "id": ids}
)
invalid_calls = calls.map(lambda call: {**call, "args": "{", "error": None})
messages = st.one_of(
    st.builds(HumanMessage, words, name=names),
    st.builds(SystemMessage, words),
    st.builds(ToolMessage, words, tool_call_id=st.sampled_from(["1", "2", ""])),
    st.builds(
        AIMessage,
        words | words.map(lambda text: [THINKING, {"type": "text", "text": text}]),
        name=names,
        tool_calls=st.lists(calls, max_size=2),
        invalid_tool_calls=st.lists(invalid_calls, max_size=1),
    ),
)


@tool
def price():
    """Look up a price."""


@given(st.lists(messages, max_size=8), st.sampled_from([[], [price]]), st.integers(0, 4))
def test_any_history_however_trimmed_gives_a_request_that_providers_accept(history, tools, cut):
    model = ScriptedChatModel("ok")
    agent = make_tool_agent_subgraph(
        model, tools, system_prompt="Sell {bread}.", trim_history=lambda seen: seen[cut:]
    )
    assert reply(agent.invoke({"messages": [*history, HumanMessage("now")]})) == "ok"
    (request,) = model.requests
    assert request[0].text.startswith("Sell {bread}.")
    assert request[-1].text == "now"
    assert not any("private" in str(m.content) for m in request if isinstance(m, AIMessage))


def test_a_model_with_no_tools_still_learns_what_tools_found():
    model = ScriptedChatModel("ok")
    call = AIMessage("", tool_calls=[{"name": "price", "args": {}, "id": "1"}])
    history = [HumanMessage("Rye?"), call, ToolMessage("4.50", tool_call_id="1")]
    make_tool_agent_subgraph(model, []).invoke({"messages": history})
    assert "4.50" in model.requests[0][-1].text
