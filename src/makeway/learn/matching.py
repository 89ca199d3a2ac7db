"""Choose each text's match in a master list, and say how likely the choice is to be right.

No true matches are known, so the table itself shows what a wrong match looks like. A text's *decoy*
is the candidate that would win if its best candidate were missing from the master. A logistic model
learns to tell best candidates from decoys. The share of best candidates that score as low as decoys
estimates the share of texts that have no match.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from makeway.learn import Indexes, Matrix, Pause, Vectors
from makeway.learn.letters import Spellings, plain

_BY_LETTERS, _BY_MEANING = 12, 4
"""The number of candidates in a text's shortlist that are found by spelling, and by meaning."""
_PRIOR = np.array([5, 10, 2, 3, 1, 2, 4, -4.5])
"""The features' weights before any learning, which a small table keeps.

The features are the similarity and the lead in letters, the same in meaning, the same in numbers,
the lead over other texts that want the candidate, and a constant.
"""
_BACKGROUND = 0.2, 0.4, 0.2
"""How similar unrelated texts can be in letters, meaning and numbers.

A lead counts only from this level, or else a poor match would stand out in a short list.
"""
_PRIOR_ODDS = 3
"""Before a table is seen, this many texts are taken to have a match for each text without."""
_PRIOR_ROWS = 100
_PRIOR_STRENGTH = 0.7
_ROUNDS = 8
_NEWTON_STEPS = 3
_STEP_LENGTH = 0.7
_MOST_LEARNT_FROM = 20_000
_BLOCK = 1024


class Matches(NamedTuple):
    indexes: Indexes
    """The index of each text's likeliest text in the master, or -1 if no text is at all alike."""
    confidences: Matrix


class _Shortlists(NamedTuple):
    """Each array has a row for each text, and a column for each of its candidates."""

    is_there: NDArray[np.bool_]
    similarities: list[Matrix]
    lead_over_rivals: Matrix

    def rows(self, chosen: slice) -> "_Shortlists":
        similarities = [each[chosen] for each in self.similarities]
        return _Shortlists(self.is_there[chosen], similarities, self.lead_over_rivals[chosen])

    def without(self, columns: Indexes) -> "_Shortlists":
        is_dropped = np.arange(self.is_there.shape[1]) == columns[:, None]
        return self._replace(is_there=self.is_there & ~is_dropped)

    def best(self, weights: Matrix) -> tuple[Indexes, Matrix]:
        """Return the column of each text's best candidate, and that candidate's features."""
        present = [np.where(self.is_there, similarity, 0) for similarity in self.similarities]
        parts = [
            part
            for similarity, usual in zip(present, _BACKGROUND, strict=True)
            for part in (similarity, _lead_within_row(similarity, usual))
        ]
        rivals = np.where(self.is_there, self.lead_over_rivals, 0)
        features = np.stack([*parts, rivals, np.ones_like(rivals)], axis=-1)
        columns = np.where(self.is_there, features @ weights, -np.inf).argmax(axis=1)
        return columns, features[np.arange(len(columns)), columns]


def match(
    texts: list[str], master: list[str], vectors: tuple[Vectors, Vectors] | None, pause: Pause
) -> Matches:
    """Match texts with a master list. Without `vectors`, only the spelling counts.

    Neither list may have the same text twice.
    """
    candidates, shortlists = _shortlisted(texts, master, vectors, pause)
    weights, log_odds = _fitted(shortlists.rows(slice(None, None, _stride(len(texts)))), pause)
    indexes, confidences = np.zeros(len(texts), np.intp), np.zeros(len(texts))
    for start in range(0, len(texts), _BLOCK):
        pause()
        block = slice(start, start + _BLOCK)
        columns, features = shortlists.rows(block).best(weights)
        indexes[block] = candidates[block][np.arange(len(columns)), columns]
        confidences[block] = expit(features @ weights + log_odds)
    return Matches(indexes, np.where(indexes < 0, 0, confidences))


