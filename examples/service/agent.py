"""The graph that the service runs.

a budget for each customer -> router -> orders: a tool agent
                                     -> refund: find the order -> wait for a reviewer -> pay
"""

from datetime import UTC, datetime
from typing import Any, Unpack

from langchain_core.language_models import BaseChatModel
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolRuntime

from agentpatterns import (
    Budget,
    GraphOptions,
    PatternState,
    Route,
    idempotency_key,
    make_approval_gate,
    make_pipeline,
    make_router,
    make_tool_agent_subgraph,
    with_budget,
)
from agentpatterns.testing import ScriptedChatModel

from . import shop, stand_in

MODEL_CALLS_A_DAY = 100
TOKENS_A_DAY = 200_000


class Conversation(PatternState):
    customer: str  # from the sign-in, never from a message or a model
    order_id: str | None  # the order to refund
    dollars: int  # how much
    message: str  # what the customer wrote, for the reviewer


async def list_orders(runtime: ToolRuntime) -> str:
    """List the customer's orders, each with its item, price and status."""
    lines = []
    for order in shop.orders_of(runtime.state["customer"]):
        status = "refunded" if await shop.is_refunded(order) else order.status
        lines.append(f"{order.id} ({order.item}, ${order.dollars}) is {status}.")
    return "\n".join(lines) or "This account has no orders."


async def find_order(state: Conversation) -> dict[str, Any]:
    message = state["messages"][-1].text
    orders = shop.orders_in(message, state["customer"])
    if len(orders) != 1:
        reply = 'To ask for a refund, write "Refund" and the number of one of your orders.'
    elif await shop.is_refunded(orders[0]):
        reply = f"{orders[0].id} has already been refunded."
    else:
        return {"order_id": orders[0].id, "dollars": orders[0].dollars, "message": message}
    return {"order_id": None, "messages": [("ai", reply)]}


def describe(state: Conversation) -> dict[str, Any]:
    """What the reviewer sees, and what `refund` then gets. An equal request is not filed twice."""
    return {key: state[key] for key in ("customer", "order_id", "dollars", "message")}


async def refund(state: Conversation) -> str:
    [order] = shop.orders_in(state["order_id"], state["customer"])
    if await shop.pay_back(order, state["dollars"], idempotency_key()):
        return f"Your refund of ${state['dollars']} for {order.id} is approved, and on its way."
    return f"{order.id} has already been refunded."


def customer_and_day(state: Conversation) -> tuple[str, str]:
    """An allowance never resets, so each day has its own."""
    return state["customer"], datetime.now(UTC).date().isoformat()


def build_agent(model: BaseChatModel, **storage: Unpack[GraphOptions]) -> CompiledStateGraph[Any]:
    """It needs a `checkpointer` and a `store`, and takes `messages` and `customer`."""
    orders = make_tool_agent_subgraph(
        model,
        [list_orders],
        system_prompt="You answer a shop's customer. Look orders up, and promise no refund.",
        max_model_calls=3,
        state_schema=Conversation,
    )
    # A pending gate files its request and ends the turn, so the customer can go on chatting.
    gate = make_approval_gate(
        refund,
        describe=describe,
        mode="pending",
        on_pending="I have passed your request to a colleague. The answer will appear here.",
        on_rejected="Sorry, that refund was not approved.",
        state_schema=Conversation,
    )
    refunds = make_pipeline(
        {"find": find_order, "gate": Route(gate, when=lambda state: bool(state["order_id"]))},
        state_schema=Conversation,
    )
    router = make_router(
        model,
        {
            "orders": Route(orders, "Asks where an order is, or what was ordered."),
            "refund": Route(refunds, "Asks for an order to be refunded."),
        },
        fallback="I can tell you where your orders are, or pass on a request for a refund.",
    )
    return with_budget(
        router,
        Budget(model_calls=MODEL_CALLS_A_DAY, tokens=TOKENS_A_DAY, per=customer_and_day),
        on_exhausted="You have reached today's limit. Please write again tomorrow.",
        name="customer",
        **storage,
    )


def chosen_model(name: str) -> BaseChatModel:
    """The model of this name, such as "openai:NAME", or the stand-in if the name is empty."""
    if not name:
        return ScriptedChatModel(stand_in.reply)
    from langchain.chat_models import init_chat_model  # slow to import

    return init_chat_model(name, timeout=60)
