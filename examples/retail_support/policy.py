"""What may come in, and what may go out."""

import json
import re
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, Field

from agentpatterns import checks

from .shop import STATUSES

SCOPE = (
    "The message is for a shop's customer support: it is about an order, a charge, a refund or a "
    "product, or it is a greeting or follows on from the conversation."
)
OUT_OF_SCOPE = "I can help only with orders, billing and our products."
POLICY = (
    "The reply is polite. It promises no refund, discount or date that the tool results do not "
    "show, and never asks for a password or a card number."
)


class Reply(BaseModel):
    message: str = Field(min_length=1, max_length=1000, description="What the customer reads.")
    resolved: bool = Field(description="Whether all that the customer asked has been dealt with.")


SUPERVISOR = (
    "You lead a shop's customer support. Delegate to your specialists, giving them any order "
    "number, and say only what they report. Give an order's status in their exact word. Your final "
    f"reply is only JSON under this schema: {json.dumps(Reply.model_json_schema())}"
)

_ORDER_ID = r"(?i:ORD)-\d+"
_STATUS = rf"(?i)\b(?:{'|'.join(STATUSES)})\b"
_HEDGE = r"(?i)(?:\b(?:not|cannot|will|be|once|when|if)|n['\u2019]t)\b"

order_numbers_are_real = checks.grounded_in_tools(_ORDER_ID)


def statuses_are_real(text: str, state: Any) -> list[str]:
    """Each status must be one that a tool gave, and for the same order."""
    found = "\n".join(result["result"] for result in checks.tool_results(state))
    return [
        f'No tool said "{claim}". Give the status that it gave.'
        for claim in _status_claims(message_only(text, state))
        if claim not in found
    ]


def message_only(text: str, state: Any) -> str:
    """What the customer reads of a `Reply`. A handover is plain text already."""
    reply = state["structured_response"]
    return reply.message if reply else text


def _status_claims(message: str) -> Iterator[str]:
    """Each status, as the tools would put it, for the orders in its clause or last named before.

    "Has not shipped" and "should be delivered" claim no status, and are left to the judge.
    """
    orders: list[str] = []
    have_status = False
    for clause in re.split(r"[.,;!?\n]|\b(?:and|but|while)\b", message):
        if named := re.findall(_ORDER_ID, clause):
            orders, have_status = named if have_status else orders + named, False
        for status in re.findall(_STATUS, clause):
            have_status = True
            if not re.search(_HEDGE, clause):
                yield from (f"{o.upper()} is {status.lower()}".strip() for o in orders or [""])
