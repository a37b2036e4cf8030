"""Choosing routes by how near a message is to their examples."""

import asyncio
import math
import operator
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from itertools import groupby
from typing import NamedTuple, TypeAlias

from langchain_core.embeddings import Embeddings
from langchain_core.messages import BaseMessage, HumanMessage

from agentpatterns._base.bounds import calls
from agentpatterns._base.flow import Flow, method, perform
from agentpatterns._core.messages.history import shorten, split_turn
from agentpatterns._core.models.chat import trimmed
from agentpatterns._core.steps.route import Conversation, Route
from agentpatterns._patterns.router.decision import (
    FALLBACK,
    Classifier,
    Decision,
    Intent,
    Score,
    user_text,
)
from agentpatterns._patterns.router.settings import Settings
from agentpatterns._patterns.router.wording import Clause, clauses, is_follow_up, is_fragment

Vector: TypeAlias = tuple[float, ...]
Scores: TypeAlias = dict[str, float]

_SHORTLIST = 8

_MAX_CHARS = 2_000
_MAX_FOLLOW_UPS = 5


class _Cluster:
    """One route's vectors.

    Rewordings of one request are best stood for by their plain centre. A route that covers several
    kinds of request has no member near its centre. So a message is compared with a centre that
    leans towards the members that are like it, and the more so the less alike they are.
    """

    def __init__(self, members: Sequence[Vector]) -> None:
        self._members = members
        self._columns = list(zip(*members, strict=True))
        total, count = [sum(column) for column in self._columns], len(members)
        self.centre = _unit(total)
        pairs = count * (count - 1)
        mean_cosine = (math.hypot(*total) ** 2 - count) / pairs if pairs else 1
        self._lean = (1 - max(mean_cosine, 0)) ** 2

    def cosines(self, query: Vector) -> list[float]:
        return [_cosine(query, member) for member in self._members]

    def leaning_centre(self, cosines: Sequence[float]) -> Vector:
        weights = [cosine**self._lean if cosine > 0 else 0 for cosine in cosines]
        return _unit([sum(map(operator.mul, weights, column)) for column in self._columns])


class RouteIndex:
    def __init__(self, embeddings: Embeddings, routes: Mapping[str, Route]) -> None:
        self._embeddings = embeddings
        self._texts = {name: _texts(name, route) for name, route in routes.items()}
        self._clusters: dict[str, _Cluster] | None = None
        self._building: Future[None] | None = None
        self._lock = threading.Lock()

    def scores(self, text: str) -> Flow[Scores]:
        """How like each route `text` is, up to 1."""
        clusters = yield from self._built()
        query = _unit((yield from method(self._embeddings, "embed_query", text)))
        cosines = {name: cluster.cosines(query) for name, cluster in clusters.items()}
        scores = {name: _cosine(query, cluster.centre) for name, cluster in clusters.items()}
        likeliest = sorted(clusters, key=lambda name: -max(scores[name], *cosines[name]))
        for name in likeliest[:_SHORTLIST]:
            scores[name] = _cosine(query, clusters[name].leaning_centre(cosines[name]))
        return scores

    def _built(self) -> Flow[dict[str, _Cluster]]:
        """The first caller embeds, and the others wait: on a future, as they may be tasks."""
        while self._clusters is None:
            mine: Future[None] = Future()
            mine.set_running_or_notify_cancel()  # so that no cancelled waiter cancels it
            with self._lock:
                building = self._building = self._building or mine
            if building is not mine:
                yield from perform(building.result, partial(asyncio.wrap_future, building))
                continue
            try:
                if self._clusters is None:
                    self._clusters = yield from self._embed()
            finally:
                self._building = None
                mine.set_result(None)
        return self._clusters

    def _embed(self) -> Flow[dict[str, _Cluster]]:
        texts = list(dict.fromkeys(text for own in self._texts.values() for text in own))
        vectors = (yield from method(self._embeddings, "embed_documents", texts)) if texts else []
        units = dict(zip(texts, map(_unit, vectors), strict=True))
        members = {name: [units[t] for t in own if units[t]] for name, own in self._texts.items()}
        return {name: _Cluster(own) for name, own in members.items() if own}


def _texts(name: str, route: Route) -> list[str]:
    """What stands for a route. One that has only a rule is left to its rule."""
    given = [text for text in (route.description, *route.examples) if text.strip()]
    return given or ([] if route.when is not None else [name.replace("_", " ")])


def _unit(vector: Sequence[float]) -> Vector:
    """The vector at length 1, or no vector if it has no direction."""
    length = math.hypot(*vector)
    return tuple(float(x) / length for x in vector) if 0 < length < math.inf else ()


def _cosine(left: Vector, right: Vector) -> float:
    # For unit vectors. `math.dist` loops in C, and rounding removes the noise around 0 and 1.
    return round(1 - math.dist(left, right) ** 2 / 2, 9) if left and right else 0


