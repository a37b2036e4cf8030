"""A few rules that play the orders agent's chat model when there is no real one."""

import re
from typing import Any, Self
from uuid import uuid4

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolCall, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from .shop import ORDER_ID, STORES, Store, stores_in

_SWAP = re.compile(
    r"\b(?:instead|else|swap|switch|change|exchange|replace|substitut|alternativ|different|other"
    r"|another|options)",
    re.IGNORECASE,
)
_STOCK = re.compile(r"\b(?:stock|availab|sell|sold|left|(?:you|u) (?:have|got))", re.IGNORECASE)


class RuleBasedModel(BaseChatModel):
    """Looks up the orders that were named, then any stock, and reads out the results."""

    @property
    def _llm_type(self) -> str:
        return "rule-based"

    def bind_tools(self, tools: Any, **kwargs: Any) -> Self:
        return self

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=_reply(messages))])


def _reply(messages: list[BaseMessage]) -> AIMessage:
    asked = [n for n, message in enumerate(messages) if isinstance(message, HumanMessage)]
    questions = [messages[n].text.strip() for n in asked]
    results = [message for message in messages[asked[-1] :] if isinstance(message, ToolMessage)]
    found = "\n".join(result.text for result in results)

    if not results and (ids := _orders_meant(questions)):
        return _calls("get_order", [{"order_id": order_id} for order_id in ids])
    has_stock = any(result.name == "check_stock" for result in results)
    if not has_stock and (stores := _stores_meant(questions[-1], found)):
        return _calls("check_stock", [{"store": store.name} for store in stores])
    return AIMessage(found or "I can check stock, or look up an order if you send me its number.")


def _orders_meant(questions: list[str]) -> list[str]:
    """The ids, as typed, in the latest message that has any. A stock question stands alone."""
    latest = questions[-1]
    is_about_stock = (_STOCK.search(latest) or stores_in(latest)) and not _SWAP.search(latest)
    for question in questions[-1:] if is_about_stock else reversed(questions):
        if ids := {match[1]: match[0] for match in ORDER_ID.finditer(question)}:
            return list(ids.values())
    return []


def _stores_meant(question: str, orders: str) -> list[Store]:
    """Whose stock to check. A swap comes from the order's own store."""
    if _SWAP.search(question) or _STOCK.search(question):
        return stores_in(orders) if orders else stores_in(question) or STORES
    return [] if orders else stores_in(question)


def _calls(tool: str, arguments: list[dict[str, str]]) -> AIMessage:
    calls = [ToolCall(name=tool, args=args, id=uuid4().hex) for args in arguments]
    return AIMessage("", tool_calls=calls)
