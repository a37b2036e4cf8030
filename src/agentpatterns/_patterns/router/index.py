"""Embedding the routes' examples once, on first use, and then each message."""

import threading
from array import array
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, TypeAlias

from langchain_core.embeddings import Embeddings

from agentpatterns._base.flow import Flow, call, method, result_of
from agentpatterns._core.steps.route import Route
from agentpatterns._patterns.router.decision import FALLBACK

if TYPE_CHECKING:
    from agentpatterns._patterns.router.similarity import Scorer

Scores: TypeAlias = dict[str, float]

_BATCH = 32  # some services take no more in a request, and not every client divides a list
_MOST_ON_THE_LOOP = 1_000  # examples; with more, scoring is worth the trip to a thread


class RouteIndex:
    def __init__(self, embeddings: Embeddings, routes: Mapping[str, Route]) -> None:
        self._embeddings = embeddings
        self._row_of: dict[str, int] = {}
        self._rows = {
            name: [self._row_of.setdefault(text, len(self._row_of)) for text in _texts(name, route)]
            for name, route in routes.items()
        }
        self._scorer: Scorer | None = None
        self._building: Future[None] | None = None
        self._lock = threading.Lock()

    def scores(self, text: str) -> Flow[Scores]:
        """How like each route `text` is, up to 1, with the best first."""
        scorer = yield from self._built()
        vector = yield from method(self._embeddings, "embed_query", text)
        if len(self._row_of) <= _MOST_ON_THE_LOOP:
            return scorer.scores(vector)
        scores: Scores = yield from call(scorer.scores, vector)
        return scores

    def _built(self) -> Flow["Scorer"]:
        """The first caller embeds, and the others wait: on a future, as they may be tasks."""
        while self._scorer is None:
            mine: Future[None] = Future()
            mine.set_running_or_notify_cancel()  # so that no cancelled waiter cancels it
            with self._lock:
                building = self._building = self._building or mine
            if building is not mine:
                yield from result_of(building)
                continue
            try:
                if self._scorer is None:
                    self._scorer = yield from call(self._fit, (yield from self._embed()))
            finally:
                self._building = None
                mine.set_result(None)
        return self._scorer

    def _embed(self) -> Flow[list[Sequence[float]]]:
        texts = list(self._row_of)
        vectors: list[Sequence[float]] = []
        for start in range(0, len(texts), _BATCH):
            batch = texts[start : start + _BATCH]
            embedded = yield from method(self._embeddings, "embed_documents", batch)
            if len(embedded) != len(batch):
                raise ValueError(
                    f"embed_documents gave {len(embedded)} vectors for {len(batch)} texts."
                )
            vectors += [array("f", vector) for vector in embedded]  # an eighth of a list's size
        return vectors

    def _fit(self, vectors: list[Sequence[float]]) -> "Scorer":
        from agentpatterns._patterns.router.similarity import Scorer  # numpy is slow to import

        return Scorer(vectors, self._rows)


def _texts(name: str, route: Route) -> list[str]:
    """What stands for a route. With nothing given, its name does, unless it has a rule."""
    given = [text for text in (route.description, *route.examples) if text.strip()]
    return given or ([] if route.when is not None or name == FALLBACK else [name.replace("_", " ")])
