"""Decide which rows the model is asked about, and how much its answers count.

With enough examples, the classifier and the model are compared on held-out examples. The model is
tried first where the classifier is least sure, since it has most to gain there. The trial ends as
soon as the model is ruled out, so a model that doesn't help costs only a few requests.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import inf, sqrt
from typing import Literal, NamedTuple

import numpy as np

from makeway.learn import Indexes, Matrix, Targets
from makeway.learn.classifier import Classifier, chosen_labels, row_confidence
from makeway.learn.fields import (
    CLASSIFIER_ALONE,
    EVEN,
    LIGHT,
    MODEL_ALONE,
    STRONG,
    Decisions,
    Field,
    Weighing,
)

FEWEST_HELD_OUT = 20
"""With fewer usable examples than this, the classifier and the model are not compared."""
_PLENTY = 200
"""With this many examples or more, a model that is worse and not shown to help is left out."""
_MOST_TRIED = 96
"""The limit on the doubtful examples that the model is tried on, and likewise on the others."""
_USEFUL = 0.1
"""A model that gains this share of the tried examples is tried further."""
_DEVIATIONS = 2.0
"""A gain of more than this many standard deviations is not taken for chance."""
_CONSISTENT = 0.7
"""A steady model keeps this share of its answers when it is asked in another way."""

Ask = Callable[[Indexes], Matrix]
"""A function that returns the model's probabilities for held-out examples, or NaN where it fails.
"""


@dataclass(frozen=True)
class Policy:
    """The rule for which rows the model is asked about, and how each field weighs its answer."""

    weighings: list[Weighing]
    fields: list[Field]
    """The fields, calibrated for the rows that the model was asked about."""
    threshold: float = inf
    """The model is asked only about rows with less confidence than this."""

    @staticmethod
    def uniform(classifier: Classifier, weighing: Weighing) -> "Policy":
        return Policy([weighing] * len(classifier.fields), classifier.fields)

    def asks(self, decisions: list[Decisions]) -> Targets:
        """Say for each row whether to ask the model. Never ask where no answer could matter."""
        pairs = zip(decisions, self.weighings, strict=True)
        can_change = [
            (decision.lead < weighing.reach) & bool(weighing.model) for decision, weighing in pairs
        ]
        return np.asarray(np.any(can_change, axis=0) & (row_confidence(decisions) < self.threshold))

    def decide(self, logits: Matrix, beliefs: Matrix) -> list[Decisions]:
        return [
            field.decide(
                field.weighed(logits[:, field.columns], beliefs[:, field.columns], weighing)
            )
            for field, weighing in zip(self.fields, self.weighings, strict=True)
        ]


class Comparison(NamedTuple):
    policy: Policy
    outcome: Literal["classifier", "doubtful", "all", "unclear"]
    """Which rows the model was shown to help with."""
    tried: int
    classifier_right: int
    model_right: int
    policy_right: int


def can_compare(classifier: Classifier, usable: int) -> bool:
    """Whether there are enough examples, and whether they cover enough of each field's labels."""
    covered = (classifier.coverage_of(f) >= max(1.5 / f.size, 0.5) for f in classifier.fields)
    return usable >= FEWEST_HELD_OUT and all(covered)


