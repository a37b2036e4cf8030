import operator
import threading
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command, Overwrite, interrupt

from agentpatterns import (
    AgentPatternsError,
    Budget,
    PatternState,
    Route,
    make_blackboard,
    make_tool_agent_subgraph,
    stream_reply,
    with_budget,
)
from agentpatterns.testing import ScriptedChatModel
from tests.support import ends, texts, thread, user


class Board(PatternState):
    log: Annotated[list, operator.add]
    title: str


def logs(entry):
    return lambda state: {"log": [entry]}


def once(state):
    return True


def board(agents, **options):
    return make_blackboard(agents, state_schema=Board, **options)


def test_agents_fire_on_the_state_until_none_is_ready(run):
    agents = {
        "writer": Route(logs("story"), when=lambda state: state["log"][-1:] == ["checked"]),
        "checker": Route(logs("checked"), when=lambda state: state["log"] == ["facts"]),
        "researcher": Route(logs("facts"), when=lambda state: not state["log"]),
    }
    result = run(board(agents, max_rounds=3), {})
    assert result["log"] == ["facts", "checked", "story"]
    assert result["outcome"] == {"status": "ok", "reason": None, "rounds": 3}


def test_with_no_agent_ready_it_ends_at_once_and_until_is_not_asked(run):
    result = run(board({"a": Route("a", when="rye")}, until=lambda state: 1 / 0), user("oat"))
    assert result["outcome"] == {"status": "ok", "reason": None, "rounds": 0}


def test_a_round_runs_in_parallel_and_is_written_in_the_order_given(run):
    second_is_done = threading.Event()

    def slow(state):
        assert second_is_done.wait(20)
        return {"log": ["slow"], "messages": [AIMessage("slow")]}

    def quick(state):
        second_is_done.set()
        return {"log": ["quick"], "messages": [AIMessage("quick")]}

    result = run(board({"z": Route(slow), "a": Route(quick)}, until=once), {})
    assert result["log"] == texts(result) == ["slow", "quick"]


@pytest.mark.parametrize(
    ("when", "until", "status", "rounds"),
    [
        (None, None, "exhausted", 2),
        (None, lambda state: len(state["log"]) == 2, "ok", 2),
        (lambda state: len(state["log"]) < 2, lambda state: False, "exhausted", 2),
        (lambda state: len(state["log"]) < 1, lambda state: False, "ok", 1),
    ],
)
def test_how_the_rounds_end(run, when, until, status, rounds):
    graph = board({"a": Route(logs(1), when=when)}, until=until, max_rounds=2, on_exhausted="stop")
    result = run(graph, {}, {"recursion_limit": 2})
    assert (result["outcome"]["status"], len(result["log"])) == (status, rounds)
    assert texts(result) == ["stop"] * (status == "exhausted")


@pytest.mark.parametrize(("other", "status"), [("abstained", "abstained"), ("ok", "partial")])
def test_the_status_is_that_of_the_last_round(run, other, status):
    agents = {"a": Route(ends("abstained")), "b": Route(ends(other))}
    assert run(board(agents, until=once), {})["outcome"]["status"] == status


def test_a_plain_key_that_two_write_is_named_and_the_thread_goes_on(run):
    agents = {
        "a": Route(lambda state: {"title": "A", "log": ["a"]}),
        "b": Route(lambda state: {"title": "B"}, when="both"),
    }
    graph, config = board(agents, until=once, checkpointer=InMemorySaver()), thread()
    with pytest.raises(AgentPatternsError, match=r"'a' and 'b'.*'title'.*reducer"):
        run(graph, user("both"), config)
    assert graph.get_state(config).values["log"] == []
    result = run(graph, user("one"), config)
    assert (result["title"], result["log"]) == ("A", ["a"])


def test_an_agent_that_finished_does_not_run_again_after_a_siblings_pause(run):
    runs = []
    agents = {
        "asks": Route(lambda state: {"log": [interrupt("?")]}),
        "works": Route(lambda state: runs.append(1) or {"log": ["done"]}),
    }
    graph, config = board(agents, until=once, checkpointer=InMemorySaver()), thread()
    run(graph, {}, config)
    assert run(graph, Command(resume="yes"), config)["log"] == ["yes", "done"]
    assert runs == [1]


def test_an_overwrite_is_held_across_a_siblings_pause(run):
    agents = {
        "clears": Route(lambda state: {"log": Overwrite(["new"])}),
        "asks": Route(lambda state: {"log": [interrupt("?")]}),
    }
    graph, config = board(agents, until=once, checkpointer=InMemorySaver()), thread()
    run(graph, {"log": ["old"]}, config)
    assert run(graph, Command(resume="yes"), config)["log"] == ["new", "yes"]


def test_an_agent_that_writes_the_history_anew_does_not_undo_a_siblings_reply(run):
    def summarise(state):
        kept = state["messages"][-1]
        return {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), HumanMessage("summary"), kept]}

    agents = {"says": Route("reply"), "summarises": Route(summarise)}
    assert texts(run(board(agents, until=once), user("hi"))) == ["summary", "hi", "reply"]


def test_foreign_agents_get_valid_requests_after_parallel_replies(run):
    agents = {name: Route(create_agent(ScriptedChatModel([name] * 2), [])) for name in "ab"}
    assert texts(run(board(agents, max_rounds=2), user("hi"))) == ["hi", "a", "b", "a", "b"]


def test_parallel_replies_are_streamed_whole():
    def agent(text):
        return Route(make_tool_agent_subgraph(ScriptedChatModel([text]), []))

    graph = board({"a": agent("one two"), "b": agent("three four")}, until=once)
    chunks = [chunk.strip() for chunk in stream_reply(graph, user("hi"))]
    assert [chunk for chunk in chunks if chunk] == ["one two", "three four"]


def test_a_budget_ends_it_and_finished_writes_are_kept(run):
    agents = {
        "notes": Route(logs("note")),
        "talks": Route(make_tool_agent_subgraph(ScriptedChatModel(lambda _: "word"), [])),
    }
    result = run(
        with_budget(board(agents), Budget(model_calls=1), on_exhausted="spent"), user("hi")
    )
    assert texts(result) == ["hi", "word", "spent"]
    assert result["log"][:1] == ["note"]
    assert result["outcomes"]["step"]["status"] == "exhausted"


def test_an_agent_must_be_a_route():
    with pytest.raises(TypeError, match=r"agents\['a'\] must be Route"):
        make_blackboard({"a": "a"})


@pytest.mark.parametrize("status", ["rejected", "pending"])
def test_an_agent_that_was_rejected_or_is_pending_does_not_run_again_that_turn(run, status):
    graph, config = board({"pay": Route(ends(status))}, checkpointer=InMemorySaver()), thread()
    assert run(graph, user("one"), config)["outcome"]["status"] == status
    assert texts(run(graph, user("two"), config)) == ["one", status, "two", status]


@pytest.mark.parametrize(("redone", "status"), [(False, "partial"), (True, "ok")])
def test_an_agent_that_failed_in_an_earlier_round_counts_unless_it_was_run_again(redone, status):
    endings = iter(["failed", "ok"])
    agents = {
        "a": Route(
            lambda state: ends(next(endings))(state),
            when=lambda state: len(state["messages"]) in ((0, 1) if redone else (0,)),
        ),
        "b": Route("b", when=lambda state: len(state["messages"]) == 1),
    }
    assert board(agents).invoke({})["outcome"] == {"status": status, "reason": None, "rounds": 2}
