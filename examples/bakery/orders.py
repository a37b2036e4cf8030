"""Orders: a tool agent that can look things up, and can change nothing."""

import re

from langchain_core.language_models import BaseChatModel
from langchain_core.tools import ToolException, tool

from agentpatterns import Route, checks, make_guardrails, make_tool_agent_subgraph

from . import limits, policy
from .shop import ORDERS, STORES, order_ids_in, stores_in

DESCRIPTION = "Where an order is, when it will arrive, swapping it, and what is in stock"
EXAMPLES = [
    "Where is my order?",
    "Where is CR-2210?",
    "Where has #3187 got to?",
    "CR-2754 was supposed to be here by five",
    "Can you track CR-2210 for me?",
    "What is the status of order #3187?",
    "My delivery has not arrived yet",
    "What time will my cake get here?",
    "CR-2754 is running late, any update?",
    "Has it been dispatched?",
    "How far away is the delivery rider?",
    "Can I swap my order for a different cake?",
    "Could you send a replacement instead?",
    "Which cakes do you have in stock?",
    "Is anything available at the Baner store today?",
    "Do you have any truffle cake at the moment?",
    "Have you got brownies at Aundh?",
    "Is the red velvet sold out?",
    "Do you sell muffins?",
    "What is still on the shelves at Baner?",
    "The birthday cake that I ordered has not come",
    "Is my plum cake on its way?",
    "Switch CR-2210 to the truffle cake",
    "I cannot wait that long, what else could I have?",
]

PROMPT = """You answer questions about orders for Crumb & Co., a bakery. Be brief and warm.
Look up every order that you mention. Offer a swap only from the stock of that order's store.
Never mention refunds, and say nothing about allergens: colleagues handle both."""


@tool
def get_order(order_id: str) -> str:
    """Look up an order's item, store, status and arrival time. An id looks like CR-1234."""
    for known in order_ids_in(order_id):
        if order := ORDERS.get(known):
            return (
                f"{order.id} ({order.item}, Rs {order.price:,}, from {order.store}) "
                f"is {order.status}, and is expected {order.eta}."
            )
    raise ToolException(f"I cannot find {order_id}. Please check the number on the receipt.")


@tool
def check_stock(store: str) -> str:
    """List what a store has in stock now. The stores are Baner and Aundh."""
    if not (named := stores_in(store)):
        raise ToolException(f"The stores are {' and '.join(s.name for s in STORES)}.")
    return " ".join(f"In stock at {s.name}: {', '.join(s.stock)}." for s in named)


def orders_route(model: BaseChatModel) -> Route:
    agent = make_tool_agent_subgraph(
        model,
        [get_order, check_stock],
        system_prompt=PROMPT,
        max_model_calls=limits.ORDER_MODEL_CALLS,
        on_exhausted=policy.TEAMMATE,
    )
    products = [re.sub(r" \d+k?g$", "", item) for store in STORES for item in store.stock]
    guarded = make_guardrails(
        agent,
        output_checks=[
            policy.no_money_back,
            checks.grounded_in_tools(r"(?i)\bCR\W?\d+"),
            checks.grounded_in_tools(f"(?i){'|'.join(products)}"),
        ],
        max_attempts=limits.ORDER_ATTEMPTS,
        on_blocked="A teammate will check on your order and reply here soon.",
    )
    return Route(guarded, DESCRIPTION, examples=EXAMPLES)
