"""Define the two kinds of field that can be learnt: one of several labels, and a set of labels.

A field covers some columns of the targets. It scales a classifier's scores into logits, adds a
language model's probabilities, and chooses the answer.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from math import inf, log
from typing import NamedTuple, Self

import numpy as np

from makeway.learn import Indexes, Matrix, Targets
from makeway.learn.calibration import Line, logit, sigmoid

_SLOPES = np.exp(np.linspace(-3, 2, 51))
"""The factors on a field's usual slope that are tried."""
_SLOPE_DEVIATION = 0.5
"""How far the logarithm of that factor is expected to be from 0."""
_CONFIDENCE_STIFFNESS = 8.0
_SET_STIFFNESS = 0.5


class Weighing(NamedTuple):
    """The weights of the classifier's and the model's log probabilities in a decision."""

    classifier: float
    model: float
    floor: float
    """The amount added to the model's probabilities, so that a model can't rule a label out."""

    @property
    def reach(self) -> float:
        """The largest lead of the classifier's answer that the model can overturn."""
        return self.model * log(1 + 1 / self.floor) / self.classifier if self.classifier else inf


CLASSIFIER_ALONE = Weighing(1, 0, 1)
MODEL_ALONE = Weighing(0, 1, 1e-9)
LIGHT, EVEN, STRONG = Weighing(1, 0.4, 0.1), Weighing(1, 0.75, 0.03), Weighing(1, 1.5, 0.01)
"""Three weighings that combine the classifier with the model, from the least model to the most."""


class Decisions(NamedTuple):
    """One field's decisions. Each array has a row for each row of the logits."""

    chosen: Targets
    confidence: Matrix
    runner_up: Indexes
    """The likeliest label that was not chosen, or -1."""
    lead: Matrix
    """By how much the chosen answer's logits are ahead of those of any other answer."""

    def are_right(self, targets: Targets) -> Targets:
        return np.asarray((self.chosen == targets).all(axis=1))


@dataclass(frozen=True)
class Field(ABC):
    columns: slice
    to_logits: Line = field(default_factory=Line)
    to_confidence: Line = field(default_factory=Line)

    @property
    def size(self) -> int:
        return int(self.columns.stop - self.columns.start)

    @abstractmethod
    def scaled(self, scores: Matrix, targets: Targets) -> Self:
        """Return this field with the logits that suit held-out scores."""

    def calibrated(self, logits: Matrix, targets: Targets) -> Self:
        """Return this field with confidences that match how often these decisions are right."""
        chosen, probability = self.choose(logits)
        right = np.asarray((chosen == targets).all(axis=1))
        line = Line().fitted(logit(probability), right, _CONFIDENCE_STIFFNESS)
        return replace(self, to_confidence=line)

    @abstractmethod
    def weighed(self, logits: Matrix, beliefs: Matrix, weighing: Weighing) -> Matrix:
        """Add the model's `beliefs`, which are its probabilities of the labels."""

    def decide(self, logits: Matrix) -> Decisions:
        chosen, probability = self.choose(logits)
        confidence = sigmoid(self.to_confidence(logit(probability)))
        others = np.where(chosen, -inf, logits)
        runner_up = np.where(chosen.all(axis=1), -1, others.argmax(axis=1))
        return Decisions(chosen, confidence, runner_up, self.lead_of(chosen, logits))

    @abstractmethod
    def choose(self, logits: Matrix) -> tuple[Targets, Matrix]:
        """Return the likeliest answer, and its probability before calibration."""

    @abstractmethod
    def lead_of(self, answers: Targets, logits: Matrix) -> Matrix:
        """Return by how much each answer's logits are ahead of those of any other answer."""


@dataclass(frozen=True)
class OneOf(Field):
    def scaled(self, scores: Matrix, targets: Targets) -> Self:
        usual = 2 + 3 * log(self.size)
        if targets.any(axis=0).sum() < 2:  # Examples of one label would seem never to be wrong.
            return replace(self, to_logits=Line(usual / 2))

        def loss(factor: float) -> float:
            surprise = -_log_softmax(factor * usual * scores)[targets].sum()
            return float(surprise + (log(factor) / _SLOPE_DEVIATION) ** 2 / 2)

        return replace(self, to_logits=Line(usual * float(min(_SLOPES, key=loss))))

    def weighed(self, logits: Matrix, beliefs: Matrix, weighing: Weighing) -> Matrix:
        return weighing.classifier * logits + weighing.model * np.log(beliefs + weighing.floor)

    def choose(self, logits: Matrix) -> tuple[Targets, Matrix]:
        chosen = logits.argmax(axis=1)[:, None] == np.arange(self.size)
        return chosen, np.exp(_log_softmax(logits).max(axis=1))

    def lead_of(self, answers: Targets, logits: Matrix) -> Matrix:
        return np.asarray(logits[answers] - np.where(answers, -inf, logits).max(axis=1))


@dataclass(frozen=True)
class SetOf(Field):
    fewest: int = 0
    most: int | None = None

    def scaled(self, scores: Matrix, targets: Targets) -> Self:
        """Fit the logits to held-out scores. If no example is empty, allow no empty answer."""
        line = Line(6, -3).fitted(scores, targets, _SET_STIFFNESS)
        is_never_empty = len(targets) > 0 and bool(targets.any(axis=1).all())
        return replace(self, to_logits=line, fewest=max(self.fewest, is_never_empty))

    def weighed(self, logits: Matrix, beliefs: Matrix, weighing: Weighing) -> Matrix:
        odds = np.log(beliefs + weighing.floor) - np.log(1 - beliefs + weighing.floor)
        return np.asarray(weighing.classifier * logits + weighing.model * odds)

    def choose(self, logits: Matrix) -> tuple[Targets, Matrix]:
        ranks = np.argsort(np.argsort(-logits, axis=1, kind="stable"), axis=1)
        counts = np.clip((logits > 0).sum(axis=1), self.fewest, self.most)
        chosen = ranks < counts[:, None]
        return chosen, sigmoid(np.where(chosen, logits, -logits)).prod(axis=1)

    def lead_of(self, answers: Targets, logits: Matrix) -> Matrix:
        return np.asarray(np.where(answers, logits, -logits).min(axis=1))


def _log_softmax(logits: Matrix) -> Matrix:
    shifted = logits - logits.max(axis=1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))
