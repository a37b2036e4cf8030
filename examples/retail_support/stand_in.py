"""English keywords play the scope gate, the supervisor and the specialists, and the judge passes
everything. The first draft about ORD-1003 is wrong on purpose, so that a check catches it."""

import json
import re
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage

from agentpatterns.testing import tool_call

from . import policy
from .shop import GUIDES

CANNOT = (
    "The stand-in model cannot answer that. It can look up an order by its number, act on "
    f'"refund" and a number, or give the guide for one of these: {", ".join(GUIDES)}.'
)
NOT_APPROVED = "That refund was not approved, so nothing was paid."

_SENT_BACK = "That reply was not sent"
_NUMBER = re.compile(r"(?<![$\d])\d{4}\b")
_SHOP = r"order|ord\b|refund|money|charg|bill|deliver|ship|parcel|return|broken|hello|hi\b|thank"
_FAULT = r"no\b|not\b|\w+n't|broken|pair|reset|fix|help|problem|stopped|keeps|red\b|dead"
# Money moves only on a sentence that is a plain request and nothing else.
_REFUND = re.compile(
    r"(?:(?:hi|hello|please|(?:can|could) (?:you|i (?:get|have))|i (?:want|need|would like)"
    r"|i'd like|a)\W+)*refund(?:\W+(?:me|my|for|of|on|and|orders?|please|(?:ord\W?)?\d{4}))+\W*",
    re.IGNORECASE,
)
_DOUBT = r"don'?t|do not|never|wait|actually|unless|if\b|cancel"


def reply(messages: list[BaseMessage]) -> Any:
    system, said = messages[0].text, [m.text for m in messages if m.type == "human"]
    if policy.SCOPE in system:
        return _scope_verdict(json.loads(said[-1])["under_review"][-1])
    if policy.POLICY in system:
        return "PASS"
    asked = [m for m in messages if m.type == "human" and not m.text.startswith(_SENT_BACK)][-1]
    results = [m for m in messages[messages.index(asked) :] if isinstance(m, ToolMessage)]
    if policy.SUPERVISOR in system:
        is_sent_back = any(text.startswith(_SENT_BACK) for text in said)
        return _supervise(asked.text, results, is_careful=is_sent_back)
    return _read_out(results) if results else _tool_calls(said[-1])


def _scope_verdict(message: str) -> str:
    is_for_shop = _NUMBER.search(message) or mentions("|".join([_SHOP, *GUIDES]), message)
    return "PASS" if is_for_shop else "FAIL: It has none of the stand-in's keywords."


def _supervise(message: str, reports: list[ToolMessage], *, is_careful: bool) -> Any:
    if not reports and (tasks := _tasks(message)):
        return [tool_call(agent, task=task) for agent, task in tasks.items()]
    text = " ".join(re.sub(r"^\[.*\]\n", "", report.text) for report in reports)
    if not is_careful:
        text = text.replace("ORD-1003 is processing", "ORD-1003 is delivered")
    resolved = bool(reports) and all(report.status == "success" for report in reports)
    return json.dumps({"message": text or CANNOT, "resolved": resolved and text != NOT_APPROVED})


def _tasks(message: str) -> dict[str, str]:
    requests = [s for s in re.split(r"(?<=[.!?])\s+", message.strip()) if _REFUND.fullmatch(s)]
    refunds = [] if mentions(_DOUBT, message) else _NUMBER.findall(" ".join(requests))
    others = [number for number in _NUMBER.findall(message) if number not in refunds]
    if mentions("refund", message) and not refunds:
        return {}
    products = [name for name in GUIDES if mentions(name, message) and mentions(_FAULT, message)]
    wanted = [
        ("orders", "get_order", others),
        ("billing", "refund", refunds),
        ("technical", "get_guide", products),
    ]
    return {agent: " ".join([tool, *dict.fromkeys(what)]) for agent, tool, what in wanted if what}


def _tool_calls(task: str) -> list[Any]:
    tool, *things = task.split()
    argument = "product" if tool == "get_guide" else "order_id"
    return [tool_call(tool, **{argument: thing}) for thing in things]


def _read_out(results: list[ToolMessage]) -> str:
    texts = (NOT_APPROVED if "rejected" in result.text else result.text for result in results)
    return " ".join(dict.fromkeys(texts))


def mentions(words: str, text: str) -> bool:
    return re.search(rf"\b(?:{words})", text, re.IGNORECASE) is not None
