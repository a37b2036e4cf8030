"""Label reviews in parallel and count the labels, although one review cannot be read.

A keyword stands in for the model's judgement.
For a real model, pass a chat model to `build`.
"""

from collections import Counter

from agentpatterns import make_map_reduce
from agentpatterns.testing import ScriptedChatModel

REVIEWS = ["I love the rye.", "The scone was stale.", "", "Lovely plum cake."]


def build(model):
    def label(review):
        if not review:
            raise ValueError("the review is empty")
        reply = model.invoke(f"Reply with one word, positive or negative: {review}")
        return reply.text.strip(" .\n").lower()

    def count(labels):
        return dict(Counter(labels))

    return make_map_reduce(label, count, max_concurrency=4, on_error="collect")


def scripted():
    return ScriptedChatModel(
        lambda messages: "negative" if "stale" in messages[-1].text else "positive"
    )


def show(tally):
    state = tally.invoke({"items": REVIEWS})
    print(state["result"])
    print(state["outcome"]["status"], state["outcome"]["errors"])


if __name__ == "__main__":
    print("Scripted: the model's replies.\n")
    show(build(scripted()))
