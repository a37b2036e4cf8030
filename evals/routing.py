"""The embeddings router on CLINC150, beside a nearest centroid and logistic regression."""

import warnings
from bisect import bisect_left
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
from langchain_core.embeddings import Embeddings
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from sklearn.linear_model import LogisticRegression

from agentpatterns import Route, RoutedExample, evaluate_router, make_router
from docs.tooling.results import write_results
from evals.data import Data
from examples.bakery.embeddings import LocalEmbeddings

EXAMPLES_PER_INTENT = (1, 5, 10, 50, 100)
EXAMPLES_IN_CASCADE = 10
TARGET_WITH_50 = 0.935
THRESHOLD = 0.40
CHAT_MODEL_ACCURACIES = (1.0, 0.9, 0.8)
PLOT = Path(__file__).parent.parent / "docs" / "assets" / "routing-cascade.png"

Routes = dict[str, list[str]]
Labelled = Sequence[tuple[str, str | None]]


class Comparison(NamedTuple):
    """The share of in-scope messages that each routed right, and of the others that it caught."""

    router: float
    centroid: float
    regression: float
    accuracy_kept: float  # by the centroid at THRESHOLD, and at least that by the router
    router_caught: float
    centroid_caught: float


class Remembered(Embeddings):
    """Embeds every text once, and gives every classifier the same vectors."""

    def __init__(self) -> None:
        self._model = LocalEmbeddings()
        self._vectors: dict[str, list[float]] = {}

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        if new := [text for text in texts if text not in self._vectors]:
            self._vectors.update(zip(new, self._model.embed_documents(new), strict=True))
        return [self._vectors[text] for text in texts]

    def embed_query(self, text: str) -> list[float]:
        return self.embed_documents([text])[0]


def nearest_centroid(
    embeddings: Embeddings, routes: Routes, labelled: Labelled
) -> list[RoutedExample]:
    centroids = np.array([np.mean(embeddings.embed_documents(own), 0) for own in routes.values()])
    centroids /= np.linalg.norm(centroids, axis=1, keepdims=True)
    cosines = np.array(embeddings.embed_documents([text for text, _ in labelled])) @ centroids.T
    return as_results(labelled, list(routes), cosines)


def logistic_regression(
    embeddings: Embeddings, routes: Routes, labelled: Labelled
) -> list[RoutedExample]:
    vectors = embeddings.embed_documents([text for own in routes.values() for text in own])
    targets = [number for number, own in enumerate(routes.values()) for _ in own]
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of one example a class
        model = LogisticRegression(C=100, max_iter=1000).fit(vectors, targets)
    odds = model.predict_proba(embeddings.embed_documents([text for text, _ in labelled]))
    return as_results(labelled, list(routes), odds)


def as_results(labelled: Labelled, names: list[str], scores: np.ndarray) -> list[RoutedExample]:
    return [
        RoutedExample(
            text, (label or "fallback",), (), nearest=names[row.argmax()], confidence=row.max()
        )
        for (text, label), row in zip(labelled, scores, strict=True)
    ]


def our_router(embeddings: Embeddings, routes: Routes, labelled: Labelled) -> list[RoutedExample]:
    router = make_router(
        embeddings,
        {name: Route("", examples=examples) for name, examples in routes.items()},
        fallback="",
        min_confidence=0,
    )
    return list(evaluate_router(router, labelled, max_concurrency=1, progress=None).results)


def accuracy(results: Sequence[RoutedExample], threshold: float = -1) -> float:
    in_scope = (r for r in results if r.expected != ("fallback",))
    return fmean((r.nearest,) == r.expected and r.confidence >= threshold for r in in_scope)


def caught(results: Sequence[RoutedExample], least_accuracy: float) -> float:
    """The share of out-of-scope messages below the highest threshold that keeps that accuracy."""
    levels = sorted(result.confidence for result in results)
    too_high = bisect_left(levels, True, key=lambda at: accuracy(results, at) < least_accuracy)
    threshold = levels[max(too_high - 1, 0)]
    return fmean(r.confidence < threshold for r in results if r.expected == ("fallback",))


def compare(
    embeddings: Embeddings, routes: Routes, labelled: Labelled
) -> tuple[Comparison, list[RoutedExample]]:
    routed, centroid, regression = (
        classify(embeddings, routes, labelled)
        for classify in (our_router, nearest_centroid, logistic_regression)
    )
    kept = accuracy(centroid, THRESHOLD)
    accuracies = map(accuracy, (routed, centroid, regression))
    return Comparison(*accuracies, kept, caught(routed, kept), caught(centroid, kept)), routed


def cascade_curve(results: Sequence[RoutedExample]) -> tuple[np.ndarray, np.ndarray]:
    """As the threshold rises: the share of messages passed on, and the share kept and right."""
    least_sure_first = sorted(results, key=lambda result: result.confidence)
    right = np.array([(result.nearest,) == result.expected for result in least_sure_first])
    kept_and_right = np.append(right[::-1].cumsum()[::-1], 0) / len(right)
    return np.linspace(0, 1, len(right) + 1), kept_and_right


