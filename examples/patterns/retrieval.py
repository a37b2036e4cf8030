"""Answer allergy questions from notes, with a citation, or abstain.

The answer is scripted. The search and the check of citations really run.
For a real model, pass a chat model to `build`.
"""

from agentpatterns import make_retrieval_branch
from agentpatterns.testing import ScriptedChatModel

NOTES = {
    "brownie": "Brownies contain walnuts, eggs and butter.",
    "scone": "Scones contain milk and wheat.",
}


def search(query):
    return [note for item, note in NOTES.items() if item in query.lower()]


def build(model):
    return make_retrieval_branch(
        model,
        search,
        max_searches=1,
        require_citations=True,
        on_abstain="I cannot confirm that. Please call the shop.",
    )


def scripted():
    return ScriptedChatModel(["Yes, they contain walnuts [1]."])


def show(allergy):
    for question in ["Do brownies have nuts?", "Do blondies have nuts?"]:
        state = allergy.invoke({"messages": question})
        outcome = state["outcome"]
        sources = [source.page_content for source in outcome["sources"]]
        print(f"> {question}\n{state['messages'][-1].text}")
        print(outcome["status"], outcome["reason"], sources, end="\n\n")


if __name__ == "__main__":
    print("Scripted: the model's replies.\n")
    show(build(scripted()))
