"""Certify that a classifier agrees with a model on a whole table, asking the model about few rows.

The model answers the rows that the classifier is least sure of, and the classifier learns from
those answers. When success looks near, the classifier is frozen and audited on random rows. While
the audit goes badly, the model is asked where a newer classifier doubts the frozen classifier. Rows
that the model answered agree by definition. The risks of all audits add up to less than `RISK`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from makeway.learn import Indexes, Matrix, Pause, Targets, Vectors
from makeway.learn.audit import Audit
from makeway.learn.classifier import Classifier, Examples, chosen_labels
from makeway.learn.fields import Field
from makeway.learn.neighbours import centred, smooth, varied

RISK = 0.05
_RISK_KEPT = 0.1
"""Each audit leaves this share of the remaining risk to later audits."""
_FEWEST_LEFT, _LEAST_SHARE_LEFT = 100, 0.2
"""With fewer open rows than either limit there is too little to save, so the model answers all."""
_SMALLEST_ROUND = 48
_GROWTH = 0.04
_LARGEST_ROUND = 2000
_CANDIDATES = 3
_POOL, _MOST_TAUGHT = 20_000, 10_000
"""The most open rows that a round looks at, and answers that it learns from, to bound its time."""
_AUDIT_STEP = 16
_MOST_DOUBTFUL = 0.05
_LEANING_TO_DOUBT = 0.45
_AUDIT_SHARE, _SHORT_AUDIT = 0.22, 150
"""An audit begins when its expected draws are at most this share of the answers, or this few."""
_PATIENCE = 2
"""An audit goes on drawing while it should pass within this multiple of the affordable draws."""
_OVERCONFIDENCE = 1.3
"""The factor by which a classifier errs more often than it expects.

No row has shown the classifier the mistakes that it is surest of.
"""
_STALE = 1.6
"""A classifier is given up once the model's answers have grown by this factor since it froze."""

Ask = Callable[[Indexes], Sequence[Targets | None]]
"""A function that returns the model's labels for rows, with `None` where the model fails."""


class Certificate(NamedTuple):
    classifier: Classifier
    audit: Audit


