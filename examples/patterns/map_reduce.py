"""Label reviews in parallel and count the labels, although one review cannot be read.

Without --model, a keyword stands in for the model's judgement.
"""

# --8<-- [start:example]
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
    # --8<-- [end:example]


if __name__ == "__main__":
    from examples.patterns._command_line import main

    main("map_reduce", __doc__, scripted(), lambda model: show(build(model)))
