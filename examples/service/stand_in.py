"""English keywords play the model when there is no real one."""

import re
from typing import Any

from langchain_core.messages import BaseMessage

from agentpatterns.testing import tool_call


def reply(messages: list[BaseMessage]) -> Any:
    last = messages[-1]
    if last.type == "tool":
        return last.text
    if messages[0].text.startswith("You answer a shop's customer."):
        return tool_call("list_orders")
    if re.search(r"refund(?!ed)|money back", last.text, re.IGNORECASE):
        return "refund"
    return "orders" if re.search(r"\bord|where|\d{4}", last.text, re.IGNORECASE) else "none"
