"""Tools and readers that the tool agent's tests share."""

import operator
from typing import Annotated

from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command

from agentpatterns import PatternState, make_tool_agent_subgraph
from agentpatterns.testing import ScriptedChatModel

APOLOGY = "Sorry, I could not finish that."


class Shop(PatternState):
    total: int
    log: Annotated[list[str], operator.add]


@tool
def price(item: str) -> str:
    """The price of an item."""
    return f"{item} costs 3"


@tool
def add(amount: int, runtime: ToolRuntime) -> Command:
    """Add to the bill."""
    total = runtime.state["total"] + amount
    result = ToolMessage(f"total {total}", tool_call_id=runtime.tool_call_id)
    return Command(update={"total": total, "log": [f"+{amount}"], "messages": [result]})


def recording(name, ran):
    """A tool that appends its argument to `ran`."""

    @tool(name)
    def record(amount: int = 0) -> str:
        """Do it."""
        ran.append(amount)
        return f"{name} {amount}"

    return record


def raising(*errors):
    """A tool named `flaky` that raises each error in turn, and then works."""
    remaining = list(errors)

    @tool
    def flaky() -> str:
        """Try it."""
        if remaining:
            raise remaining.pop(0)
        return "worked"

    return flaky


def scripted(replies, tools, **options):
    model = ScriptedChatModel(replies)
    return make_tool_agent_subgraph(model, tools, **options), model


def results(state):
    return [message for message in state["messages"] if isinstance(message, ToolMessage)]


def result_texts(state):
    return [result.text for result in results(state)]


def ending(state):
    return state["outcome"]["status"], state["outcome"]["reason"]


def assert_each_call_answered(state):
    """Each call has an id of its own, and one result straight after its reply."""
    messages, ids = state["messages"], []
    for at, message in enumerate(messages):
        if isinstance(message, AIMessage):
            own = [call["id"] for call in (*message.tool_calls, *message.invalid_tool_calls)]
            assert [m.tool_call_id for m in messages[at + 1 : at + 1 + len(own)]] == own
            ids += own
    assert all(ids)
    assert len(set(ids)) == len(ids) == len(results(state))
