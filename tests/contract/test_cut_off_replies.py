"""`create_agent` passes on half a reply, and a pattern around it must not call that `ok`."""

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage

import agentpatterns as ap
from agentpatterns.testing import ScriptedChatModel
from tests.support import parent, reply, user

HALF = AIMessage("The total is 1", response_metadata={"finish_reason": "length"})
SAME = {"messages": "messages"}
AROUND = {
    "wrapper": lambda step: ap.wrap_foreign_subgraph(step, to_child=SAME, from_child=SAME),
    "budget": lambda step: ap.with_budget(step, ap.Budget(model_calls=3)),
    "recovery": lambda step: ap.with_recovery(step, on_error="Sorry."),
    "team": lambda step: ap.make_handoff_team({"till": ap.Route(step)}, start="till"),
    "pipeline": lambda step: ap.make_pipeline({"till": step}),
}
each_pattern = pytest.mark.parametrize("around", AROUND.values(), ids=AROUND)


def agent(*replies):
    return create_agent(ScriptedChatModel(list(replies)))


@each_pattern
def test_the_outermost_pattern_fails(run, around):
    ended = run(around(agent(HALF)), user("How much?"))["outcome"]
    assert (ended["status"], ended["reason"]) == ("failed", "cut_off")


@each_pattern
def test_a_retry_loop_around_the_pattern_tries_again(run, around):
    loop = ap.make_retry_loop(around(agent(HALF, "It is 12.")), lambda text, state: [])
    state = run(loop, user("How much?"))
    assert (reply(state), state["outcome"]["status"]) == ("It is 12.", "ok")


@each_pattern
def test_a_map_does_not_take_the_patterns_state_for_a_value(run, around):
    job = ap.make_map_reduce(around(agent(HALF)), on_error="collect")
    [error] = run(job, {"items": [user("How much?")]})["outcome"]["errors"]
    assert "cut off" in error["message"]


def test_a_wrapper_fails_though_it_takes_only_the_text_of_the_reply(run):
    graph = ap.wrap_foreign_subgraph(agent(HALF), to_child=SAME, from_child=reply)
    ended = run(graph, user("How much?"))["outcome"]
    assert (ended["status"], ended["reason"]) == ("failed", "cut_off")


def test_a_wrapper_does_not_fail_for_a_reply_that_was_cut_off_before_it_ran(run):
    graph = AROUND["wrapper"](parent(log=lambda state: None))
    assert run(graph, {"messages": ["How much?", HALF]})["outcome"]["status"] == "ok"
