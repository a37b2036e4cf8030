"""English keywords route, refine searches and plan, and articles are quoted as they are. Where no
keyword fits, the reply says what the desk can do."""

import json
import re
from typing import Any, get_args

from langchain_core.messages import BaseMessage

from agentpatterns.testing import tool_call

from .systems import ARTICLES, Service
from .team import LIBRARIAN, TECHNICIAN
from .tool import NOT_APPROVED, PLANNER

CANNOT = f"The stand-in model cannot answer that. It has articles on: {', '.join(ARTICLES)}."

_SYNONYMS = {
    "vpn": "remote|from home",
    "wifi": "wi-fi|wireless|internet",
    "printer": "print",
    "install": "software|program",
    "guest": "visitor",
}
_TOOLS = {
    "reset_password": "reset|forgot|locked out",
    "grant_access": "(give|grant|need|want|have|get).{0,20}access",
    "check_status": r"status|down\b|outage|is .{0,20}(up|working)\b",
}


def reply(messages: list[BaseMessage]) -> Any:
    system, last = messages[0].text, messages[-1].text
    if LIBRARIAN in system or TECHNICIAN in system:
        return _act_in_team(messages, is_technician=TECHNICIAN in system)
    if PLANNER in system:
        return json.dumps(_plan(last))
    if notes := re.findall(r"<note>\n\[\d+\] (.*?)\n</note>", last):
        return " ".join(notes)
    if "<query>" in last:
        return " ".join(_topics(last)) or "help"
    if "<message>" in last:  # asked to make a follow-up stand alone, it repeats it
        return last.rpartition("<message>")[2].removesuffix("</message>").strip()
    if _plan(last)["tool"]:
        return "request"
    return "question" if _topics(last) or mentions("how|what|where", last) else "I cannot tell."


def _topics(text: str) -> list[str]:
    return [topic for topic, words in _SYNONYMS.items() if mentions(f"{topic}|{words}", text)]


def _plan(message: str) -> dict[str, str | None]:
    """A tool and a service, each only if exactly one is asked for."""
    tools = [tool for tool, words in _TOOLS.items() if mentions(words, message)]
    services = [service for service in get_args(Service) if mentions(service, message)]
    is_clear = len(tools) == 1 and not mentions(
        r"don'?t (give|grant|reset|need|want)|do not|never", message
    )
    return {
        "tool": tools[0] if is_clear else None,
        "service": services[0] if len(services) == 1 else None,
    }


def _act_in_team(messages: list[BaseMessage], *, is_technician: bool) -> Any:
    last = messages[-1]
    if last.type == "tool" and not (last.name or "").startswith("transfer_to_"):
        if last.name == "search_articles":
            return " ".join(a for a in ARTICLES.values() if a in last.text) or CANNOT
        return NOT_APPROVED if last.status == "error" else last.text
    asked = next(message.text for message in reversed(messages) if message.type == "human")
    plan = _plan(asked)
    if not all(plan.values()):
        if is_technician:
            return tool_call("transfer_to_librarian")
        return tool_call("search_articles", query=" ".join(_topics(asked)))
    if is_technician:
        return tool_call(plan["tool"], service=plan["service"])
    return tool_call("transfer_to_technician")


def mentions(words: str, text: str) -> bool:
    return re.search(rf"\b(?:{words})", text, re.IGNORECASE) is not None
