"""What the router's tests share."""

import re

from langchain_core.decisions import BaseDecisionModel, ClassifierResponse
from langchain_core.embeddings import Embeddings

from agentpatterns import Route, make_router

HUMAN = "A teammate will reply."
TOPICS = {
    "orders": "order delivery late parcel",
    "allergy": "nuts peanuts almonds allergy",
    "refund": "refund money damaged squashed",
    "store_info": "open close hours shut",
}


def echo(name):
    """A step that says what it was asked."""
    return lambda state: f"{name}: {state['messages'][-1].text}"


def shop(classifier, *, steps=None, **options):
    """Four routes, which reply with their own names unless `steps` has something else for them."""
    steps = {**{name: name for name in TOPICS}, "fallback": HUMAN, **(steps or {})}
    routes = {
        name: Route(steps[name], words, aliases=["return"] if name == "refund" else [])
        for name, words in TOPICS.items()
    }
    options = {"min_confidence": 0, "fallback": steps["fallback"], **options}
    return make_router(classifier, routes, **options)


def echoing_shop(classifier, **options):
    return shop(classifier, steps={name: echo(name) for name in [*TOPICS, "fallback"]}, **options)


def choose(*labels):
    return lambda state: list(labels)


def ending(state):
    return state["outcome"]["status"], state["outcome"]["routes"]


def broken(state):
    raise RuntimeError("the database is down")


class TopicEmbeddings(Embeddings):
    """A dimension for each topic's words, and a faint one that no route has for all other words."""

    def __init__(self):
        self.documents = []
        self.queries = []

    def embed_documents(self, texts):
        self.documents.append(texts)
        return list(map(self._vector, texts))

    def embed_query(self, text):
        self.queries.append(text)
        return self._vector(text)

    def _vector(self, text):
        words = re.findall(r"\w+", text.lower())
        counts = [sum(word in topic.split() for word in words) for topic in TOPICS.values()]
        return [*counts, 0.1 * (len(words) - sum(counts))]


class Decider(BaseDecisionModel):
    """Gives one choice, and yes to the question about each route in `also`."""

    model: str = "decider"
    choice: str
    confidence: float = 0.9
    also: tuple[str, ...] = ()
    requests: list

    @property
    def _provider(self):
        return "test"

    def _classify(self, state, questions):
        self.requests.append((state, questions))
        answers = {key: self._answer(question) for key, question in questions.items()}
        return ClassifierResponse(model=self.model, answers=answers)

    def _answer(self, question):
        if question.type == "noul":
            return {
                "type": "noul",
                "noul": 0.9 if question.instructions["route"] in self.also else 0.1,
            }
        answer = {"choice": self.choice, "confidence": self.confidence}
        return {"type": "choice", "probabilities": {self.choice: self.confidence}, **answer}


def decider(choice, **fields):
    return Decider(choice=choice, requests=[], **fields)
