"""Predict the labels of all fields from a text's vector."""

from typing import NamedTuple

import numpy as np

from makeway.learn import Indexes, Matrix, Pause, Targets, Vectors
from makeway.learn.fields import Decisions, Field
from makeway.learn.kernel_ridge import KernelRidge, spread_of

_MOST_HELD_OUT = 2000
_FOLDS = 10
_NAME_SHARPNESS = 20.0
"""Without examples, a logit is this factor times a cosine, divided by the spread of the names."""


class Examples(NamedTuple):
    vectors: Vectors
    targets: Targets

    def joined(self, other: "Examples") -> "Examples":
        vectors = np.concatenate([self.vectors, other.vectors])
        return Examples(vectors, np.concatenate([self.targets, other.targets]))


class Classifier:
    """Kernel ridge regression on the examples and the labels' names, calibrated on held-out folds.

    Only the first examples are held out, so their order should be random.
    """

    def __init__(
        self, fields: list[Field], examples: Examples, names: Examples, pause: Pause
    ) -> None:
        self._names = names
        self._ridge = None
        self.fields = fields
        self.held_out_targets = targets = examples.targets[:_MOST_HELD_OUT]
        self.held_out_logits: Matrix = np.zeros(targets.shape)
        if not len(targets):
            return
        self._ridge = KernelRidge(*examples.joined(names), _folds(targets), pause)
        scores = self._ridge.held_out_scores
        self.fields = [f.scaled(scores[:, f.columns], targets[:, f.columns]) for f in fields]
        self.held_out_logits = logits = self._logits_of(scores)
        self.fields = [
            f.calibrated(logits[:, f.columns], targets[:, f.columns]) for f in self.fields
        ]

    def logits(self, vectors: Vectors) -> Matrix:
        if self._ridge is None:
            return self._nearness_to_names(vectors)
        return self._logits_of(self._ridge.scores(vectors))

    def decide(self, logits: Matrix) -> list[Decisions]:
        return [field.decide(logits[:, field.columns]) for field in self.fields]

    def row_probability(self, logits: Matrix) -> Matrix:
        """Return the probability of each row's whole answer, as the logits have it."""
        by_field = [field.choose(logits[:, field.columns])[1] for field in self.fields]
        return np.asarray(np.prod(by_field, axis=0))

    def lead_of(self, answers: Targets, logits: Matrix) -> Matrix:
        """Return the least lead of these answers' fields. It is negative for an unlikely answer."""
        leads = [f.lead_of(answers[:, f.columns], logits[:, f.columns]) for f in self.fields]
        return np.asarray(np.min(leads, axis=0))

    def coverage_of(self, field: Field) -> float:
        """Return the share of a field's labels that have a held-out example."""
        return float(np.mean(self.held_out_targets[:, field.columns].any(axis=0)))

    @property
    def held_out_accuracy(self) -> float:
        """The share of the held-out examples whose fields are all right."""
        chosen = chosen_labels(self.decide(self.held_out_logits))
        return float((chosen == self.held_out_targets).all(axis=1).mean())

    def _logits_of(self, scores: Matrix) -> Matrix:
        return np.hstack([field.to_logits(scores[:, field.columns]) for field in self.fields])

    def _nearness_to_names(self, vectors: Vectors) -> Matrix:
        """Return logits from the labels' names. A nameless label, such as null, gets the mean."""
        names = self._names.vectors.astype(float)
        cosines = vectors.astype(float) @ names.T
        average = cosines.mean(axis=1)
        nearest = [
            cosines[:, has_label].max(axis=1) if has_label.any() else average
            for has_label in self._names.targets.T
        ]
        return np.asarray(_NAME_SHARPNESS / spread_of(names) * np.stack(nearest, axis=1))


def _folds(targets: Targets) -> Indexes:
    """Return a fold for each example, so that each fold has some examples of each label.

    An example that was held out alone would leave its label with fewer examples than the other
    labels, and so be missed more often than a new row.
    """
    labels = targets.argmax(axis=1)
    order = np.argsort(labels, kind="stable")
    rank_in_label = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return np.asarray(rank_in_label[np.argsort(order)] % _FOLDS)


def chosen_labels(decisions: list[Decisions]) -> Targets:
    return np.hstack([each.chosen for each in decisions])


def row_confidence(decisions: list[Decisions]) -> Matrix:
    """Estimate the chance that all fields of a row are right."""
    return np.asarray(np.prod([each.confidence for each in decisions], axis=0))
