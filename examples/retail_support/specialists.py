"""The three agents that the supervisor delegates to."""

from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import ToolCall
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.runtime import Runtime

from agentpatterns import Route, make_tool_agent_subgraph, with_recovery

from .handover import hand_over
from .limits import Limits
from .shop import Conversation, find_order
from .tools import get_guide, get_order, refund

PROMPT = "You are a shop's {} specialist. Do the task with your tools, and report what they said."


def build_specialists(model: BaseChatModel, limits: Limits) -> dict[str, Route]:
    def specialist(role: str, tools: list[Any], interrupt_on: dict[str, Any] | None = None) -> Any:
        agent = make_tool_agent_subgraph(
            model,
            tools,
            system_prompt=PROMPT.format(role),
            max_model_calls=limits.specialist_calls,
            interrupt_on=interrupt_on,
            on_tool_error="raise",  # so that an outage behind a tool is retried too
            state_schema=Conversation,
        )
        return with_recovery(
            with_recovery(agent, timeout=limits.attempt_seconds),
            retry_policy=limits.retry,
            timeout=limits.specialist_seconds,
            on_error=hand_over(f"the {role} specialist failed or timed out"),
        )

    def is_large(request: ToolCallRequest) -> bool:
        # The amount comes from the order, so a model cannot understate it or split it.
        order = find_order(request.state["customer"], request.tool_call["args"]["order_id"])
        return order is not None and order.dollars > limits.refund_without_approval

    review = {"allowed_decisions": ["approve", "reject"], "when": is_large, "description": describe}
    return {
        "orders": Route(specialist("orders", [get_order]), "Where an order is, and what is in it."),
        "billing": Route(
            specialist("billing", [get_order, refund], {"refund": review}), "Charges and refunds."
        ),
        "technical": Route(specialist("technical", [get_guide]), "A product that does not work."),
    }


def describe(call: ToolCall, state: Conversation, runtime: Runtime) -> str:
    order = find_order(state["customer"], call["args"]["order_id"])
    return f"${order.dollars} to {order.customer} for {order.id} ({order.item}, {order.status})"
