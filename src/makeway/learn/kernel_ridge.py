"""Fit kernel ridge regression, and find the prediction that each example gets when held out.

Up to `MOST_CENTRES` examples the solution is exact. Beyond that the kernel is expanded around a
subset (Nyström's method), so time grows linearly with the examples. All sums are in float64, so
that the number of threads can't change a label.
"""

from collections.abc import Iterator

import numpy as np

from makeway.learn import Indexes, Matrix, Pause, Targets, Vectors

MOST_CENTRES = 2048
_BLOCK = 512
_SHARPNESS = 1.7
_RIDGE = 0.15
_JITTER = 1e-6
_LEAST_SPREAD = 0.05


def spread_of(vectors: Matrix) -> float:
    """Return the mean of 1 - cosine over all pairs. Embedding models differ much in that."""
    count, mean = len(vectors), vectors.mean(axis=0)
    return max(float(1 - mean @ mean) * count / max(count - 1, 1), _LEAST_SPREAD)


class KernelRidge:
    def __init__(self, vectors: Vectors, targets: Targets, folds: Indexes, pause: Pause) -> None:
        """`folds` gives a fold for each of the first examples. A fold is held out as a whole.

        Beyond `MOST_CENTRES` examples, each is held out alone, which then makes no difference.
        """
        chosen = np.linspace(0, len(vectors) - 1, min(len(vectors), MOST_CENTRES)).round()
        self._centres = vectors[chosen.astype(int)].astype(float)
        self._pause = pause
        self._sharpness = _SHARPNESS / spread_of(self._centres)
        solve = self._solve_exactly if len(vectors) <= MOST_CENTRES else self._solve_on_centres
        self._weights, self.held_out_scores = solve(vectors, targets, folds)

    def scores(self, vectors: Vectors) -> Matrix:
        return np.concatenate([block @ self._weights for _, block in self._kernel(vectors)])

    def _kernel(self, vectors: Vectors) -> Iterator[tuple[slice, Matrix]]:
        for start in range(0, max(len(vectors), 1), _BLOCK):
            if start:
                self._pause()
            rows = slice(start, start + _BLOCK)
            cosines = vectors[rows].astype(float) @ self._centres.T
            yield rows, np.exp(self._sharpness * (cosines - 1))

    def _among_centres(self, added_to_diagonal: float) -> Matrix:
        kernel = np.concatenate([block for _, block in self._kernel(self._centres)])
        self._pause()
        return kernel + added_to_diagonal * np.eye(len(kernel))

    def _solve_exactly(self, _: Vectors, targets: Targets, folds: Indexes) -> tuple[Matrix, Matrix]:
        inverse = np.linalg.inv(self._among_centres(_RIDGE))
        weights = inverse @ targets
        scores = targets[: len(folds)].astype(float)
        for fold in np.unique(folds):
            members = np.flatnonzero(folds == fold)
            scores[members] -= np.linalg.solve(inverse[np.ix_(members, members)], weights[members])
        return weights, scores

    def _solve_on_centres(
        self, vectors: Vectors, targets: Targets, folds: Indexes
    ) -> tuple[Matrix, Matrix]:
        normal = _RIDGE * self._among_centres(_JITTER)
        projected = np.zeros((len(normal), targets.shape[1]))
        for rows, block in self._kernel(vectors):
            normal += block.T @ block
            projected += block.T @ targets[rows]
        self._pause()
        inverse = np.linalg.inv(normal)
        weights, scores = inverse @ projected, []
        for rows, block in self._kernel(vectors[: len(folds)]):
            leverage = ((block @ inverse) * block).sum(axis=1, keepdims=True)
            true = targets[: len(folds)][rows]
            scores.append(true - (true - block @ weights) / (1 - leverage))
        return weights, np.concatenate(scores)
