"""screen -> approve, if the screen has concerns -> send."""

import re
from typing import Any

from langchain_core.messages import AIMessage
from langgraph.graph.state import CompiledStateGraph

from agentpatterns import make_approval_gate, make_pipeline

from .limits import Limits, calls_no_model
from .state import Ticket

BEING_CHECKED = "A technician is checking my answer. It will appear here."
WITHHELD = "A technician has withheld my answer. Please call the help desk."

CONCERNS = {
    "it may give away a secret": r"\b(password|passcode|token|secret)",
    "it is about privileges": r"\b(admin|access)",
}


def screen(state: Ticket) -> dict[str, Any]:
    draft = state["draft"]
    return {"concerns": [why for why, words in CONCERNS.items() if re.search(words, draft, re.I)]}


def send(state: Ticket) -> dict[str, Any]:
    return {"messages": [AIMessage(state["draft"])], "draft": None}


def discard(state: Ticket) -> dict[str, Any]:
    return {"messages": [AIMessage(WITHHELD)], "draft": None}


def build_delivery(limits: Limits) -> CompiledStateGraph[Any]:
    # Each request keeps its own copy of the draft, so later turns cannot change what is sent.
    approve = make_approval_gate(
        calls_no_model(send),
        when=lambda state: bool(state["concerns"]),
        describe=lambda state: {"draft": state["draft"], "concerns": state["concerns"]},
        mode="pending",
        expires_after=limits.approval_seconds,
        on_pending=BEING_CHECKED,
        on_rejected=calls_no_model(discard),
        name="send",
    )
    return make_pipeline(
        {"screen": calls_no_model(screen), "approve": approve}, state_schema=Ticket
    )
