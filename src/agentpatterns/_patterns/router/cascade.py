"""Asking the rules and then each classifier in turn, and capping what they choose."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from langchain_core.embeddings import Embeddings
from langchain_core.runnables import Runnable

from agentpatterns._base.bounds import Bound, in_sequence
from agentpatterns._base.errors import can_handle
from agentpatterns._base.flow import Flow
from agentpatterns._base.outcome import Outcome, outcome
from agentpatterns._core.limits.visibility import held
from agentpatterns._core.models.chat import as_chat_model, is_chat_model
from agentpatterns._core.steps.route import Conversation
from agentpatterns._patterns.router.classifiers import (
    DecisionModelClassifier,
    FunctionClassifier,
    ModelClassifier,
    Rules,
    is_decision_model,
)
from agentpatterns._patterns.router.decision import FALLBACK, Classifier, Intent, Score, Span
from agentpatterns._patterns.router.semantic import EmbeddingsClassifier
from agentpatterns._patterns.router.settings import Settings

logger = logging.getLogger("agentpatterns")


@dataclass
class Routing:
    """Where a message goes.

    Attributes:
        parts: Each route to run, with the parts of the message that are known to be its own, and
            last `FALLBACK` if that runs too.
        unplaced: What the fallback counts as.
        parsed: A model's reply as a `response_format` object.
        score: That of the first classifier that gave one.
        scores: Those of the best few routes, from the last embeddings that were asked.
    """

    parts: dict[str, list[Span]] = field(default_factory=lambda: {FALLBACK: []})
    decided_by: str | None = None
    unplaced: Outcome = field(default_factory=lambda: outcome("fallback", "no_route"))
    parsed: Any = None
    score: Score | None = None
    scores: dict[str, float] | None = None


class Cascade:
    """The whole routing decision, apart from the graph, so that it can be evaluated alone."""

    def __init__(self, classifier: object, settings: Settings) -> None:
        given = classifier if isinstance(classifier, list | tuple) else [classifier]
        if not given:
            raise ValueError("classifier is an empty list. For rules only, pass None.")
        self.settings = settings
        self.labels = settings.labels
        self.classifiers = [
            Rules(settings),
            *(_as_classifier(c, settings) for c in given if c is not None),
        ]
        if settings.response_format and not any(c.kind == "model" for c in self.classifiers):
            raise ValueError("response_format needs a chat model: pass one as the classifier.")

    @property
    def bound(self) -> Bound:
        return in_sequence(*(classifier.bound for classifier in self.classifiers))

    def route(self, conversation: Conversation) -> Flow[Routing]:
        routing = Routing()
        try:
            with held():
                yield from self._ask(conversation, routing)
        except Exception as error:
            routing.unplaced = handled(error, "classifier", self.settings)
            routing.parts, routing.decided_by = {FALLBACK: []}, None
        return routing

    def _ask(self, conversation: Conversation, routing: Routing) -> Flow[None]:
        for classifier in self.classifiers:
            decision = yield from classifier.classify(conversation)
            routing.score = routing.score or decision.score
            routing.scores = decision.scores or routing.scores
            routing.unplaced = outcome("fallback", decision.reason or "no_route")
            if decision.parsed is not None:
                routing.parsed = decision.parsed
            if decision.intents:  # if it is unsure, it stands only until another finds some
                routing.parts = _capped(decision.intents, self.settings.max_routes)
                routing.decided_by = classifier.kind
            if decision.sure:
                return


def handled(error: Exception, source: str, settings: Settings) -> Outcome:
    """The outcome of an error that the fallback takes over from. Any other is raised again."""
    if settings.on_error == "raise" or not can_handle(error):
        raise error
    logger.error("The router's %s failed, so the fallback runs.", source, exc_info=error)
    return outcome("failed", type(error).__name__)


def _capped(intents: Iterable[Intent], max_routes: int) -> dict[str, list[Span]]:
    chosen: dict[str, list[Span]] = {}
    leftovers: dict[str, list[Span]] = {}
    for route, part in intents:
        has_room = route != FALLBACK and (route in chosen or len(chosen) < max_routes)
        parts = chosen.setdefault(route, []) if has_room else leftovers.setdefault(FALLBACK, [])
        if part:
            parts.append(part)
    return chosen | leftovers


def _as_classifier(given: Any, settings: Settings) -> Classifier:
    if isinstance(given, Embeddings):
        return EmbeddingsClassifier(given, settings)
    if is_decision_model(given):
        return DecisionModelClassifier(given, settings)
    if isinstance(given, str) or is_chat_model(given):
        return ModelClassifier(as_chat_model("classifier", given), settings)
    if isinstance(given, Runnable) or (callable(given) and not isinstance(given, type)):
        return FunctionClassifier(given, settings)
    raise TypeError(
        "classifier must be a chat model, an Embeddings, a decision model, a function of state, "
        f"None or a list of these, not a {type(given).__name__}."
    )
