import re

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import ToolException, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command, interrupt

from agentpatterns import (
    Route,
    checks,
    make_guardrails,
    make_pipeline,
    make_supervisor,
    make_tool_agent_subgraph,
)
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.support import reply, thread, user

ORDER_ID = r"CR-\d+"


@tool
def latest_order() -> dict:
    """The customer's latest order."""
    return {"id": "CR-1042"}


@tool
def get_order(id: str) -> str:
    """Look up an order."""
    raise ToolException(f"No order {id}. Did you mean CR-2000?")


def quiet_agent(*replies):
    tools = [latest_order, get_order]
    return make_tool_agent_subgraph(ScriptedChatModel(replies), tools, output_mode="last_message")


def guard(step, **options):
    return make_guardrails(step, output_checks=[checks.grounded_in_tools(ORDER_ID)], **options)


def status(result):
    return result["outcome"]["status"]


@pytest.mark.parametrize(
    ("regex", "said", "result", "is_grounded"),
    [
        (ORDER_ID, "CR-1042", "CR-1042.", True),
        (ORDER_ID, "CR-104", "CR-1042", False),
        (ORDER_ID, "CR-1042 and CR-1043", "CR-1042", False),
        (ORDER_ID, "CR-1042", "SCR-1042", False),
        (ORDER_ID, "CR-1042", r'{"ids": "CR-1\nCR-1042"}', True),
        (ORDER_ID, "CR-1042", [{"type": "json", "json": {"id": "CR-1042"}}], True),
        (r"CR-\d{3}", "CR-104", "CR-1042", False),
        (r"(CR)-(\d+)", "CR-7", "CR-8", False),
        (re.compile(ORDER_ID, re.IGNORECASE), "cr-1042", "CR-1042", True),
        (r"Rs [\d,]*\d", "Rs 1", "Rs 1,200", False),
        (r"(?<=Rs )\d+", "Rs 450", '{"price": 450}', True),
        (r"(?<=Rs )\d+", "Rs 45", '{"price": 450}', False),
        (ORDER_ID, "CR\u20117", "CR-1042", False),
        (ORDER_ID, "CR-`7`", "CR-1042", False),
        (ORDER_ID, "**CR\u201110**42", "CR-1042", True),
        (ORDER_ID, "CR-104", "CR-104,450,rye", True),
        (r"order_\d+", "_order_7_", "order_7", True),
        (r"\*{4} \d{4}", "**** 4242", "**** 1111", False),
        (r"(?<=Rs )\d+", "Rs 450", "2,450", False),
        (r"(?<=Rs )\d+", "Rs 2,450", "2,450", True),
        (r"(?<=Rs )\d+", "Rs 2,999", "2,450", False),
        (r"(?<=Rs )\d+", "Rs 50", "4.50", False),
        (r"(?<=Rs )\d+", "Rs 450", '{"price": 450.0}', True),
        (r"(?<=Rs )\d+", "Rs 12", "on 2027-01-12", False),
        (r"\d*", "No number", "", True),
    ],
)
def test_a_match_must_be_in_a_result_whole(regex, said, result, is_grounded):
    state = {"messages": [ToolMessage(result, tool_call_id="1")]}

    assert (checks.grounded_in_tools(regex)(said, state) is None) == is_grounded


def test_what_people_and_models_said_grounds_nothing():
    state = {"messages": [HumanMessage("CR-1"), AIMessage("CR-1")]}

    assert checks.grounded_in_tools(ORDER_ID)("CR-1", state)


def test_an_unpublished_result_counts_for_its_own_turn_only(run):
    agent = quiet_agent(tool_call("latest_order"), "CR-1042", "CR-1042")
    graph, config = guard(agent, checkpointer=InMemorySaver()), thread()

    assert [status(run(graph, user("Which?"), config)) for _ in range(2)] == ["ok", "rejected"]


def test_a_result_of_an_earlier_attempt_counts_for_an_inner_guard_too(run):
    agent = quiet_agent(tool_call("latest_order"), "Bad CR-1042", "CR-1042")
    outer = [checks.forbid("bad"), checks.grounded_in_tools(ORDER_ID)]
    graph = make_guardrails(guard(agent), output_checks=outer, max_attempts=2)

    assert reply(run(graph, user("Which?"))) == "CR-1042"


def test_a_tool_that_a_function_calls_counts(run):
    assert status(run(guard(lambda state: latest_order.invoke({})["id"]), user("Which?"))) == "ok"


@pytest.mark.parametrize(("said", "expected"), [("CR-1042", "ok"), ("CR-7", "rejected")])
def test_a_specialists_tools_count_and_its_reply_does_not(run, said, expected):
    model = ScriptedChatModel([tool_call("latest_order"), "CR-1042 and CR-7"])
    agents = {"orders": Route(create_agent(model, [latest_order]), "Orders")}
    supervisor = make_supervisor(
        ScriptedChatModel([tool_call("orders", task="Find"), said]), agents
    )

    assert status(run(guard(supervisor), user("Which?"))) == expected


def test_a_result_from_before_a_pause_counts_after_a_restart(tmp_path):
    config = thread()
    for input in (user("Which?"), Command(resume="first"), Command(resume="CR-1042")):
        steps = {
            "find": quiet_agent(tool_call("latest_order"), "Found."),
            "ask": lambda state: interrupt("?"),
            "ask again": lambda state: interrupt("?"),
        }
        with SqliteSaver.from_conn_string(str(tmp_path / "threads.db")) as saver:
            result = guard(make_pipeline(steps), checkpointer=saver).invoke(input, config)

    assert (reply(result), status(result)) == ("CR-1042", "ok")


@pytest.mark.parametrize("output_mode", ["full_history", "last_message"])
@pytest.mark.parametrize(
    ("asked", "said", "expected"),
    [
        ("My order?", "CR-7 is on its way.", "rejected"),
        ("Where is cr-7?", "There is no CR-7.", "ok"),
        ("My order?", "Is it CR-2000?", "ok"),
    ],
)
def test_an_error_does_not_ground_an_id_that_the_model_made_up(
    run, output_mode, asked, said, expected
):
    model = ScriptedChatModel([tool_call("get_order", id="CR-7"), said, said])
    agent = make_tool_agent_subgraph(model, [get_order], output_mode=output_mode)

    assert status(run(guard(agent, max_attempts=2), user(asked))) == expected


@pytest.mark.parametrize("regex", ["CR-(", None, re.compile(b"x")])
def test_a_wrong_regex_fails_at_build(regex):
    with pytest.raises((TypeError, ValueError), match="regex"):
        checks.grounded_in_tools(regex)
