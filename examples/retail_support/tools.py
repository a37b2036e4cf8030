"""What the specialists can do. A tool sees only the orders of the customer who is signed in."""

from langchain_core.tools import ToolException
from langgraph.prebuilt import ToolRuntime

from agentpatterns import idempotency_key

from .shop import GUIDES, Order, find_order

REFUNDS = ("refunds",)  # in the store, which stands in for a payment service


def get_order(order_id: str, runtime: ToolRuntime) -> str:
    """Look up an order's status, item and price."""
    order = _own_order(order_id, runtime)
    status = "refunded" if runtime.store.get(REFUNDS, order.id) else order.status
    return f"{order.id} is {status} ({order.item}, ${order.dollars})."


def refund(order_id: str, runtime: ToolRuntime) -> str:
    """Refund an order in full. Call it only if the customer has asked for that."""
    order, key = _own_order(order_id, runtime), idempotency_key()
    paid = runtime.store.get(REFUNDS, order.id)
    if paid and paid.value["key"] != key:  # with the same key, this is a replay after a crash
        return f"{order.id} is refunded already, so nothing more was paid."
    runtime.store.put(REFUNDS, order.id, {"dollars": order.dollars, "key": key})
    return f"{order.id} is refunded: ${order.dollars} is on its way back."


def get_guide(product: str) -> str:
    """Get the troubleshooting guide for a product."""
    guides = [guide for name, guide in GUIDES.items() if name in product.lower()]
    if not guides:
        raise ToolException(f"There are guides only for: {', '.join(GUIDES)}.")
    return " ".join(guides)


def _own_order(order_id: str, runtime: ToolRuntime) -> Order:
    if order := find_order(runtime.state["customer"], order_id):
        return order
    raise ToolException(f"This account has no order {order_id}.")
