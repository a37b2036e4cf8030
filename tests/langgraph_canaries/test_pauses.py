"""Canaries: each test names what a new LangGraph must still do for `_core/engine/pauses.py`."""

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import UnknownInterruptError, is_invalid_resume
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, RetryPolicy, Send, interrupt

from agentpatterns._base.flow import run_sync
from agentpatterns._langgraph.command_updates import CommandUpdates
from agentpatterns._langgraph.fan_out import next_graph_number
from agentpatterns._langgraph.graphs import saver_of, with_detached_node
from agentpatterns._langgraph.levels import enclosing_levels
from agentpatterns._langgraph.pauses import (
    NO_ANSWER,
    FirstPause,
    mark_as_invalid_resume,
    resuming_strictly,
)
from agentpatterns._langgraph.tasks import node_path
from agentpatterns._langgraph.tools import running_tool_call
from tests.support import parent, texts, thread, user


def paused(node):
    graph, config = parent(outer=parent(inner=node), checkpointer=InMemorySaver()), thread()
    return graph, config, graph.invoke(user("Hi"), config)["__interrupt__"][0]


def test_a_task_can_reach_the_running_graphs_around_it(run):
    seen = {}

    def look(state):
        outer, own = enclosing_levels()
        seen.update(path=node_path(), nodes=[outer.node, own.node], state=outer.state())
        seen.update(visible=own.is_run_of(outer.shown), mistaken=outer.is_run_of(outer.shown))

    run(parent(outer=parent(inner=look)), user("Hi"))
    assert seen["path"] == seen["nodes"] == ["outer", "inner"]
    assert (texts(seen["state"]), seen["visible"], seen["mistaken"]) == (["Hi"], True, False)


def test_a_task_can_tell_its_first_pauses_id_and_read_answers_without_saving_them():
    seen = []

    def ask(state):
        pause = FirstPause()
        seen.append((pause.id, pause.addressed_answer(), pause.take_bare_answer()))
        interrupt("?")
        raise KeyError

    graph, config, pause = paused(ask)
    graph.invoke(Command(resume="bare"), config)
    with pytest.raises(KeyError):
        graph.invoke(Command(resume={pause.id: "addressed"}), config)
    nothing = NO_ANSWER
    assert seen == [
        (pause.id, nothing, nothing),
        (pause.id, nothing, "bare"),
        (pause.id, "addressed", nothing),
    ]


def test_a_task_can_tell_which_attempt_a_retried_node_is_at():
    seen = []

    def fail_once(state):
        seen.append([(level.is_retried, level.attempt) for level in enclosing_levels()])
        if len(seen) == 1:
            raise ConnectionError

    policy = RetryPolicy(initial_interval=0, jitter=False)
    builder = StateGraph(MessagesState).add_node("a", parent(b=fail_once), retry_policy=policy)
    builder.add_edge(START, "a").compile().invoke(user("Hi"))
    assert seen == [[(True, 1), (False, 1)], [(True, 2), (False, 1)]]


def test_a_retried_node_numbers_its_graphs_in_one_row_and_a_resume_starts_it_again():
    numbers = []

    def node(state, config):
        numbers.append(next_graph_number(config))
        if len(numbers) == 1:
            raise ConnectionError
        interrupt("?")

    policy = RetryPolicy(initial_interval=0, jitter=False)
    builder = StateGraph(MessagesState).add_node(node, retry_policy=policy)
    graph, config = builder.add_edge(START, "node").compile(InMemorySaver()), thread()
    graph.invoke(user("Hi"), config)
    graph.invoke(Command(resume="Yes."), config)
    assert numbers == [0, 1, 0]


def test_a_bare_answer_can_be_erased():
    def ask(state):
        pause = FirstPause()
        if pause.take_bare_answer() is not NO_ANSWER:
            run_sync(pause.erase_bare_answer())
        interrupt("?")

    graph, config, _ = paused(ask)
    graph.invoke(Command(resume="bare"), config)
    assert "__interrupt__" in graph.invoke(None, config)


def test_a_settled_pause_leaves_the_next_an_id_of_its_own():
    ids = []

    def ask(state):
        pause = FirstPause()
        ids.append(pause.id)
        pause.settle("decided")
        interrupt("?")

    assert paused(ask)[2].id not in ids


def test_a_strict_resume_refuses_an_unknown_id():
    graph, config, _ = paused(lambda state: interrupt("?"))
    with pytest.raises(UnknownInterruptError):
        graph.invoke(Command(resume={"0" * 32: "yes"}), resuming_strictly(config))


def test_an_update_as_a_detached_node_triggers_nothing():
    graph, config = parent(a=lambda state: None, checkpointer=InMemorySaver()), thread()
    graph.invoke(user("Hi"), config)
    with_detached_node(graph, "late").update_state(config, user("Later"), "late")
    snapshot = graph.get_state(config)
    assert (texts(snapshot.values), snapshot.tasks) == (["Hi", "Later"], ())
    assert isinstance(saver_of(graph, config), InMemorySaver)


def test_an_error_can_be_marked_as_an_invalid_resume():
    mark_as_invalid_resume(error := ValueError())
    assert is_invalid_resume(error)


def test_a_tool_node_says_which_call_is_running():
    which = tool("which", description="Says.")(lambda: running_tool_call())
    call = AIMessage("", tool_calls=[{"name": "which", "args": {}, "id": "call-7"}])
    assert texts(parent(tools=ToolNode([which])).invoke({"messages": [call]}))[-1] == "call-7"


def test_a_task_can_tell_its_position_among_the_sends_of_each_graph_around_it():
    seen = {}

    def look(state):
        seen[int(state["messages"][0].text)] = enclosing_levels()[0].position

    builder = StateGraph(MessagesState).add_node("each", parent(inner=look))
    builder.add_conditional_edges(START, lambda _: [Send("each", user(str(n))) for n in range(12)])
    builder.compile().invoke(user("Hi"))
    assert sorted(range(11, -1, -1), key=seen.get) == list(range(12))


def test_the_update_of_a_command_waits_beside_the_outermost_checkpoint():
    seen = []

    def node(state):
        if (updates := CommandUpdates()).keys:
            before = run_sync(updates.values_after(0, updates.keys))
            seen.append((updates.sent_now, texts(before), len(updates.value_now("messages"))))
        interrupt("Sure?")

    graph, config, _ = paused(node)
    graph.invoke(Command(update=user("More")), config)
    graph.invoke(None, config)
    assert seen == [(1, ["Hi"], 2), (0, ["Hi"], 2)]
