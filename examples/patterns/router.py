"""Route each message by a rule or a model, and answer two questions asked at once.

The labels are scripted. The routes are fixed replies either way.
For a real model, pass a chat model to `build`.
"""

from agentpatterns import Route, make_router
from agentpatterns.testing import ScriptedChatModel


def build(model):
    return make_router(
        model,
        {
            "orders": Route("Your order is on its way.", "Where an order is"),
            "hours": Route("We open at 7.", "Opening hours"),
            "human": Route("One moment.", "Wants a person", when=r"(?i)\bmanager\b"),
        },
        fallback="A teammate will reply.",
        max_routes=2,
    )


def scripted():
    return ScriptedChatModel(["orders, hours", "none"])


def show(router):
    for message in [
        "Where is my cake, and when do you open?",
        "Get me the manager.",
        "Do you fix bicycles?",
    ]:
        state = router.invoke({"messages": message})
        print(f"> {message}\n{state['messages'][-1].text}\n{state['outcome']}\n")


if __name__ == "__main__":
    print("Scripted: the model's replies.\n")
    show(build(scripted()))
