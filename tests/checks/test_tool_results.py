from langchain_core.tools import ToolException

from agentpatterns import Route, checks, make_guardrails, make_supervisor, make_tool_agent_subgraph
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.support import thread, user


def status(order: int) -> str:
    """An order's status."""
    if order != 7:
        raise ToolException("No such order.")
    return "Baked."


def test_a_check_sees_a_specialists_tool_results_and_not_its_reply(run):
    seen = []
    calls = [tool_call("status", order=7), tool_call("status", order=8), "Delivered."]
    agent = make_tool_agent_subgraph(ScriptedChatModel(calls), [status])
    lead = ScriptedChatModel([tool_call("orders", task="Look."), "On its way."])
    guarded = make_guardrails(
        make_supervisor(lead, {"orders": Route(agent)}),
        output_checks=lambda text, state: seen.extend(checks.tool_results(state)),
    )
    run(guarded, user("Where is my order?"), thread())
    assert [(found["tool"], found["result"], found["is_error"]) for found in seen] == [
        ("status", "Baked.", False),
        ("status", "No such order.", True),
    ]