@dataclass
class Certifier:
    vectors: Vectors
    """The rows' vectors. `run` smooths them in place, and the classifier expects that form."""
    copies: Indexes
    """How many rows of the table each vector stands for."""
    share: float
    """The share of the table's rows that must have the model's answer."""
    ask: Ask
    fields: list[Field]
    examples: Examples
    names: Examples
    pause: Pause
    on_stage: Callable[[str], None]
    seed: int = 0

    def __post_init__(self) -> None:
        self._random = np.random.default_rng(self.seed)
        self.answers: dict[int, Targets | None] = {}
        self._is_open = np.ones(len(self.copies), bool)
        self._risk_left = RISK

    def run(self) -> Certificate | None:
        """Return a certificate, or `None` if nothing is certified before most rows are answered."""
        if not self._is_worth_going_on:
            return None
        self.on_stage("comparing the rows")
        centre = smooth(self.vectors, self._random, self.pause)
        self.examples, self.names = (
            Examples(centred(each.vectors, centre), each.targets)
            for each in (self.examples, self.names)
        )
        self._answered(self._random.permutation(len(self.copies))[:_SMALLEST_ROUND])
        while self._is_worth_going_on and (classifier := self._trained()):
            pool, logits = self._pool(classifier)
            doubt = _OVERCONFIDENCE * (1 - classifier.row_probability(logits))
            audit = self._audit(float(np.average(doubt, weights=self.copies[pool])))
            if audit.draws_to_go > self._affordable_draws:
                predicted = chosen_labels(classifier.decide(logits))
                self._answered(self._least_sure(pool, classifier.lead_of(predicted, logits)))
            elif self._passes(certificate := Certificate(classifier, audit)):
                return certificate
        return None

    @property
    def _is_worth_going_on(self) -> bool:
        return bool(self._is_open.sum() >= max(_FEWEST_LEFT, _LEAST_SHARE_LEFT * len(self.copies)))

    @property
    def _affordable_draws(self) -> float:
        return max(_SHORT_AUDIT, _AUDIT_SHARE * len(self.answers))

    def _trained(self) -> Classifier | None:
        self.on_stage("learning from the model's answers")
        answered = [row for row, labels in self.answers.items() if labels is not None]
        rows = self._random.permutation(answered)[:_MOST_TAUGHT]
        if not len(rows):
            return None
        taught = Examples(self.vectors[rows], np.array(self._answered(rows))).joined(self.examples)
        return Classifier(self.fields, taught, self.names, self.pause)

    def _pool(self, classifier: Classifier) -> tuple[Indexes, Matrix]:
        pool = np.sort(self._random.permutation(np.flatnonzero(self._is_open))[:_POOL])
        return pool, classifier.logits(self.vectors[pool])

    def _least_sure(self, pool: Indexes, leads: Matrix) -> Indexes:
        self.on_stage("asking the model about the least sure rows")
        size = min(max(_SMALLEST_ROUND, int(_GROWTH * len(self.answers))), _LARGEST_ROUND)
        urgency = np.log(self.copies[pool]) - leads
        candidates = pool[np.argsort(-urgency.round(8), kind="stable")[: _CANDIDATES * size]]
        return candidates[varied(self.vectors[candidates], min(size, len(pool) // 2))]

    def _audit(self, expected_rate: float) -> Audit:
        failed = [row for row, labels in self.answers.items() if labels is None]
        allowed = (1 - self.share) * float(self.copies.sum() - self.copies[failed].sum())
        risk = (1 - _RISK_KEPT) * self._risk_left
        return Audit(int(self.copies[self._is_open].sum()), allowed, risk, expected_rate)

    def _passes(self, frozen: Certificate) -> bool:
        """Audit a frozen classifier until it passes or is given up. Return whether it passed."""
        self._risk_left *= _RISK_KEPT
        audit = frozen.audit
        stale_at = _STALE * len(self.answers) + 2 * _SHORT_AUDIT
        has_just_searched = False
        importance = self._importance(frozen.classifier)
        while not audit.has_passed and len(self.answers) < stale_at and self._is_worth_going_on:
            is_promising = audit.draws_to_go <= _PATIENCE * self._affordable_draws
            if is_promising or has_just_searched:
                self._draw(frozen, importance)
                has_just_searched = False
            elif newer := self._trained():
                pool, logits = self._pool(newer)
                leads = newer.lead_of(self._labels(frozen.classifier, pool), logits)
                self._settle(frozen, self._least_sure(pool, leads))
                has_just_searched = True
        return audit.has_passed

    def _importance(self, classifier: Classifier) -> Matrix:
        """Return the weights for importance sampling, which draws doubtful rows more often."""
        leads = []
        for start in range(0, len(self.vectors), _POOL):
            logits = classifier.logits(self.vectors[start : start + _POOL])
            leads.append(classifier.lead_of(chosen_labels(classifier.decide(logits)), logits))
        order = np.argsort(np.concatenate(leads).round(8), kind="stable")
        share_less_sure = np.cumsum(self._is_open[order])[np.argsort(order)] / self._is_open.sum()
        return np.asarray((share_less_sure + _MOST_DOUBTFUL) ** -_LEANING_TO_DOUBT)

    def _draw(self, frozen: Certificate, importance: Matrix) -> None:
        """Draw rows for the audit. The draws are independent, so a row may be drawn twice."""
        self.on_stage("auditing the classifier")
        chances = self.copies * self._is_open * importance
        weights = chances.sum() / self.copies[self._is_open].sum() / importance
        heaviest = float(weights[self._is_open].max())
        rows = self._random.choice(len(chances), _AUDIT_STEP, p=chances / chances.sum())
        for row, disagrees in zip(rows, self._disagree(frozen.classifier, rows), strict=True):
            frozen.audit.note_draw(bool(disagrees), float(weights[row]), heaviest)
        self._settle(frozen, np.unique(rows))

    def _settle(self, frozen: Certificate, rows: Indexes) -> None:
        """Give these rows the model's answers, and take them out of the audit."""
        copies = self.copies[rows]
        frozen.audit.remove(
            int(copies.sum()), int(copies @ self._disagree(frozen.classifier, rows))
        )

    def _disagree(self, classifier: Classifier, rows: Indexes) -> Targets:
        pairs = zip(self._labels(classifier, rows), self._answered(rows), strict=True)
        return np.array([given is None or (predicted != given).any() for predicted, given in pairs])

    def _labels(self, classifier: Classifier, rows: Indexes) -> Targets:
        return chosen_labels(classifier.decide(classifier.logits(self.vectors[rows])))

    def _answered(self, rows: Indexes) -> list[Targets | None]:
        """Return the model's labels for these rows. Ask the model about the rows that are open."""
        if len(new := np.unique(rows[self._is_open[rows]])):
            self.answers.update(zip(new.tolist(), self.ask(new), strict=True))
            self._is_open[new] = False
        return [self.answers[row] for row in rows.tolist()]