def compare(classifier: Classifier, usable: Indexes, ask: Ask, first_look: int) -> Comparison:
    """Try the model on the `usable` held-out examples, of which it gets `first_look` at least."""
    usable = usable[: 3 * _MOST_TRIED]
    confidence = row_confidence(classifier.decide(classifier.held_out_logits[usable]))
    doubtful_count = max(len(usable) // 3, min(first_look, len(usable) // 2))
    threshold = float(np.sort(confidence)[doubtful_count])
    is_doubtful = np.argsort(np.argsort(confidence, kind="stable")) < doubtful_count
    trial = _Trial(classifier, ask)
    doubtful, others = usable[is_doubtful], usable[~is_doubtful][:_MOST_TRIED]
    alone = Policy.uniform(classifier, CLASSIFIER_ALONE)
    if not trial.may_help(doubtful, first_look, against=usable):
        return trial.comparison(alone, "classifier")
    on_doubtful = trial.proven_policy(threshold)
    helps_with_others = (
        trial.may_help(others, first_look, against=others) and trial.gain(others) > 0
    )
    if helps_with_others and (on_all := trial.proven_policy(inf)):
        return trial.comparison(on_all, "all")
    if on_doubtful:
        return trial.comparison(on_doubtful, "doubtful")
    unclear = trial.comparison(Policy.uniform(classifier, EVEN), "unclear")
    is_level = unclear.model_right >= unclear.classifier_right
    if is_level and min(map(classifier.coverage_of, classifier.fields)) < 1:
        return trial.comparison(Policy.uniform(classifier, STRONG), "unclear")
    return unclear if is_level or len(usable) < _PLENTY else trial.comparison(alone, "classifier")


class _Trial:
    def __init__(self, classifier: Classifier, ask: Ask) -> None:
        self._classifier = classifier
        self._ask = ask
        self._tried: list[int] = []
        self._beliefs = np.zeros(classifier.held_out_logits.shape)

    def may_help(self, examples: Indexes, first_look: int, against: Indexes) -> bool:
        """Try the model on ever more of the examples, and return false once it is ruled out.

        The model is ruled out if its gain is too small and its accuracy is also clearly below the
        classifier's on the examples in `against`. Labels without examples count as the classifier's
        misses.
        """
        asked = 0
        while asked < len(examples):
            new = examples[asked : max(first_look, 2 * asked)]
            self._beliefs[new] = self._ask(new)
            self._tried += self._answered(new).tolist()
            asked += len(new)
            if not len(so_far := self._answered(examples[:asked])):
                return False
            is_worse = all(
                _upper_bound(self._right(field, so_far, MODEL_ALONE))
                < self._right(field, against, CLASSIFIER_ALONE).mean()
                * self._classifier.coverage_of(field)
                for field in self._classifier.fields
            )
            if is_worse and self.gain(so_far) < _USEFUL * len(so_far):
                return False
        return True

    def _answered(self, examples: Indexes) -> Indexes:
        return np.asarray(examples[~np.isnan(self._beliefs[examples, 0])])

    def gain(self, examples: Indexes) -> int:
        """Return how many more examples are right with the model's help, in the best field."""
        return max(
            int(self._best(field, self._answered(examples))[1].sum())
            for field in self._classifier.fields
        )

    def proven_policy(self, threshold: float) -> Policy | None:
        """Return a policy that uses the model for each field where its gain is beyond chance.

        Return `None` if there is no such field.
        """
        weighings, fields, tried = [], [], np.array(self._tried)
        for field in self._classifier.fields:
            weighing, gains = self._best(field, tried)
            is_proven = gains.sum() > _DEVIATIONS * sqrt(np.abs(gains).sum())
            weighings.append(weighing if is_proven else CLASSIFIER_ALONE)
            evidence = self._weighed(field, tried, weighing)
            fields.append(field.calibrated(*evidence) if is_proven else field)
        return Policy(weighings, fields, threshold) if any(w.model for w in weighings) else None

    def comparison(
        self, policy: Policy, outcome: Literal["classifier", "doubtful", "all", "unclear"]
    ) -> Comparison:
        classifier, tried = self._classifier, self._tried
        logits, targets = classifier.held_out_logits[tried], classifier.held_out_targets[tried]
        alone = (Policy.uniform(classifier, how) for how in (CLASSIFIER_ALONE, MODEL_ALONE))
        answers = (chosen_labels(p.decide(logits, self._beliefs[tried])) for p in (*alone, policy))
        rights = (int((each == targets).all(axis=1).sum()) for each in answers)
        return Comparison(policy, outcome, len(tried), *rights)

    def _best(self, field: Field, examples: Indexes) -> tuple[Weighing, Indexes]:
        """Return the best weighing, and for each example its gain of 1, 0 or -1."""
        right = partial(self._right, field, examples)
        best = max((EVEN, STRONG, LIGHT, MODEL_ALONE), key=lambda each: int(right(each).sum()))
        return best, right(best) - right(CLASSIFIER_ALONE)

    def _right(self, field: Field, examples: Indexes, how: Weighing) -> Indexes:
        logits, targets = self._weighed(field, examples, how)
        return field.decide(logits).are_right(targets).astype(np.intp)

    def _weighed(self, field: Field, examples: Indexes, how: Weighing) -> tuple[Matrix, Targets]:
        cells = examples, field.columns
        logits = field.weighed(self._classifier.held_out_logits[cells], self._beliefs[cells], how)
        return logits, self._classifier.held_out_targets[cells]


def _upper_bound(right: Indexes) -> float:
    """Return the top of the 95% Agresti-Coull interval for the share that is right."""
    share = (int(right.sum()) + 2) / (len(right) + 4)
    return share + 2 * sqrt(share * (1 - share) / (len(right) + 4))


def weighing_without_truth(logits: Matrix, *beliefs: Matrix) -> Weighing:
    """Choose a field's weighing from a sample of rows whose true labels are unknown.

    The first of `beliefs` comes from asking the model as the job will. The others come from asking
    in other ways, such as with the labels reversed. A model that keeps its answers is steady, and a
    model that changes them is guessing.

    If the embedder understands the rows, the classifier ranks the model's answer for a row higher
    than the model's answers for other rows. That fails in a language that the embedder doesn't
    know.
    """
    is_answered = ~np.isnan(np.sum(beliefs, axis=(0, 2)))
    if not is_answered.any():
        return LIGHT
    answers, *others = (each[is_answered].argmax(axis=1) for each in beliefs)
    ranks = np.argsort(np.argsort(-logits[is_answered], axis=1, kind="stable"), axis=1)
    nearness = 1 / (1 + ranks[:, answers])
    excess = nearness.diagonal().mean() - nearness.mean()
    can_read = excess > _DEVIATIONS * nearness.std() / sqrt(len(answers))
    is_steady = np.all([answers == each for each in others], axis=0).mean() >= _CONSISTENT
    if not can_read:
        return MODEL_ALONE
    return STRONG if is_steady else LIGHT
