"""Placing a message by its embedding: a follow-up with its context, several intents apart."""

from collections.abc import Sequence
from itertools import groupby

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
from agentpatterns._patterns.router.wording import Clause, clauses, is_elliptical

_MAX_CHARS = 2_000
_MAX_FOLLOW_UPS = 5

# Words that lean on their context leave its route only if they are nearly as like another route as
# the context is like its own, and much less like the context's. Ratios suit any model's scale.
_NEARLY = 0.7
_MUCH_LESS = 0.6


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
        best = _best(scores)
        if is_elliptical(message):
            history = yield from trimmed(self._settings.trim_history, conversation.messages)
            if topic := _topic(split_turn(history)[0]):
                context = _best((yield from self._scores(f"{topic} {message}")))
                if self._is_enough(context) and not self._departs(scores, context):
                    return Decision.of([Intent(context.route)], score=context)
        if self._settings.max_routes > 1:
            intents = yield from self._intents(message, best)
            if len(intents) > 1 or (intents and not self._is_enough(best)):
                sure = all(intent.route != FALLBACK for intent in intents)
                return Decision(tuple(intents), sure, None if sure else "low_confidence", best)
        if self._is_enough(best):
            return Decision.of([Intent(best.route)], score=best)
        return Decision(reason="low_confidence", score=best)

    def _intents(self, message: str, whole: Score) -> Flow[list[Intent]]:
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
                own = placed[clause].route
                if clause.asks or own == main.route or self._departs(scored[clause], main):
                    routes[clause] = own
            elif clause.asks:
                routes[clause] = FALLBACK
        return _grouped(message, found, routes)

    def _scores(self, text: str) -> Flow[Scores]:
        return self._index.scores(shorten(text, _MAX_CHARS))

    def _is_enough(self, score: Score) -> bool:
        return score.confidence > 0 and score.confidence >= (self._settings.min_confidence or 0)

    def _departs(self, scores: Scores, context: Score) -> bool:
        """Whether words with these `scores` have a topic of their own, apart from `context`."""
        own = _best(scores)
        return (
            self._is_enough(own)
            and own.confidence >= _NEARLY * context.confidence
            and scores[context.route] <= _MUCH_LESS * own.confidence
        )


def _best(scores: Scores) -> Score:
    return Score(*max(scores.items(), key=lambda item: item[1], default=(FALLBACK, 0)))


def _topic(earlier: Sequence[BaseMessage]) -> str:
    """The previous user message or, after a run of follow-ups, those and what they follow."""
    said: list[str] = []
    for message in reversed(earlier):
        if isinstance(message, HumanMessage) and (text := message.text.strip()):
            said.append(shorten(text, _MAX_CHARS))
            if len(said) > _MAX_FOLLOW_UPS or not is_elliptical(text):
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
