"""Use a graph that knows nothing of `messages` as a step in a conversation.

The ticket's title is scripted.
For a real model, pass a chat model to `build`.
"""

from typing import TypedDict

from langgraph.graph import START, StateGraph

from agentpatterns import wrap_foreign_subgraph
from agentpatterns.testing import ScriptedChatModel


class Ticket(TypedDict):
    complaint: str
    title: str
    receipt: str


def ticket_desk(model):
    """Another team's graph, with its own keys."""

    def name(ticket):
        prompt = f"Reply with a title of three words for: {ticket['complaint']}"
        return {"title": model.invoke(prompt).text}

    def file(ticket):
        return {"receipt": f"Filed as: {ticket['title']}"}

    return StateGraph(Ticket).add_sequence([name, file]).add_edge(START, "name").compile()


def build(model):
    return wrap_foreign_subgraph(
        ticket_desk(model),
        to_child=lambda state: {"complaint": state["messages"][-1].text},
        from_child={"messages": "receipt"},
    )


def scripted():
    return ScriptedChatModel(["Cake arrived squashed"])


def show(complaints):
    state = complaints.invoke({"messages": "My cake came flat as a pancake."})
    print(state["messages"][-1].text)
    print(sorted(state))


if __name__ == "__main__":
    print("Scripted: the model's replies.\n")
    show(build(scripted()))
