"""Plan three steps, two of which run together, and answer from their results.

The model's replies are scripted, so this needs no key. For a real model, pass its name to `build`,
such as "openai:NAME".
"""

import json

from agentpatterns import Route, make_planner
from agentpatterns.testing import ScriptedChatModel

STOCK = {"rye": 4, "scones": 30}


def count(state):
    task = state["messages"][-1].text.lower()
    return ", ".join(f"{left} {item}" for item, left in STOCK.items() if item in task)


def reserve(state):
    print(state["messages"][-1].text)
    return "Reserved."


def build(model):
    agents = {
        "stock": Route(count, "Counts what is left of an item."),
        "orders": Route(reserve, "Reserves items."),
    }
    return make_planner(model, agents, system_prompt="You work for a bakery.")


def scripted():
    steps = [
        {"id": "a", "agent": "stock", "task": "Count the rye.", "needs": []},
        {"id": "b", "agent": "stock", "task": "Count the scones.", "needs": []},
        {"id": "c", "agent": "orders", "task": "Reserve them all.", "needs": ["a", "b"]},
    ]
    return ScriptedChatModel([json.dumps({"steps": steps}), "4 rye and 30 scones are yours."])


def show(planner):
    state = planner.invoke({"messages": "I will take all the rye and scones."})
    print(state["messages"][-1].text, state["outcome"]["status"])


if __name__ == "__main__":
    print("Scripted: the model's replies.\n")
    show(build(scripted()))
