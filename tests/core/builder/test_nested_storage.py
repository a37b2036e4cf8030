"""A nested pattern stores only what it adds, and is read with the whole conversation."""

import asyncio
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langgraph.channels import DeltaChannel
from langgraph.graph import add_messages
from langgraph.types import Command, interrupt

import agentpatterns as ap
from tests.support import parent, reply, texts, thread, user

EARLIER = ["An old question", "An old answer"]


def add_all(messages, writes):
    for write in writes:
        messages = add_messages(messages, write)
    return messages


class Flat(TypedDict):
    messages: Annotated[list, DeltaChannel(add_all)]


class Window(TypedDict):
    messages: Annotated[list, DeltaChannel(lambda old, writes: add_all(old, writes)[-3:])]


def tell_all(state):
    interrupt("Go on?")
    return " / ".join(texts(state))


def nest(step=tell_all, **options):
    inner = ap.make_pipeline({"note": "Noted", "tell": step}, **options)
    return ap.with_recovery(inner, **options)


ROOTS = {
    "pattern": lambda saver: ap.make_pipeline({"a": nest()}, checkpointer=saver),
    "hand-written": lambda saver: parent(a=nest(), checkpointer=saver),
    "pattern with deltas": lambda saver: ap.make_pipeline(
        {"a": nest()}, state_schema=Flat, checkpointer=saver
    ),
    "hand-written with deltas": lambda saver: parent(Flat, a=nest(), checkpointer=saver),
    "deltas at every level": lambda saver: parent(
        Flat, a=nest(state_schema=Flat), checkpointer=saver
    ),
}


@pytest.fixture(params=ROOTS)
def graph(request, saver):
    return ROOTS[request.param](saver)


def pause(run, graph, **options):
    config = thread()
    run(graph, {"messages": [("user", EARLIER[0]), ("ai", EARLIER[1])]}, config, **options)
    run(graph, user("Hi"), config, **options)
    return config


def innermost(state):
    while state.tasks and state.tasks[0].state:
        state = state.tasks[0].state
    return state


def nested_bytes(saver):
    blobs = [blob for (_, namespace, *_), (_, blob) in saver.blobs.items() if namespace]
    writes = [w[2][1] for (_, ns, _), ws in saver.writes.items() if ns for w in ws.values()]
    return b"".join([*blobs, *writes])


def test_earlier_messages_are_not_stored_again(run, graph, saver):
    pause(run, graph)
    assert b"Noted" in nested_bytes(saver)
    assert EARLIER[0].encode() not in nested_bytes(saver)


@pytest.mark.parametrize("durability", ["async", "exit"])
def test_a_paused_level_is_read_and_resumed_whole(run, graph, durability):
    config = pause(run, graph, durability=durability)
    whole = [*EARLIER, "Hi", "Noted"]
    assert texts(innermost(graph.get_state(config, subgraphs=True)).values) == whole
    assert texts(innermost(asyncio.run(graph.aget_state(config, subgraphs=True))).values) == whole
    assert reply(run(graph, Command(resume=True), config)) == " / ".join(whole)


def test_the_history_of_a_finished_level_is_whole(run, graph):
    config = pause(run, graph)
    inner = innermost(graph.get_state(config, subgraphs=True)).config["configurable"]
    run(graph, Command(resume=True), config)
    where = {"configurable": {key: inner[key] for key in ("thread_id", "checkpoint_ns")}}
    history = list(graph.get_state_history(where))
    assert [len(state.values["messages"]) for state in history] == [5, 4, 3]
    assert history[-1].parent_config is None


def test_a_paused_level_can_be_edited(run, graph):
    config = pause(run, graph)
    inner = innermost(graph.get_state(config, subgraphs=True))
    graph.update_state(inner.config, {"messages": [AIMessage("Edited")]})
    run(graph, None, config)
    expected = " / ".join([*EARLIER, "Hi", "Noted", "Edited"])
    assert reply(run(graph, Command(resume=True), config)) == expected


def test_an_edit_that_comes_with_a_resume_leaves_a_paused_level_as_it_was(run, graph):
    config = pause(run, graph)
    first = graph.get_state(config).values["messages"][0]
    edit = {"messages": [HumanMessage("Changed", id=first.id)]}
    state = run(graph, Command(resume=True, update=edit), config)
    assert reply(state) == " / ".join([*EARLIER, "Hi", "Noted"])


def test_a_fork_has_the_messages_of_its_own_branch(run, graph):
    config = pause(run, graph)
    start = [state for state in graph.get_state_history(config) if state.next == ("a",)][-1]
    run(graph, None, start.config)
    inner = innermost(graph.get_state(config, subgraphs=True))
    assert texts(inner.values) == [*EARLIER, "Noted"]


def test_a_run_from_an_inner_checkpoint_has_the_whole_conversation(run, graph):
    config = pause(run, graph)
    run(graph, None, innermost(graph.get_state(config, subgraphs=True)).config)
    assert reply(run(graph, Command(resume=True), config)) == " / ".join([*EARLIER, "Hi", "Noted"])


def test_a_reducer_that_drops_old_messages_is_followed(run, saver):
    graph = parent(Window, a=nest(), checkpointer=saver)
    config = pause(run, graph)
    run(graph, user("Hello?"), config)
    inner = innermost(graph.get_state(config, subgraphs=True))
    assert texts(inner.values) == [EARLIER[1], "Hi", "Hello?", "Noted"]


def test_a_node_may_change_the_list_that_it_passes(run, saver):
    inner = nest()

    def node(state):
        state["messages"].insert(0, SystemMessage("Be brief", id="rule"))
        return inner.invoke(state)

    graph = parent(a=node, checkpointer=saver)
    run(graph, user("Hi"), config := thread())
    state = innermost(graph.get_state(config, subgraphs=True))
    assert texts(state.values) == ["Be brief", "Hi", "Noted"]


def test_a_level_whose_parent_was_deleted_says_so(run, saver):
    graph = parent(a=nest(), checkpointer=saver)
    config = pause(run, graph)
    inner = graph.get_state(config).tasks[0].state
    del saver.storage[config["configurable"]["thread_id"]][""]
    with pytest.raises(ap.MisuseError, match="has been deleted"):
        graph.get_state(inner)
