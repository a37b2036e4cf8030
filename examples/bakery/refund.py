"""Refunds: the refund desk's graph, wrapped, behind a manager's approval."""

import re
from typing import Literal, NotRequired, TypeAlias

from agentpatterns import (
    PatternState,
    Route,
    make_approval_gate,
    with_budget,
    wrap_foreign_subgraph,
)

from . import limits
from .consent import asks_for_refund
from .ledger import Ledger
from .refund_desk import WHICH_ORDER, refund_desk, requested_order
from .shop import ORDER_ID, Order, order_ids_in

DESCRIPTION = "Refunds: asking for money back, and questions about the refund policy"
EXAMPLES = [
    "I want a refund",
    "Please refund order CR-2210",
    "Give me my money back for #3187",
    "The cake was stale and damaged, I would like to be reimbursed",
    "CR-2754 came crushed. Can I get a refund?",
    "How do refunds work?",
    "Is my payment refundable?",
    "The plum cake arrived spoiled",
    "My order was smashed and melted",
]

# With "pending" the chat goes on while a refund waits. With "interrupt" the run pauses.
ApprovalMode: TypeAlias = Literal["pending", "interrupt"]

_FILLER = re.compile(
    r"\b(?:it|s|its|is|was|the|my|for|order|id|number|one|oh|ok|sorry|please|thanks)\b|\W"
)


class RefundState(PatternState):
    order_id: NotRequired[str]  # set only for the run that a manager has approved


def answers_which_order(state: PatternState) -> bool:
    """Whether we asked which order, and got an id and nothing else: so no second intent."""
    texts = [message.text for message in state["messages"][-2:]]
    if len(texts) < 2 or WHICH_ORDER not in texts[0] or not order_ids_in(texts[1]):
        return False
    return not _FILLER.sub("", ORDER_ID.sub("", texts[1].strip()).casefold())


def claim_of(state: RefundState) -> str:
    """What the desk is asked. After an approval, that is exactly what the manager saw."""
    if approved := state.get("order_id"):
        return f"Refund {approved}"
    asked = state["messages"][-1]
    if answers_which_order(state):
        return f"Refund {' '.join(order_ids_in(asked.text))}"
    # Words that went to another route, such as "if it is late", may take the request back.
    whole: str = asked.response_metadata.get("whole_message", asked.text)
    return asked.text if asks_for_refund(whole) else whole


def refund_route(ledger: Ledger, mode: ApprovalMode) -> Route:
    def needs_manager(state: RefundState) -> bool:
        order = requested_order(claim_of(state))
        if not isinstance(order, Order) or order.id in ledger.paid():
            return False  # the desk will say why there is nothing to pay
        return order.price > limits.REFUND_WITHOUT_MANAGER

    desk = wrap_foreign_subgraph(
        refund_desk(ledger),
        to_child=lambda state: {"message": claim_of(state)},
        from_child={"messages": "reply"},
        state_schema=RefundState,
    )
    gate = make_approval_gate(
        desk,
        when=needs_manager,
        describe=lambda state: {"order_id": order_ids_in(claim_of(state))[0]},
        mode=mode,
        on_pending="A manager needs to approve that refund. I have asked, and will tell you here.",
        on_rejected="I am sorry, the manager did not approve your refund.",
        name="refund",
    )
    step = with_budget(gate, limits.NO_MODEL)
    return Route(step, DESCRIPTION, examples=EXAMPLES, when=answers_which_order)
