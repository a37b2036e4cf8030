"""The refund rules, as a plain LangGraph graph that has its own keys and knows of no manager."""

import operator
from typing import Annotated, Any, TypedDict

from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph

from agentpatterns import idempotency_key

from . import limits, policy
from .consent import asks_for_refund, has_doubts, is_for_less_than_an_order
from .ledger import Ledger
from .shop import ORDERS, Order, order_ids_in

WHICH_ORDER = "Which order should I refund in full? Please send one order number from your receipt."
POLICY = (
    "This message has not started a refund, or changed one that you asked for earlier. "
    "If something is wrong with an order we refund it in full, and a "
    f"manager approves anything above Rs {limits.REFUND_WITHOUT_MANAGER}. "
    'To ask for one, send "refund" and the order number.'
)
UNCLEAR = f"This message has not started a refund. {policy.TEAMMATE}"


def requested_order(message: str) -> Order | str:
    """The order that `message` asks to have refunded, or else the reply that says why none is."""
    if is_for_less_than_an_order(message):
        return policy.TEAMMATE  # the desk pays only for whole orders, however a claim reaches it
    if not asks_for_refund(message):
        return POLICY if has_doubts(message) else UNCLEAR
    ids = order_ids_in(message)
    if len(ids) != 1:
        return WHICH_ORDER
    return ORDERS.get(ids[0]) or f"I cannot find order {ids[0]}, so I have refunded nothing."


class Claim(TypedDict):
    message: str
    reply: str
    log: Annotated[list[str], operator.add]


def refund_desk(ledger: Ledger) -> CompiledStateGraph[Any]:
    def check(state: Claim) -> dict[str, Any]:
        order = requested_order(state["message"])
        if isinstance(order, str):
            return {"reply": order, "log": ["nothing to pay"]}
        return {"log": [f"found {order.id}"]}

    def pay(state: Claim) -> dict[str, Any]:
        order = ORDERS[order_ids_in(state["message"])[0]]
        if ledger.pay(order.id, order.price, idempotency_key()):
            return {"reply": f"I have refunded Rs {order.price:,} for {order.id}.", "log": ["paid"]}
        return {"reply": f"{order.id} has already been refunded.", "log": ["paid before"]}

    graph = StateGraph(Claim)
    graph.add_node(check)
    graph.add_node(pay)
    graph.add_edge(START, "check")
    graph.add_conditional_edges("check", lambda s: END if "reply" in s else "pay", ["pay", END])
    return graph.compile()