def plot_cascade(results: Sequence[RoutedExample]) -> None:
    passed, right = cascade_curve(results)
    figure = Figure(figsize=(7, 4.2), dpi=130, layout="constrained")
    axes = figure.subplots()
    for share in CHAT_MODEL_ACCURACIES:
        axes.plot(passed, right + passed * share, label=f"if the chat model gets {share:.0%}")
    at_threshold = fmean(result.confidence < THRESHOLD for result in results)
    axes.axvline(at_threshold, color="grey", linestyle=":", label=f"min_confidence={THRESHOLD}")
    axes.set(
        title="Embeddings first, then a chat model (CLINC150)",
        xlabel="Messages passed on to the chat model",
        ylabel="Accuracy of the cascade",
        xlim=(0, 1),
    )
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(loc="lower left", bbox_to_anchor=(0.1, 0), frameon=False)
    PLOT.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(PLOT)


def cascade_rows(results: Sequence[RoutedExample]) -> str:
    rows = []
    for threshold in (0.3, 0.4, 0.5, 0.6, 0.7):
        kept = [(r.nearest,) == r.expected for r in results if r.confidence >= threshold]
        right = f"{fmean(kept):.1%}" if kept else "-"
        rows.append(f"| {threshold} | {1 - len(kept) / len(results):.1%} | {right} |")
    return "\n".join(rows)


REPORT = """\
CLINC150 (Larson et al., 2019; CC BY 3.0): the `{split}` split, with {in_scope:,} messages in scope
and {out_of_scope} out of it. Every classifier gets the same all-MiniLM-L6-v2 vectors.

**Accuracy.** This is the share of in-scope messages that take the right route, with no threshold.

| Routes | Examples a route | Router | Nearest centroid | Logistic regression |
|---|--:|--:|--:|--:|
{accuracies}

An intent's route has its first training examples. A domain's route has one example of each of its
intents, so it covers many kinds of request, as most real routes do. The regression is
scikit-learn's, with `C=100`. The router's constants were checked on the training split.
Above 8,192 examples in all, it fits only those nearest to each message, to bound its start-up.

**Out of scope.** A threshold sends unrelated messages to the fallback, at some cost in accuracy.
The first figure is the centroid's accuracy at a threshold of {threshold}. The others are the share
of out-of-scope messages that each catches, at the highest threshold that keeps that accuracy.

| Routes | Examples a route | Accuracy kept | Router catches | Nearest centroid catches |
|---|--:|--:|--:|--:|
{catches}

**A cascade.** With a chat model after the embeddings, `min_confidence` sets how many messages cost
a model call. These figures are for the intents with {examples} examples each, and include the
out-of-scope messages.

| `min_confidence` | Passed on | Right, of those not passed on |
|--:|--:|--:|
{cascade}

No chat model was called: each line of the plot assumes one with the accuracy shown.
"""


def main(data: Data) -> bool:
    """Write the results, and say if the router meets its target and matches the centroid."""
    clinc = data.clinc
    training, domains = clinc.training, clinc.domains
    labelled = [*clinc.in_scope, *((text, None) for text in clinc.out_of_scope)]
    embeddings = Remembered()
    embeddings.embed_documents([text for text, _ in labelled])  # in batches, which is faster

    rows, routed = {}, {}
    intents = f"{len(training)} intents"
    for count in EXAMPLES_PER_INTENT:
        by_intent = {intent: texts[:count] for intent, texts in training.items()}
        rows[intents, count], routed[count] = compare(embeddings, by_intent, labelled)
    by_domain = {name: [training[intent][0] for intent in own] for name, own in domains.items()}
    domain_of = {intent: name for name, own in domains.items() for intent in own}
    relabelled = [(text, domain_of.get(intent)) for text, intent in labelled]
    broad = f"{len(domains)} domains", len(domain_of) // len(domains)
    rows[broad], _ = compare(embeddings, by_domain, relabelled)

    def table(cells: str) -> str:
        line = "| {} | {} | " + cells + " |"
        return "\n".join(line.format(*task, **row._asdict()) for task, row in rows.items())

    report = REPORT.format(
        split=clinc.split,
        in_scope=len(clinc.in_scope),
        out_of_scope=len(clinc.out_of_scope),
        accuracies=table("{router:.1%} | {centroid:.1%} | {regression:.1%}"),
        threshold=THRESHOLD,
        catches=table("{accuracy_kept:.1%} | {router_caught:.0%} | {centroid_caught:.0%}"),
        examples=EXAMPLES_IN_CASCADE,
        cascade=cascade_rows(routed[EXAMPLES_IN_CASCADE]),
    )
    write_results("evaluations.md", "routing", report)
    print(report)
    plot_cascade(routed[EXAMPLES_IN_CASCADE])
    return rows[intents, 50].router >= TARGET_WITH_50 and all(
        row.router >= row.centroid and row.router_caught >= row.centroid_caught
        for row in rows.values()
    )
