"""The embeddings router on CLINC150, beside a nearest-centroid classifier."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
from langchain_core.embeddings import Embeddings
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from agentpatterns import Route, RoutedExample, evaluate_router, make_router
from evals.data import Data
from examples.embeddings import LocalEmbeddings

EXAMPLES_PER_INTENT = 10
THRESHOLD = 0.40
SWEEP = [hundredths / 100 for hundredths in range(101)]
CHAT_MODEL_ACCURACIES = (1.0, 0.9, 0.8)
RESULTS = Path(__file__).parent / "results" / "routing.md"
PLOT = Path(__file__).parent.parent / "docs" / "assets" / "routing-cascade.png"

Routes = dict[str, list[str]]
Labelled = Sequence[tuple[str, str | None]]


class Figures(NamedTuple):
    in_scope: float  # the share that took the right route
    out_of_scope: float  # the share that went to the fallback


class Comparison(NamedTuple):
    rows: str
    routed: list[RoutedExample]
    is_met: bool  # whether the router matches or beats both figures at one threshold


class Remembered(Embeddings):
    """Embeds every text once, and gives both classifiers the same vectors."""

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
    names, results = list(routes), []
    for (text, label), row in zip(labelled, cosines, strict=True):
        chosen = names[row.argmax()] if row.max() >= THRESHOLD else "fallback"
        results.append(RoutedExample(text, (label or "fallback",), (chosen,)))
    return results


def our_router(embeddings: Embeddings, routes: Routes, labelled: Labelled) -> list[RoutedExample]:
    router = make_router(
        embeddings,
        {name: Route("", examples=examples) for name, examples in routes.items()},
        fallback="",
        min_confidence=THRESHOLD,
    )
    return list(evaluate_router(router, labelled, max_concurrency=1).results)


def figures(results: Sequence[RoutedExample]) -> Figures:
    return Figures(
        fmean(r.is_correct for r in results if r.expected != ("fallback",)),
        fmean(r.is_correct for r in results if r.expected == ("fallback",)),
    )


def figures_at(threshold: float, results: Sequence[RoutedExample]) -> Figures:
    """The figures that the router would have had with another `min_confidence`."""
    chosen = (r.nearest if r.confidence >= threshold else "fallback" for r in results)
    return figures([replace(r, chosen=(c,)) for r, c in zip(results, chosen, strict=True)])


def compare(task: str, embeddings: Embeddings, routes: Routes, labelled: Labelled) -> Comparison:
    baseline = figures(nearest_centroid(embeddings, routes, labelled))
    routed = our_router(embeddings, routes, labelled)
    swept = ((threshold, figures_at(threshold, routed)) for threshold in SWEEP)
    level, ours = next(pair for pair in swept if pair[1].out_of_scope >= baseline.out_of_scope)
    shown = {
        ("Nearest centroid", THRESHOLD): baseline,
        ("Router", THRESHOLD): figures(routed),
        ("Router", level): ours,
    }
    rows = (
        f"| {task} | {by} | {at:.2f} | {a:.1%} | {b:.0%} |" for (by, at), (a, b) in shown.items()
    )
    return Comparison("\n".join(rows), routed, ours.in_scope >= baseline.in_scope)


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
    for accuracy in CHAT_MODEL_ACCURACIES:
        axes.plot(passed, right + passed * accuracy, label=f"if the chat model gets {accuracy:.0%}")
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
and {out_of_scope} out of it. Both classifiers get the same all-MiniLM-L6-v2 vectors.

| Routes | Classifier | Threshold | Right route, in scope | Fallback, out of scope |
|---|---|--:|--:|--:|
{rows}

An intent's route has its first {examples} training examples. A domain's route has one example of
each of its intents, so it covers many kinds of request, as most real routes do.

The router's scoring was chosen on the training split. Its scores run higher than a centroid's, so
it is also shown at the lowest threshold, in steps of 0.01, at which it turns away as many of these
out-of-scope messages as the centroid does.

**A cascade.** With a chat model after the embeddings, `min_confidence` sets how many messages cost
a model call. These figures are for the intents, with the out-of-scope messages included.

| `min_confidence` | Passed on | Right, of those not passed on |
|--:|--:|--:|
{cascade}

No chat model was called: each line of the plot assumes one with the accuracy shown.
"""


def main(data: Data) -> bool:
    """Write the results, and say if the router matches or beats the baseline."""
    clinc = data.clinc
    training, domains = clinc.training, clinc.domains
    by_intent = {intent: texts[:EXAMPLES_PER_INTENT] for intent, texts in training.items()}
    by_domain = {name: [training[intent][0] for intent in own] for name, own in domains.items()}
    domain_of = {intent: name for name, own in domains.items() for intent in own}
    labelled = [*clinc.in_scope, *((text, None) for text in clinc.out_of_scope)]
    embeddings = Remembered()

    intents = compare(f"{len(by_intent)} intents", embeddings, by_intent, labelled)
    relabelled = [(text, domain_of.get(intent)) for text, intent in labelled]
    broad = compare(f"{len(by_domain)} domains", embeddings, by_domain, relabelled)
    report = REPORT.format(
        split=clinc.split,
        in_scope=len(clinc.in_scope),
        out_of_scope=len(clinc.out_of_scope),
        examples=EXAMPLES_PER_INTENT,
        rows=f"{intents.rows}\n{broad.rows}",
        cascade=cascade_rows(intents.routed),
    )
    RESULTS.write_text(report, encoding="utf-8")
    print(report)
    plot_cascade(intents.routed)
    return intents.is_met and broad.is_met
