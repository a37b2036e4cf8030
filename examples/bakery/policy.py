"""What the bot may say, and how it signs."""

import re
from typing import Any

from agentpatterns import checks

TEAMMATE = "I have passed this to a teammate, who will reply here soon."

# Each branch that uses a model checks this itself, so that a slip costs only that branch's part of
# the reply. The words are whole, so "non-refundable" passes.
no_money_back = checks.forbid(
    re.compile(r"\b(?:refund(?:s|ed|ing)?|reimburs\w+|money\W+back)\b", re.IGNORECASE)
)

# The exit checks this, as it holds for every branch.
no_card_details = checks.forbid("card number", "CVV", "OTP", "UPI PIN")


def sign(reply: str, state: Any) -> str:
    return f"{reply}\n\n- Team Crumb"
