"""Whatever the history holds, the request obeys the provider rules. The strict model checks."""

from hypothesis import given
from hypothesis import strategies as st
from langchain.agents import create_agent
from langchain.agents.middleware import before_model
from langchain_core.messages import (
    AIMessage,
    HumanMessage,
    RemoveMessage,
    SystemMessage,
    ToolMessage,
)
from langchain_core.tools import tool
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from agentpatterns import make_pipeline, make_tool_agent_subgraph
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


def asking(*items, words=""):
    calls = [{"name": "price", "args": {"of": item}, "id": item} for item in items]
    results = [ToolMessage(f"{item} is 4", tool_call_id=item, id=f"{item}-told") for item in items]
    return [AIMessage(words, tool_calls=calls, id=f"{items[0]}-asked"), *results]


def note(item):
    return f"[Result of the tool 'price', called with {{'of': '{item}'}}: \"{item} is 4\"]"


def shown_without_tools(history):
    model = ScriptedChatModel("ok")
    state = make_tool_agent_subgraph(model, []).invoke({"messages": history})
    assert state["messages"][:-1] == history
    return [(message.type, message.text) for message in model.requests[0]]


def test_a_model_with_no_tools_reads_of_calls_in_the_users_turn():
    question = HumanMessage("Prices?", id="question")
    earlier = [question, *asking("rye", "bun"), *asking("pie"), AIMessage("All 4.")]
    assert shown_without_tools([*earlier, HumanMessage("Thanks")]) == [
        ("human", "\n".join(["Prices?", note("rye"), note("bun"), note("pie")])),
        ("ai", "All 4."),
        ("human", "Thanks"),
    ]
    assert question.content == "Prices?"


def test_words_beside_a_call_stay_the_assistants():
    history = [HumanMessage("Prices?"), *asking("rye"), *asking("bun", words="One more.")]
    assert shown_without_tools(history) == [
        ("human", f"Prices?\n{note('rye')}"),
        ("ai", "One more."),
        ("human", note("bun")),
    ]


def test_an_agent_with_no_tools_that_writes_the_history_anew_loses_no_result():
    @before_model
    def reorder(state, runtime):
        kept = [HumanMessage("Summary", id="summary"), *state["messages"][1:]]
        return {"messages": [RemoveMessage(id=REMOVE_ALL_MESSAGES), *kept]}

    agent = create_agent(ScriptedChatModel("ok"), [], middleware=[reorder])
    records = asking("rye", "bun")
    state = make_pipeline({"agent": agent}).invoke({"messages": ["Prices?", *records]})
    assert state["messages"][1:-1] == records