class _Bar(NamedTuple):
    """What words must score to leave the route of their context. Ratios suit any model's scale.

    Attributes:
        own: The least for their own route, as a share of the context's score for its route.
        shared: The most for the context's route, as a share of their score for their own.
    """

    own: float
    shared: float


_REQUEST = _Bar(own=0, shared=0.9)
_REMARK = _Bar(own=0.5, shared=0.6)
_FRAGMENT = _Bar(own=0.85, shared=0.35)


class EmbeddingsClassifier(Classifier):
    kind = "embeddings"
    bound = calls(0, "embeddings")

    def __init__(self, embeddings: Embeddings, settings: Settings) -> None:
        self.finds_leftovers = settings.max_routes > 1
        self._index = RouteIndex(embeddings, settings.routes)
        self._settings = settings

    def classify(self, conversation: Conversation) -> Flow[Decision]:
        if not (message := user_text(conversation)):
            return Decision(reason="no_text")
        scores = yield from self._scores(message)
        intents = (yield from self._intents(message)) if self._settings.max_routes > 1 else []
        if len(intents) > 1:
            sure = all(intent.route != FALLBACK for intent in intents)
            return Decision(tuple(intents), sure, None if sure else "low_confidence", _best(scores))
        best = (yield from self._as_follow_up(message, scores, conversation)) or _best(scores)
        # Talk around one clear request can dilute the score of the whole.
        found = [Intent(best.route)] if self._is_enough(best) else intents
        return Decision.of(found, score=best, reason=None if found else "low_confidence")

    def _as_follow_up(
        self, message: str, scores: Scores, conversation: Conversation
    ) -> Flow[Score | None]:
        """The message's place together with what it follows, unless it has a topic of its own."""
        if not is_follow_up(message):
            return None
        history = yield from trimmed(self._settings.trim_history, conversation.messages)
        if not (topic := _topic(split_turn(history)[0])):
            return None
        context = _best((yield from self._scores(f"{topic} {message}")))
        departs = self._departs(scores, context, _FRAGMENT if is_fragment(message) else _REMARK)
        return context if self._is_enough(context) and not departs else None

    def _intents(self, message: str) -> Flow[list[Intent]]:
        """A route for each clause that stands alone. The others stay with their neighbour."""
        found = clauses(message)
        if len(found) < 2:
            return []
        scored: dict[Clause, Scores] = {}
        for clause in found:
            scored[clause] = yield from self._scores(message[clause.start : clause.end])
        placed = {c: best for c in found if self._is_enough(best := _best(scored[c]))}
        if not placed:
            return []
        leads = [placed[c] for c in placed if c.asks] or placed.values()
        main = max(leads, key=lambda score: score.confidence)
        routes: dict[Clause, str] = {}
        for clause in found:
            if clause in placed:
                bar = _REQUEST if clause.asks else _REMARK
                if self._departs(scored[clause], main, bar):
                    routes[clause] = placed[clause].route
                elif clause.asks or placed[clause].route == main.route:
                    routes[clause] = main.route
            elif clause.asks:
                routes[clause] = FALLBACK
        return _grouped(message, found, routes)

    def _scores(self, text: str) -> Flow[Scores]:
        return self._index.scores(shorten(text, _MAX_CHARS))

    def _is_enough(self, score: Score) -> bool:
        return score.confidence > 0 and score.confidence >= (self._settings.min_confidence or 0)

    def _departs(self, scores: Scores, context: Score, bar: _Bar) -> bool:
        """Whether words with these `scores` have a topic of their own, apart from `context`."""
        own = _best(scores)
        return (
            self._is_enough(own)
            and own.confidence >= bar.own * context.confidence
            and scores[context.route] <= bar.shared * own.confidence
        )


def _best(scores: Scores) -> Score:
    return Score(*max(scores.items(), key=lambda item: item[1], default=(FALLBACK, 0)))


def _topic(earlier: Sequence[BaseMessage]) -> str:
    """The previous user message or, after a run of follow-ups, those and what they follow."""
    said: list[str] = []
    for message in reversed(earlier):
        if isinstance(message, HumanMessage) and (text := message.text.strip()):
            said.append(shorten(text, _MAX_CHARS))
            if len(said) > _MAX_FOLLOW_UPS or not is_follow_up(text):
                break
    return " ".join(reversed(said))


def _grouped(message: str, found: list[Clause], routes: dict[Clause, str]) -> list[Intent]:
    """A clause with no route joins the one before it, or the first if it opens the message."""
    current = next(iter(routes.values()))
    assigned = [(current := routes.get(clause, current), clause) for clause in found]
    intents = []
    for route, group in groupby(assigned, key=lambda pair: pair[0]):
        run = [clause for _, clause in group]
        intents.append(Intent(route, message[run[0].start : run[-1].end]))
    return intents
