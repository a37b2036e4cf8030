"""The refund rules, as a plain LangGraph graph that has its own keys and knows of no manager."""

import operator
import re
from typing import Annotated, Any, TypedDict

from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph

from agentpatterns import idempotency_key
from examples.bakery import limits
from examples.bakery.ledger import Ledger
from examples.bakery.shop import ORDER_ID, ORDERS, Order, order_ids_in

WHICH_ORDER = "Which order should I refund? Please send one order number from your receipt."
POLICY = (
    "I have not started a refund. If something is wrong with an order we refund it in full, and a "
    f"manager approves anything above Rs {limits.REFUND_WITHOUT_MANAGER}. "
    'To ask for one, send "refund" and the order number.'
)

_MONEY_BACK = r"(?:refund|reimburse(?:ment)?|(?:money|cash|pay me) back|return my money)\b"
_REQUEST = re.compile(
    rf"""(?: ^\W*(?:(?:please|pls|kindly|just|yes|ok|okay|then|also|full|a)\W+)*
      | \b(?:want|need|like|expect|demand|request(?:ing)?|give|issue|process|send|please
        |(?:can|could|may)\ (?:i|we)|(?:can|could|will|would)\ (?:you|u))\b.{{0,40}}?\b
    ){_MONEY_BACK.replace(" ", "[ ]")}""",
    re.VERBOSE,
)
_DOUBT = re.compile(
    r"""n['\u2019]t\b|\b(?:no|not|never|dont|without|instead|rather|stop|cancel\ (?:the|my)\ refund
    |if|unless|whether|maybe|might|later|policy|rules?|terms|status|already|yet|know|about|explain
    |how|what|when|where|why)\b""",
    re.VERBOSE,
)
_SECOND_THOUGHTS = re.compile(
    r"\b(?:if|unless|in case|never ?mind|actually|wait|kidding|not yet)\b"
)


def asks_for_refund(message: str) -> bool:
    """Whether a clause plainly asks. A missed request costs a message, a false one costs money."""
    text = " ".join(ORDER_ID.sub(" ", message).casefold().replace("\n", ".").split())
    clauses = [c for c in re.split(r"[.,;!?]| and | but | so ", text) if re.search(_MONEY_BACK, c)]
    return (
        any(map(_REQUEST.search, clauses))
        and not any(map(_DOUBT.search, clauses))
        and not _SECOND_THOUGHTS.search(text)
    )


def requested_order(message: str) -> Order | str:
    """The order that `message` asks to have refunded, or else the reply that says why none is."""
    if not asks_for_refund(message):
        return POLICY
    ids = order_ids_in(message)
    if len(ids) != 1:
        return WHICH_ORDER
    return ORDERS.get(ids[0]) or f"I cannot find order {ids[0]}, so I have refunded nothing."


class Claim(TypedDict):
    message: str
    reply: str
    log: Annotated[list[str], operator.add]


def refund_desk(ledger: Ledger) -> CompiledStateGraph[Any]:
    def check(claim: Claim) -> dict[str, Any]:
        order = requested_order(claim["message"])
        if isinstance(order, str):
            return {"reply": order, "log": ["nothing to pay"]}
        return {"log": [f"found {order.id}"]}

    def pay(claim: Claim) -> dict[str, Any]:
        order = ORDERS[order_ids_in(claim["message"])[0]]
        if ledger.pay(order.id, order.price, idempotency_key()):
            return {"reply": f"I have refunded Rs {order.price:,} for {order.id}.", "log": ["paid"]}
        return {"reply": f"{order.id} has already been refunded.", "log": ["paid before"]}

    graph = StateGraph(Claim).add_node(check).add_node(pay).add_edge(START, "check")
    graph.add_conditional_edges("check", lambda c: END if "reply" in c else "pay", ["pay", END])
    return graph.compile()
