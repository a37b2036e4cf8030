"""What a nested pattern keeps from turn to turn, in real databases."""

from langchain_core.messages import RemoveMessage
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from tests.core.builder.test_authoring import PLACES
from tests.support import reply, thread, user


def test_it_lasts_whatever_its_text_and_goes_back_with_a_rewind(connection):
    graph, config = PLACES["in a graph"](connection.saver), thread()

    def say(text, at=config):
        return reply(connection.call(graph, "invoke", user(text), at))

    assert [say("a"), say("b\0")] == ["a", "a b\0"]
    earlier = connection.call(graph, "get_state", config).config
    assert [say("c"), say("d", earlier), say("e")] == ["a b\0 c", "a b\0 d", "a b\0 d e"]


def test_a_rewind_to_the_start_forgets_it_and_trimming_does_not(connection):
    graph, config = PLACES["in a graph"](connection.saver), thread()

    def say(*messages, at=config):
        return reply(connection.call(graph, "invoke", {"messages": [*messages]}, at))

    connection.call(graph, "update_state", config, {"messages": [("system", "Count.")]}, "a")
    start = connection.call(graph, "get_state", config).config
    assert [say("a"), say("b", at=start), say("c")] == ["a", "b", "b c"]
    assert say(RemoveMessage(id=REMOVE_ALL_MESSAGES), "d") == "b c d"
