"""Ask a model about as few rows as show that a classifier agrees with it on the whole table.

The model answers the rows that the classifier is least sure of, and the classifier learns from
those answers. When success looks near, the classifier is frozen and audited on random rows. While
the audit goes badly, the model is asked where a newer classifier doubts the frozen one. Rows that
the model answered agree by definition. The risks of all audits add up to less than `RISK`.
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
"""With fewer rows left there is too little to save, and the model answers them all."""
_SMALLEST_ROUND, _GROWTH, _LARGEST_ROUND, _CANDIDATES = 48, 0.04, 2000, 3
_POOL, _MOST_TAUGHT = 20_000, 10_000
"""A round looks at so many open rows and learns from so many answers, so its time is bounded."""
_AUDIT_STEP, _MOST_DOUBTFUL, _LEANING_TO_DOUBT = 16, 0.05, 0.45
_AUDIT_SHARE, _SHORT_AUDIT = 0.22, 150
"""An audit begins when it should cost at most this share of the rows so far, or so few rows."""
_PATIENCE = 2
"""Rows are drawn while passing should cost at most so many times as much, as luck may turn."""
_OVERCONFIDENCE = 1.3
"""A classifier errs more often than it expects, since no row has shown it its surest mistakes."""
_STALE = 1.6
"""A classifier is given up once the model's answers have grown by this factor since it froze."""

Ask = Callable[[Indexes], Sequence[Targets | None]]
"""Return the model's labels for these rows, or `None` for a row that the model fails on."""


class Certificate(NamedTuple):
    classifier: Classifier
    audit: Audit


@dataclass
class Certifier:
    vectors: Vectors
    """They are changed in place, and the certified classifier takes them as they are then."""
    copies: Indexes
    """How many rows of the table each vector stands for."""
    share: float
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
        """Return `None` if nothing can be certified before most rows are answered."""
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
                own = chosen_labels(classifier.decide(logits))
                self._answered(self._least_sure(pool, classifier.lead_of(own, logits)))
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
        rows = self._random.permutation([r for r, own in self.answers.items() if own is not None])[
            :_MOST_TAUGHT
        ]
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
        failed = [row for row, own in self.answers.items() if own is None]
        allowed = (1 - self.share) * float(self.copies.sum() - self.copies[failed].sum())
        risk = (1 - _RISK_KEPT) * self._risk_left
        return Audit(int(self.copies[self._is_open].sum()), allowed, risk, expected_rate)

    def _passes(self, frozen: Certificate) -> bool:
        self._risk_left *= _RISK_KEPT
        audit, stale_at = frozen.audit, _STALE * len(self.answers) + 2 * _SHORT_AUDIT
        has_just_searched, importance = False, self._importance(frozen.classifier)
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
        """For importance sampling: doubtful rows are drawn more often, and count less."""
        leads = []
        for start in range(0, len(self.vectors), _POOL):
            logits = classifier.logits(self.vectors[start : start + _POOL])
            leads.append(classifier.lead_of(chosen_labels(classifier.decide(logits)), logits))
        order = np.argsort(np.concatenate(leads).round(8), kind="stable")
        share_less_sure = np.cumsum(self._is_open[order])[np.argsort(order)] / self._is_open.sum()
        return np.asarray((share_less_sure + _MOST_DOUBTFUL) ** -_LEANING_TO_DOUBT)

    def _draw(self, frozen: Certificate, importance: Matrix) -> None:
        """The rows of one step are drawn independently, so a row may come twice."""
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
        return np.array([given is None or (own != given).any() for own, given in pairs])

    def _labels(self, classifier: Classifier, rows: Indexes) -> Targets:
        return chosen_labels(classifier.decide(classifier.logits(self.vectors[rows])))

    def _answered(self, rows: Indexes) -> list[Targets | None]:
        if len(new := np.unique(rows[self._is_open[rows]])):
            self.answers.update(zip(new.tolist(), self.ask(new), strict=True))
            self._is_open[new] = False
        return [self.answers[row] for row in rows.tolist()]
