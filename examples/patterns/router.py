"""Route each message by a rule or a model, and answer two questions asked at once.

Without --model, the labels are scripted. The routes are fixed replies either way.
"""

# --8<-- [start:example]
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
    # --8<-- [end:example]


if __name__ == "__main__":
    from examples.patterns._command_line import main

    main("router", __doc__, scripted(), lambda model: show(build(model)))
