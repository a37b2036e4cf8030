"""The routes' descriptions and examples as vectors, embedded once and compared by cosine."""

import asyncio
import math
import operator
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from typing import TypeAlias

from langchain_core.embeddings import Embeddings

from agentpatterns._core.flow import Flow, method, perform
from agentpatterns._core.route import Route

Vector: TypeAlias = tuple[float, ...]
Scores: TypeAlias = dict[str, float]

_SHORTLIST = 8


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
