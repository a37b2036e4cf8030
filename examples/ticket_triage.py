"""Ticket triage: the model classifies as JSON, Python routes, and a human overrides all.

ticket -> {intent, priority, requires_human} -> human | on_call | billing | technical | general

python ticket_triage.py
python ticket_triage.py "I was charged twice" --model openai:NAME
"""

import argparse
import json
import re
import sys
from typing import Any, Literal

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage
from langgraph.graph.state import CompiledStateGraph
from pydantic import BaseModel, Field

from agentpatterns import PatternState, Route, make_router
from agentpatterns.testing import ScriptedChatModel

TICKETS = [
    "My invoice shows the wrong address.",
    "The export button gives an error.",
    "Our site is down and nobody can log in!",
    "Refund this charge today, or you will hear from my lawyer.",
]
TO_A_PERSON = "A person will read this and reply."


class Triage(BaseModel):
    intent: Literal["billing", "technical", "general"]
    priority: Literal["normal", "urgent"]
    requires_human: bool = Field(description="A legal or safety matter, or they ask for a person.")


def decide(triage: Triage, state: PatternState) -> str:
    """The policy lives here, where it can be read and tested, and not in a prompt."""
    if triage.requires_human:
        return "human"
    if triage.intent == "technical" and triage.priority == "urgent":
        return "on_call"
    return triage.intent


def build(model: BaseChatModel) -> CompiledStateGraph[Any]:
    # Each fixed reply could be any step: a function that files the ticket, or a whole agent.
    return make_router(
        model,
        {
            "human": Route(TO_A_PERSON, "Whatever needs a person"),
            "on_call": Route("This goes to the engineer on call.", "Outages"),
            "billing": Route("This goes to billing.", "Invoices, charges and refunds"),
            "technical": Route("This goes to technical support.", "Errors and faults"),
            "general": Route("This goes to the front desk.", "Anything else"),
        },
        response_format=Triage,
        decide=decide,
        fallback=TO_A_PERSON,  # for a reply that is no valid Triage
    )


_INTENTS = {
    "billing": r"invoice|charg|refund|bill|pa(y|id)|subscription|receipt",
    "technical": r"error|crash|bug|down\b|outage|log ?in|password|broken|slow|not work",
    "general": r"hours|open\b|address|feedback|thank|hello",
}
_URGENT = r"urgent|asap|down\b|outage|nobody can|immediately|emergency"
_HUMAN = r"lawyer|legal|sue\b|human|person\b|manager|unsafe|injur|hacked|fraud"


def stand_in(messages: list[BaseMessage]) -> str:
    """Plays the model when there is no real one.

    English keywords classify each ticket. One that has none of them is left to a person.
    """

    def mentions(words: str) -> bool:
        return re.search(rf"\b({words})", messages[-1].text, re.IGNORECASE) is not None

    intents = [intent for intent, words in _INTENTS.items() if mentions(words)]
    if not (intents or mentions(_HUMAN)):
        return "I cannot tell."
    return json.dumps(
        {
            "intent": intents[0] if intents else "general",
            "priority": "urgent" if mentions(_URGENT) else "normal",
            "requires_human": mentions(_HUMAN),
        }
    )


def chosen_model(args: argparse.Namespace) -> BaseChatModel:
    if not args.model:
        print("Scripted: keywords classify each ticket. For a real model, pass --model.\n")
        return ScriptedChatModel(stand_in)
    from langchain.chat_models import init_chat_model  # the stand-in needs no `langchain`

    server = {"base_url": args.base_url} if args.base_url else {}
    return init_chat_model(args.model, **server)


def plain(text: object) -> str:
    """Escape the characters with which a user's or a model's text could control the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: ascii(found[0])[1:-1], str(text))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", metavar="PROVIDER:NAME", help="a real chat model to use")
    parser.add_argument("--base-url", metavar="URL", help="the model's server, if it is your own")
    parser.add_argument("tickets", nargs="*", default=TICKETS, metavar="TICKET")
    args = parser.parse_args()
    if not all(map(str.strip, args.tickets)):
        parser.error("a ticket is empty")
    triage = build(chosen_model(args))
    for ticket in args.tickets:
        result = triage.invoke({"messages": ticket})
        print(">", plain(ticket))
        print(f"[{result['structured_response'] or 'not classified'}]")
        print(result["messages"][-1].text, end="\n\n")


if __name__ == "__main__":
    sys.stdout.reconfigure(errors="backslashreplace")  # its encoding may lack a character
    try:
        main()
    except Exception as error:  # the providers' packages share no base class
        raise SystemExit(f"error: {plain(error)}") from None
