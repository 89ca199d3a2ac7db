"""Turn scores into probabilities that held-out examples bear out (Platt's scaling)."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from makeway.learn import Matrix, Targets

_STEPS = 40
_LEAST_SLOPE = 0.05
_TINY = 1e-6


def sigmoid(logits: Matrix) -> Matrix:
    return np.asarray((1 + np.tanh(logits / 2)) / 2)


def logit(probabilities: Matrix) -> Matrix:
    inside = np.clip(probabilities, _TINY, 1 - _TINY)
    return np.log(inside / (1 - inside))


@dataclass(frozen=True)
class Line:
    """A straight line from scores to the log odds of an outcome."""

    slope: float = 1.0
    offset: float = 0.0

    def __call__(self, scores: Matrix) -> Matrix:
        return self.slope * scores + self.offset

    def fitted(self, scores: Matrix, outcomes: Targets, stiffness: float) -> Self:
        """Fit by Newton's method. `stiffness` keeps a fit to few outcomes near this line."""
        inputs = np.stack([scores.ravel(), np.ones(scores.size)], 1)
        happened = outcomes.ravel()
        line = start = np.array([self.slope, self.offset], float)

        def loss(other: Matrix) -> float:
            surprise = np.logaddexp(0, np.where(happened, -1, 1) * (inputs @ other)).sum()
            return float(surprise + stiffness * ((other - start) ** 2).sum() / 2)

        for _ in range(_STEPS):
            predicted = sigmoid(inputs @ line)
            gradient = inputs.T @ (predicted - happened) + stiffness * (line - start)
            curvature = (inputs.T * (predicted * (1 - predicted))) @ inputs + stiffness * np.eye(2)
            step = np.linalg.solve(curvature, gradient)
            loss_so_far = loss(line)
            while np.abs(step).max() > _TINY and loss(line - step) > loss_so_far:
                step /= 2
            line = line - step
            if np.abs(step).max() <= _TINY:
                break
        return type(self)(max(float(line[0]), _LEAST_SLOPE), float(line[1]))
