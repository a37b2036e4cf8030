"""A pattern's `messages` take a write as `add_messages` does, with or without the shortcut."""

from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.graph import add_messages

from agentpatterns import make_pipeline

ids = st.sampled_from("abcdef")
writes = st.lists(st.builds(AIMessage, st.sampled_from(["One", "Two"]), id=ids), max_size=3)


@given(writes, st.lists(writes, min_size=1, max_size=3), st.booleans())
def test_any_writes_give_the_same_conversation(given, later, removes):
    first = [HumanMessage("Hi", id="first"), *given]
    if removes:
        later = [[RemoveMessage(id="first")], *later]
    steps = {f"step_{n}": (lambda state, w=w: {"messages": w}) for n, w in enumerate(later)}
    expected = []
    for write in [first, *later]:
        expected = add_messages(expected, write)
    assert make_pipeline(steps).invoke({"messages": first})["messages"] == expected
