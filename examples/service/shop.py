"""The shop's orders and refunds. This stands in for your order system and payment service."""

import re
from dataclasses import dataclass

from langgraph.config import get_store

REFUNDS = ("refunds",)  # in the store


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
    Order("ORD-2001", "ben", "keyboard", 59, "delivered"),
]


def orders_of(customer: str) -> list[Order]:
    return [order for order in ORDERS if order.customer == customer]


def orders_in(text: str, customer: str) -> list[Order]:
    """The customer's own orders whose numbers are in the text."""
    numbers = re.findall(r"\d+", text)
    return [order for order in orders_of(customer) if order.id.removeprefix("ORD-") in numbers]


async def is_refunded(order: Order) -> bool:
    return await get_store().aget(REFUNDS, order.id) is not None


async def pay_back(order: Order, dollars: int, key: str) -> bool:
    """Refund an order. True if `key` is what paid it, now or before a crash.

    A store cannot check and write in one step, as your payment service must.
    """
    if paid := await get_store().aget(REFUNDS, order.id):
        return paid.value["key"] == key
    await get_store().aput(REFUNDS, order.id, {"dollars": dollars, "key": key})
    return True
