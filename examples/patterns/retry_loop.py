"""Have a model rewrite a slogan until it passes two checks.

The drafts are scripted. The checks really run.
For a real model, pass a chat model to `build`.
"""

from agentpatterns import checks, make_retry_loop
from agentpatterns.testing import ScriptedChatModel


def fits_the_sign(text, state):
    if len(text) > 30:
        return f"That is {len(text)} characters. Use 30 at most."
    return None


def build(model):
    return make_retry_loop(
        model,
        [fits_the_sign, checks.forbid("best", "cheapest")],
        system_prompt="You write slogans. Reply with the slogan alone.",
        max_attempts=3,
        on_exhausted="No slogan passed.",
    )


def scripted():
    return ScriptedChatModel(
        [
            "The best bread in town, baked fresh every morning",
            "The best bread in town",
            "Baked before you wake",
        ]
    )


def show(writer):
    state = writer.invoke({"messages": "Write a slogan for a bakery."})
    print([message.text for message in state["messages"]])
    print(state["outcome"])


if __name__ == "__main__":
    print("Scripted: the model's replies.\n")
    show(build(scripted()))