def _stride(count: int) -> int:
    """Return the step at which to take texts, so that at most `_MOST_LEARNT_FROM` are taken."""
    return -(-count // _MOST_LEARNT_FROM)


def _shortlisted(
    texts: list[str], master: list[str], vectors: tuple[Vectors, Vectors] | None, pause: Pause
) -> tuple[Indexes, _Shortlists]:
    sides = [list(map(plain, side)) for side in (texts, master)]
    spellings = Spellings(sides[0], sides[1], pause)
    candidates = spellings.shortlist(_BY_LETTERS)
    if vectors:
        candidates, in_meaning = _with_nearest(candidates, *vectors, pause)
    in_letters = spellings.cosines(candidates) * (candidates >= 0)
    del spellings  # Its n-grams take most of the memory.
    ours, theirs = (list(map(_numbers_in, side)) for side in sides)
    have_numbers = _are_filled(ours)[:, None] & _are_filled(theirs)[candidates]
    in_numbers = Spellings(ours, theirs, pause).cosines(candidates)
    similarities = [
        in_letters,
        in_meaning if vectors else in_letters,
        np.where(have_numbers, in_numbers, in_letters),
    ]
    lead = _lead_over_rivals(in_letters, candidates)
    return candidates, _Shortlists(candidates >= 0, similarities, lead)


def _numbers_in(text: str) -> str:
    """Return a text's numbers. Two products or two addresses often differ only in a number."""
    return " ".join(filter(str.isdigit, text.split()))


def _are_filled(texts: list[str]) -> NDArray[np.bool_]:
    return np.array(list(map(bool, texts)))


def _with_nearest(
    candidates: Indexes, ours: Vectors, theirs: Vectors, pause: Pause
) -> tuple[Indexes, Matrix]:
    """Add the candidates that are nearest in meaning. Also return every candidate's cosine."""
    count = min(_BY_MEANING, len(theirs))
    exact = theirs.astype(np.float32)
    wider, cosines = [], []
    for start in range(0, len(ours), _BLOCK // 4):
        pause()
        block = slice(start, start + _BLOCK // 4)
        with_all = ours[block].astype(np.float32) @ exact.T
        nearest = np.sort(np.argpartition(with_all, -count, axis=1)[:, -count:])
        nearest[(nearest[:, :, None] == candidates[block][:, None, :]).any(axis=2)] = -1
        wider.append(np.hstack([candidates[block], nearest]))
        cosines.append(np.take_along_axis(with_all, wider[-1], axis=1))
    return np.vstack(wider), np.vstack(cosines).astype(float)


def _lead_within_row(scores: Matrix, background: float) -> Matrix:
    """Return each score minus the best of the others in its row."""
    second, first = np.hsplit(np.sort(scores, axis=1)[:, -2:], 2)
    return np.asarray(scores - np.maximum(np.where(scores >= first, second, first), background))


def _lead_over_rivals(scores: Matrix, candidates: Indexes) -> Matrix:
    """Return each score minus the best score that another text has for the same candidate."""
    first, second = np.full((2, candidates.max() + 2), _BACKGROUND[0])  # The last place is for -1.
    np.maximum.at(first, candidates, scores)
    is_first = scores >= first[candidates]
    np.maximum.at(second, candidates[~is_first], scores[~is_first])
    return np.asarray(scores - np.where(is_first, second[candidates], first[candidates]))


def _fitted(shortlists: _Shortlists, pause: Pause) -> tuple[Matrix, float]:
    """Return the features' weights, and the log odds that the table's share of matches adds."""
    weights, log_odds = _PRIOR, 0.0
    for number in range(_ROUNDS):
        pause()
        columns, best = shortlists.best(weights)
        _, decoys = shortlists.without(columns).best(weights)
        unmatched = _share_unmatched(best @ weights, decoys @ weights, log_odds)
        log_odds = float(np.log((1 - unmatched) / unmatched / _PRIOR_ODDS))
        if number < _ROUNDS - 1:
            are_matched = expit(best @ weights + log_odds)
            weights = _improved(weights, best, decoys, are_matched, 1 - unmatched)
    return weights, log_odds


def _share_unmatched(best: Matrix, decoys: Matrix, log_odds: float) -> float:
    """Estimate the share of texts that have no match.

    Half of the texts without a match score below the decoys' median, and few other texts do.
    """
    is_true_decoy = expit(best + log_odds) + 1e-3  # Only a matched text's decoy is a fair sample.
    median = np.quantile(decoys, 0.5, weights=is_true_decoy, method="inverted_cdf")
    counted = 2 * np.sum(best <= median) + _PRIOR_ROWS / (1 + _PRIOR_ODDS)
    return float(np.clip(counted / (len(best) + _PRIOR_ROWS), 0.01, 0.99))


def _improved(
    weights: Matrix, best: Matrix, decoys: Matrix, are_matched: Matrix, matched_share: float
) -> Matrix:
    """Take some Newton steps of a logistic regression that is held near the prior."""
    features = np.vstack([best, decoys])
    truths = np.concatenate([are_matched, np.zeros(len(decoys))])
    counts = np.concatenate([np.ones(len(best)), are_matched])
    for _ in range(_NEWTON_STEPS):
        chances = expit(features @ weights + np.log(matched_share / _PRIOR_ODDS))
        slope = features.T @ (counts * (truths - chances)) - _PRIOR_STRENGTH * (weights - _PRIOR)
        curvature = (features.T * (counts * chances * (1 - chances))) @ features
        curvature += _PRIOR_STRENGTH * np.eye(len(weights))
        weights = weights + _STEP_LENGTH * np.linalg.solve(curvature, slope)
    # More likeness must never count against a candidate.
    return np.append(np.maximum(weights[:-1], 0), weights[-1])
