"""Take a booking over several turns, with a change of subject in between.

The model's replies are scripted, so this needs no key. For a real model, pass its name to `build`,
such as "openai:NAME".
"""

from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel, Field

from agentpatterns import Route, make_form, make_router
from agentpatterns.testing import ScriptedChatModel


class Booking(BaseModel):
    guests: int = Field(le=8, description="For how many?")
    name: str = Field(description="In whose name?")


def book(state):
    booking = state["structured_response"]
    return f"Booked for {booking.guests}, in the name of {booking.name}."


def build(model):
    routes = {
        "booking": Route(make_form(model, Booking, then=book), when="(?i)table"),
        "hours": Route("We open at 7.", when="(?i)open"),
    }
    return make_router(None, routes, fallback="Sorry?", checkpointer=InMemorySaver())


def scripted():
    return ScriptedChatModel(['{"guests": 12}', '{"guests": 6}', '{"name": "Asha"}'])


def show(desk):
    thread = {"configurable": {"thread_id": "1"}}
    for message in ["A table for twelve.", "Six, then.", "When do you open?", "Asha."]:
        state = desk.invoke({"messages": message}, thread)
        print(f"> {message}\n{state['messages'][-1].text} [{state['outcome']['status']}]")


if __name__ == "__main__":
    print("Scripted: the model's replies.\n")
    show(build(scripted()))
