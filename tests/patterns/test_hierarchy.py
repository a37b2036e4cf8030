"""Supervisors three levels deep."""

import operator
from typing import Annotated, TypedDict

import pytest
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore

from agentpatterns import (
    Budget,
    Route,
    make_approval_gate,
    make_pipeline,
    make_supervisor,
    make_tool_agent_subgraph,
    pending_approvals,
    resolve_approval,
    with_budget,
)
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.support import texts, thread, user

APPROVE = {"type": "approve"}


class Ledger(TypedDict):
    paid: Annotated[list, operator.add]


def hierarchy(refunds, **options):
    """company/support/billing/refunds. Each level passes the task down and the reply up."""
    step, models = refunds, []
    for name in ("refunds", "billing", "support"):
        model = ScriptedChatModel(
            [tool_call(name, task=f"For {name}."), lambda request: f"<{request[-1].text}>"]
        )
        models.append(model)
        step = make_supervisor(model, {name: Route(step)}, **(options if name == "support" else {}))
    return step, models


def calls(models):
    return [len(model.requests) for model in models]


def pay(state):
    return {"paid": [state["messages"][0].text], "messages": [("ai", "paid")]}


def test_each_level_has_its_own_conversation_tools_and_state(run):
    graph, models = hierarchy(make_pipeline({"pay": pay}, state_schema=Ledger))
    result = run(graph, user("Refund me.", paid=["earlier"]))
    assert texts(result) == ["Refund me.", "<<<paid>>>"]
    assert result["paid"] == ["earlier", "For refunds."]
    assert list(result["outcomes"]) == ["support", "support/billing", "support/billing/refunds"]
    assert [(model.requests[0][0].text, model.bound_tools[0]) for model in models] == [
        ("For billing.", ["refunds"]),
        ("For support.", ["billing"]),
        ("Refund me.", ["support"]),
    ]


def test_a_gate_three_levels_down_is_listed_and_resolved_from_the_root():
    gate = make_approval_gate(pay, describe=lambda state: "Pay?", state_schema=Ledger)
    graph, models = hierarchy(gate, checkpointer=InMemorySaver())
    graph.invoke(user("Refund me."), config := thread())
    [request] = pending_approvals(graph, config)
    result = resolve_approval(graph, config, request.id, APPROVE, by="manager")
    assert (request.description, result["paid"]) == ("Pay?", ["For refunds."])
    assert texts(result) == ["Refund me.", "<<<paid>>>"]
    assert [approval["by"] for approval in result["outcome"]["approvals"]] == ["manager"]
    assert calls(models) == [2, 2, 2]


def test_so_is_a_tool_agents_call():
    paid = []

    @tool
    def refund(amount: int) -> str:
        """Pay it back."""
        paid.append(amount)
        return "done"

    model = ScriptedChatModel([tool_call("refund", amount=5), "paid"])
    agent = make_tool_agent_subgraph(model, [refund], interrupt_on={"refund": True})
    graph, _ = hierarchy(agent, checkpointer=InMemorySaver())
    graph.invoke(user("Refund me."), config := thread())
    [request] = pending_approvals(graph, config)
    assert paid == []
    assert texts(resolve_approval(graph, config, request.id, APPROVE))[-1] == "<<<paid>>>"
    assert paid == [5]


def test_so_is_a_filed_request_after_the_turn_has_ended():
    gate = make_approval_gate(pay, mode="pending", on_pending="asked", state_schema=Ledger)
    graph, models = hierarchy(gate, checkpointer=InMemorySaver(), store=InMemoryStore())
    result = graph.invoke(user("Refund me."), config := thread())
    assert "pending" in texts(result)[-1]
    [request] = pending_approvals(graph, config)
    assert resolve_approval(graph, config, request.id, APPROVE)["paid"] == ["For refunds."]
    assert (pending_approvals(graph, config), calls(models)) == ([], [2, 2, 2])


@pytest.mark.parametrize(("limit", "made", "paid"), [(2, [0, 1, 1], 0), (4, [2, 1, 1], 1)])
def test_one_budget_covers_every_level_and_finished_writes_are_kept(run, limit, made, paid):
    graph, models = hierarchy(make_pipeline({"pay": pay}, state_schema=Ledger))
    result = run(with_budget(graph, Budget(model_calls=limit), on_exhausted="spent"), user("hi"))
    assert (calls(models), len(result["paid"]), texts(result)) == (made, paid, ["hi", "spent"])
    assert result["outcome"]["usage"]["model_calls"] == limit
    assert {result["outcomes"][path]["status"] for path in ("step", "step/support")} == {
        "exhausted"
    }


def test_the_x_ray_shows_every_level():
    graph, _ = hierarchy(make_tool_agent_subgraph(ScriptedChatModel([]), []))
    drawing = graph.get_graph(xray=True)
    levels = ["supervise", "support:supervise", "support:billing:supervise"]
    assert {*levels, "support:billing:refunds:model"} <= drawing.nodes.keys()
    assert all(f"subgraph {name}" in drawing.draw_mermaid() for name in ("support", "billing"))
