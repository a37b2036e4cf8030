"""Scoring a message's vector against the routes' examples. Only this module imports numpy.

Two questions are answered apart. Which route is it? Kernel ridge regression on the examples says
that, because it learns what tells similar routes apart. Is it near enough? A cosine says that,
because users set `min_confidence` against it and it means the same for any set of routes.

A message is scored with `vecdot` and `einsum`, not `@`. Matrix products start threads, and on a
busy machine waiting for those takes many times as long as the work.
"""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array: TypeAlias = NDArray[np.floating]

_SHARPNESS = 2
_RIDGE = 0.05
# A fit takes the cube of its examples in time. Past the first number, there is no fit to them all:
# each message gets its own, to its nearest examples.
_MOST_IN_ONE_FIT = 8192
_NEIGHBOURS = 96  # from 100 on, numpy solves with threads
_BLOCK = 512
_FEW_EXAMPLES = 15  # for each route; with no more than this, the cosine counts as much as the fit
_SHORTLIST = 8


class Scorer:
    """The routes' examples as vectors, and what was learned from them.

    Args:
        vectors: The numbers of each text's vector.
        rows: For each route, which of the vectors are its own.
    """

    def __init__(self, vectors: Sequence[ArrayLike], rows: Mapping[str, Sequence[int]]) -> None:
        units = _unit(np.array(vectors, dtype=np.float32))
        has_direction = np.linalg.norm(units, axis=-1) > 0
        kept = {name: [row for row in own if has_direction[row]] for name, own in rows.items()}
        self._names = [name for name, own in kept.items() if own]
        if not self._names:
            return
        counts = np.array([len(kept[name]) for name in self._names])
        self._examples = units[[row for own in kept.values() for row in own]]
        self._route_of = np.repeat(np.arange(len(counts)), counts)
        self._edges = np.concatenate([[0], counts.cumsum()])

        totals = np.add.reduceat(self._examples, self._edges[:-1])
        self._centres = _unit(totals)
        alike = ((totals**2).sum(axis=1) - counts) / np.maximum(counts * (counts - 1), 1)
        self._lean = (1 - alike.clip(0, 1)) ** 2

        # Left alone, the fit would favour the routes that happen to have more examples.
        self._balance = np.sqrt(counts.mean() / counts)
        self._cosine_weight = min(1, _FEW_EXAMPLES / counts.mean()) ** 2
        self._weights: Array | None = None
        if len(self._examples) <= _MOST_IN_ONE_FIT:
            targets = np.eye(len(counts), dtype=np.float32)[self._route_of]
            self._weights = _fit(self._examples, targets).T.copy()

    def scores(self, vector: Sequence[float]) -> dict[str, float]:
        """Each route's cosine, best first. None is given more than the route that was chosen."""
        if not self._names:
            return {}
        message = _unit(np.array(vector, dtype=np.float32))
        to_examples = np.vecdot(self._examples, message)
        to_routes = np.vecdot(self._centres, message)
        fitted = self._fitted(to_examples) * self._balance
        for route in np.argsort(-fitted)[:_SHORTLIST]:
            to_routes[route] = self._leaning_centre(route, to_examples) @ message
        chosen = np.argmax(fitted + self._cosine_weight * to_routes)
        # Rounding removes the noise around 0 and 1.
        cosines = np.minimum(to_routes, to_routes[chosen]).astype(float).round(5).tolist()
        order = [chosen, *np.argsort(-to_routes, kind="stable").tolist()]
        return {self._names[route]: cosines[route] for route in order}

    def _fitted(self, cosines: Array) -> Array:
        """The regression's value for each route: about 1 on its own examples, and 0 on others."""
        if self._weights is not None:
            fitted: Array = np.vecdot(self._weights, _kernel(cosines))
            return fitted
        near = np.argpartition(-cosines, _NEIGHBOURS)[:_NEIGHBOURS]
        examples = self._examples[near]
        gram = _kernel(np.vecdot(examples[:, None], examples)) + _RIDGE * np.eye(_NEIGHBOURS)
        votes = np.linalg.solve(gram, _kernel(cosines[near]))
        return np.bincount(self._route_of[near], votes, len(self._names)).astype(float)

    def _leaning_centre(self, route: int, cosines: Array) -> Array:
        """The centre of a route's examples, leaning towards those that are like the message.

        Rewordings of one request are best stood for by their plain centre. A route that covers
        several kinds of request has no example near its centre, so its centre leans more.
        """
        own = slice(self._edges[route], self._edges[route + 1])
        weights = np.maximum(cosines[own], 1e-9) ** float(self._lean[route])
        return _unit(np.einsum("i,ij", weights, self._examples[own]))


def _kernel(cosines: Array) -> Array:
    return np.exp(_SHARPNESS * (cosines - 1))


def _fit(examples: Array, targets: Array) -> Array:
    """Solve (kernel + ridge) @ weights = targets, by a Cholesky factor that is made in bands.

    `np.linalg.solve` would hold the whole matrix three times, twice in double precision. For 7,500
    examples that is a gigabyte, where the bands take an eighth of it.
    """
    weights = targets.copy()
    bands: list[tuple[slice, Array, Array]] = []  # rows, those of the factor, its corner's inverse
    for start in range(0, len(examples), _BLOCK):
        rows = slice(start, start + _BLOCK)
        band = _kernel(examples[rows] @ examples[start:].T)
        size = len(band)
        band[np.diag_indices(size)] += _RIDGE
        for earlier_rows, earlier, _ in bands:
            above = earlier[:, start - earlier_rows.start :]
            band -= above[:, :size].T @ above
            weights[rows] -= above[:, :size].T @ weights[earlier_rows]
        inverse = np.linalg.inv(np.linalg.cholesky(band[:, :size]))
        weights[rows] = inverse @ weights[rows]
        bands.append((rows, inverse @ band, inverse))
    for rows, band, inverse in reversed(bands):
        weights[rows] = inverse.T @ (weights[rows] - band[:, len(band) :] @ weights[rows.stop :])
    return weights


def _unit(vectors: Array) -> Array:
    """Each vector at length 1, or all zeros if it has no direction."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    has_direction = np.isfinite(lengths) & (lengths > 0)
    units: Array = np.divide(vectors, lengths, out=np.zeros_like(vectors), where=has_direction)
    return units
