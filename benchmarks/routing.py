"""What routing by examples adds to the cost of embedding, with 150 routes."""

import random
from functools import partial

from langchain_core.embeddings import Embeddings

from agentpatterns import Route, evaluate_router, make_router
from benchmarks.harness import peak_memory, side_by_side
from benchmarks.report import Report, Row
from examples.bakery.embeddings import LocalEmbeddings

METHOD = """
There are 150 routes, and the model is all-MiniLM-L6-v2 on one thread. A message's row is the mean
over 100 messages of ten words. "Deciding" is `evaluate_router`, which embeds the message and
chooses its route. "A whole turn" is `invoke`, which also runs the graph. The examples get random
vectors, as their values do not change the work. So our start-up is what comes after embedding them,
and it is set against the model's time for 320 examples, scaled to their number. Its memory is set
against their vectors as the lists that `embed_documents` gives. Start-up is longest at about 8,000
examples, the most that the router fits all at once.
"""

ROUTES = 150
EXAMPLES_PER_ROUTE = (10, 50, 100)
DIMENSIONS = 384
SENTENCE = "when will my new card order arrive and how much money can you send to that account"

draw = random.Random(0)
MESSAGES = [" ".join(draw.choices(SENTENCE.split(), k=10)) for _ in range(100)]
SAMPLE = [" ".join(draw.choices(SENTENCE.split(), k=10)) for _ in range(320)]
NUMBERS = [draw.gauss(0, 1) for _ in range(ROUTES * max(EXAMPLES_PER_ROUTE) + DIMENSIONS)]


class RandomExamples(Embeddings):
    """Embeds a message with the model. An example is a number, and costs nothing to embed."""

    def __init__(self, model):
        self.model = model

    def embed_query(self, text):
        return self.model.embed_query(text)

    def embed_documents(self, texts):
        return [NUMBERS[int(text) : int(text) + DIMENSIONS] for text in texts]


def router_of(model, count):
    routes = {
        f"route_{n}": Route("Done.", examples=map(str, range(n * count, (n + 1) * count)))
        for n in range(ROUTES)
    }
    return make_router(RandomExamples(model), routes, fallback="Sorry?", min_confidence=0)


def start_up(model, count, trial):
    router = router_of(model, count)
    with trial.measured():
        return bool(router.invoke({"messages": MESSAGES[0]}))


def embed_sample(model, trial):
    with trial.measured():
        return bool(model.embed_documents(SAMPLE))


def decide(router, trial):
    examples = [(message, None) for message in MESSAGES]
    with trial.measured():
        return len(evaluate_router(router, examples, max_concurrency=1, progress=None).results)


def take_turns(router, trial):
    with trial.measured():
        return len([router.invoke({"messages": message}) for message in MESSAGES])


def embed(model, trial):
    with trial.measured():
        return len([model.embed_query(message) for message in MESSAGES])


def rows_for(model, count):
    total = ROUTES * count
    router = router_of(model, count)
    router.invoke({"messages": MESSAGES[0]})
    timed = side_by_side(
        partial(decide, router), partial(take_turns, router), partial(embed, model)
    )
    deciding, turn, embedding = (figures.cpu / len(MESSAGES) for figures in timed)
    ours, sample = side_by_side(partial(start_up, model, count), partial(embed_sample, model))
    memory = peak_memory(partial(start_up, model, count))
    as_lists = peak_memory(partial(embed_sample, model))
    size, scale = f"{total:,} examples", total / len(SAMPLE)
    return [
        Row(f"Deciding, {size}", "embedding the message", "CPU", deciding, embedding, at_most=2),
        Row(f"A whole turn, {size}", "embedding the message", "CPU", turn, embedding),
        Row(f"Start-up, {size}", "embedding them", "CPU", ours.cpu, sample.cpu * scale),
        Row(f"Start-up, {size}", "their vectors as lists", "peak memory", memory, as_lists * scale),
    ]


def run():
    model = LocalEmbeddings(threads=1)
    rows = [row for count in EXAMPLES_PER_ROUTE for row in rows_for(model, count)]
    return Report("Routing by examples", METHOD, rows)
