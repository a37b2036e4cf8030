"""Ticket triage: the model classifies as JSON, Python routes, and a human overrides all.

ticket -> {intent, priority, requires_human} -> human | on_call | billing | technical | general

python -m examples.ticket_triage
python -m examples.ticket_triage "I was charged twice" --model openai:NAME
"""

from typing import Any, Literal

from langchain_core.language_models import BaseChatModel
from langgraph.graph.state import CompiledStateGraph
from pydantic import BaseModel, Field

from agentpatterns import PatternState, Route, make_router
from examples._command import Parser, run, text
from examples._model import model_or_stand_in
from examples.stand_ins import ticket_triage as stand_in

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


def main() -> None:
    parser = Parser("ticket_triage", __doc__)
    parser.add_argument("tickets", nargs="*", type=text, default=TICKETS, metavar="TICKET")
    args = parser.parse_args()
    triage = build(model_or_stand_in(args, stand_in))
    for ticket in args.tickets:
        result = triage.invoke({"messages": ticket})
        print(">", ticket)
        print(f"[{result['structured_response'] or 'not classified'}]")
        print(result["messages"][-1].text, end="\n\n")


if __name__ == "__main__":
    run(main)
