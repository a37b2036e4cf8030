"""The shop's data. It stands in for your order system."""

from dataclasses import dataclass

from agentpatterns import PatternState

STATUSES = ("processing", "shipped", "delivered", "cancelled", "refunded")


class Conversation(PatternState):
    customer: str  # from your sign-in, never from a model


@dataclass(frozen=True)
class Order:
    id: str
    customer: str
    item: str
    dollars: int
    status: str


ORDERS = [
    Order("ORD-1001", "ana", "headphones", 89, "shipped"),
    Order("ORD-1002", "ana", "monitor", 349, "delivered"),
    Order("ORD-1003", "ana", "router", 200, "processing"),
    Order("ORD-2001", "ben", "keyboard", 59, "delivered"),
]

GUIDES = {
    "headphones": "To pair or reset them, hold the power button until the light blinks blue.",
    "monitor": "If there is no picture, reseat the cable and choose its port under Menu > Input.",
    "router": "Unplug it for 30 seconds. If the light stays red, hold Reset for 10 seconds.",
    "keyboard": "Charge it for an hour, then hold Fn and 1 to pair it again.",
}


def find_order(customer: str, number: str) -> Order | None:
    """One of the customer's own orders, however its number is written."""
    order_id = "ORD-" + "".join(filter(str.isdigit, number))
    return next((o for o in ORDERS if (o.id, o.customer) == (order_id, customer)), None)
