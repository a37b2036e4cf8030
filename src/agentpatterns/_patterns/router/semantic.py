"""Placing a message by its embedding: a follow-up with its context, several intents apart."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from langchain_core.embeddings import Embeddings
from langchain_core.messages import BaseMessage, HumanMessage

from agentpatterns._core.bounds import calls
from agentpatterns._core.flow import Flow
from agentpatterns._core.route import Conversation
from agentpatterns._models.chat import trimmed
from agentpatterns._models.history import shorten, split_turn
from agentpatterns._patterns.router.decision import (
    FALLBACK,
    Classifier,
    Decision,
    Intent,
    Score,
    user_text,
)
from agentpatterns._patterns.router.index import RouteIndex, Scores
from agentpatterns._patterns.router.settings import Settings
from agentpatterns._patterns.router.wording import Clause, clauses, is_follow_up, is_fragment

_MAX_CHARS = 2_000
_MAX_FOLLOW_UPS = 5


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
