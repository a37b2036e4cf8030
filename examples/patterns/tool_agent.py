"""Let a model call a tool, and correct its own mistake.

The model's calls and answer are scripted. The tool really runs.
For a real model, pass a chat model to `build`.
"""

from langchain_core.tools import ToolException, tool

from agentpatterns import make_tool_agent_subgraph
from agentpatterns.testing import ScriptedChatModel, tool_call

ORDERS = {"CR-1042": "out for delivery"}


@tool
def order_status(order_id: str) -> str:
    """Where an order is."""
    if order_id not in ORDERS:
        raise ToolException(f"No order {order_id}. Ids look like CR-1234.")
    return ORDERS[order_id]


def build(model):
    return make_tool_agent_subgraph(
        model,
        [order_status],
        system_prompt="You answer for a bakery. Look orders up; never guess.",
        max_model_calls=4,
        on_exhausted="I could not find that order. A teammate will reply.",
    )


def scripted():
    return ScriptedChatModel(
        [
            tool_call("order_status", order_id="1042"),
            tool_call("order_status", order_id="CR-1042"),
            "It is out for delivery.",
        ]
    )


def show(agent):
    state = agent.invoke({"messages": "Where is order 1042?"})
    for message in state["messages"]:
        calls = [call["args"] for call in getattr(message, "tool_calls", [])]
        print(f"{message.type}:", *calls or [message.text])
    print(state["outcome"])


if __name__ == "__main__":
    print("Scripted: the model's replies.\n")
    show(build(scripted()))
