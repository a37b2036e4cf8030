"""Store information: a plain function, as no model is needed to read out a table."""

from agentpatterns import PatternState, Route, with_budget

from . import limits
from .shop import STORES, stores_in

DESCRIPTION = "Opening hours, holidays, addresses and phone numbers of the stores"
EXAMPLES = [
    "What time do you open?",
    "When does the Baner shop close?",
    "What are Aundh's timings at the weekend?",
    "Can I drop in at nine tonight?",
    "Are you open on public holidays?",
    "Will you be closed for Christmas or New Year?",
    "Is the shop working during the festival?",
    "Will the shops be open on Eid or Dussehra?",
    "What is the address of the Aundh branch?",
    "Where is your bakery located?",
    "What is the store's phone number?",
    "How do I contact you by telephone?",
]


def store_info(state: PatternState) -> str:
    stores = stores_in(state["messages"][-1].text) or STORES
    lines = [f"{s.name} ({s.address}, {s.phone}) is usually open {s.hours}." for s in stores]
    # Said every time, because no list of holidays is complete.
    return "\n".join(
        [*lines, "Hours can differ on holidays, so please call the store about those."]
    )


def store_info_route() -> Route:
    return Route(with_budget(store_info, limits.NO_MODEL), DESCRIPTION, examples=EXAMPLES)
