"""Choosing routes by how near a message is to their examples."""

from collections.abc import Sequence
from itertools import islice, pairwise
from typing import NamedTuple

from langchain_core.embeddings import Embeddings
from langchain_core.messages import BaseMessage

from agentpatterns._base.bounds import calls
from agentpatterns._base.flow import Flow
from agentpatterns._core.messages.history import shorten, split_turn
from agentpatterns._core.messages.reading import author_of, text_of
from agentpatterns._core.models.trimming import trimmed
from agentpatterns._core.steps.route import Conversation, user_text
from agentpatterns._patterns.router.decision import (
    FALLBACK,
    Classifier,
    Decision,
    Intent,
    Score,
    Span,
)
from agentpatterns._patterns.router.index import RouteIndex, Scores
from agentpatterns._patterns.router.settings import Settings
from agentpatterns._patterns.router.wording import Clause, clauses, is_follow_up, is_fragment

_MAX_CHARS = 2_000
_MAX_FOLLOW_UPS = 5
_SCORES_SHOWN = 3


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
        if settings.min_confidence is None:
            raise ValueError(
                "Embeddings need min_confidence, or the nearest route would take every message "
                "however far away it is. Pass min_confidence=0 if you want that. Otherwise start "
                "with any value, such as 0.4, and let evaluate_router suggest one for your model."
            )
        self.finds_leftovers = settings.max_routes > 1
        self._index = RouteIndex(embeddings, settings.with_fallback)
        self._min_confidence = settings.min_confidence
        self._settings = settings

    def classify(self, conversation: Conversation) -> Flow[Decision]:
        if not (message := user_text(conversation)):
            return Decision(reason="no_text")
        scores = yield from self._scores(message)
        intents = (yield from self._intents(message)) if self._settings.max_routes > 1 else []
        routes = {intent.route for intent in intents}
        sure = bool(routes) and FALLBACK not in routes
        if len(routes) < 2:
            scores = (yield from self._as_follow_up(message, scores, conversation)) or scores
            # If the whole is unclear, its one clear request stands: talk around it dilutes a score.
            if self._is_enough(best := _best(scores)):
                intents, sure = [Intent(best.route)], True
        return Decision(
            tuple(intents),
            sure,
            reason=None if sure else "low_confidence",
            score=_best(scores),
            scores=dict(islice(scores.items(), _SCORES_SHOWN)),
        )

    def _as_follow_up(
        self, message: str, scores: Scores, conversation: Conversation
    ) -> Flow[Scores | None]:
        """The message's scores together with what it follows, unless it has a topic of its own."""
        if not is_follow_up(message):
            return None
        history = yield from trimmed(self._settings.trim_history, conversation.messages)
        if not (topic := _topic(split_turn(history)[0])):
            return None
        together = yield from self._scores(f"{topic} {message}")
        context = _best(together)
        departs = self._departs(scores, context, _FRAGMENT if is_fragment(message) else _REMARK)
        return together if self._is_enough(context) and not departs else None

    def _intents(self, message: str) -> Flow[list[Intent]]:
        """A route for each clause that stands alone. No route claims the others."""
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
        return _claims(found, routes)

    def _scores(self, text: str) -> Flow[Scores]:
        return self._index.scores(shorten(text, _MAX_CHARS))

    def _is_enough(self, score: Score) -> bool:
        if score.confidence == 0:  # it has nothing in common with any route, so none is nearest
            return False
        return self._min_confidence == 0 or score.confidence >= self._min_confidence

    def _departs(self, scores: Scores, context: Score, bar: _Bar) -> bool:
        """Whether words with these `scores` have a topic of their own, apart from `context`."""
        own = _best(scores)
        return (
            self._is_enough(own)
            and own.confidence >= bar.own * context.confidence
            and scores[context.route] <= bar.shared * own.confidence
        )


def _best(scores: Scores) -> Score:
    return Score(*next(iter(scores.items()), (FALLBACK, 0)))


def _topic(earlier: Sequence[BaseMessage]) -> str:
    """The previous user message or, after a run of follow-ups, those and what they follow."""
    said: list[str] = []
    for message in reversed(earlier):
        if author_of(message) == "user" and (text := text_of(message).strip()):
            said.append(shorten(text, _MAX_CHARS))
            if len(said) > _MAX_FOLLOW_UPS or not is_follow_up(text):
                break
    return " ".join(reversed(said))


def _claims(found: list[Clause], routes: dict[Clause, str]) -> list[Intent]:
    """The clauses that have a route. One that only continues another has the same route."""
    for before, clause in pairwise(found):
        if clause.continues and before in routes:
            routes.setdefault(clause, routes[before])
    return [Intent(routes[c], Span(c.start, c.end)) for c in found if c in routes]
