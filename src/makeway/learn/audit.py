"""Bound the number of rows on which a frozen classifier disagrees with a model.

An audit bets against the claim that more rows disagree than are allowed. If the claim is true, the
stake is never expected to grow. So by Ville's inequality, the probability that the stake ever
reaches 1/risk is at most the risk, however often the stake is looked at.

A disagreement that is found in any way is mended, because that row gets the model's answer. The
model may therefore be asked about chosen rows between the random draws, and each find raises the
number of disagreements that the classifier may have had. The stake only grows with that number, so
the bound holds for all such numbers at once.
"""

from math import inf, log
from typing import NamedTuple

import numpy as np

_BETS = np.array([0.35, 0.55, 0.65, 0.75, 0.85])
"""The stake is split among these bets. Each is the share that the worst draw would lose."""
_PRIOR_DRAWS = 150
"""The first estimate of the disagreements counts as much as this many draws."""
_HIGHEST_RATE = 0.9


class _Draw(NamedTuple):
    left: int
    """The number of rows that were left before the draw."""
    found: int
    """The number of disagreements that had been found before the draw."""
    evidence: float
    """The row's weight if it disagrees, or 0. The mean is the rate of disagreement."""
    heaviest: float


class Audit:
    def __init__(self, rows: int, allowed: float, risk: float, expected_rate: float) -> None:
        """Begin an audit of `rows` rows, of which at most `allowed` may be left that disagree."""
        self._left = rows
        self._allowed = allowed
        self._risk = risk
        self._expected = expected_rate * rows
        self._found = 0
        self._draws: list[_Draw] = []

    def note_draw(self, disagrees: bool, weight: float = 1, heaviest: float = 1) -> None:
        """Note a row that was drawn at random from all that are left.

        A row's weight is the chance that an even draw would give it, divided by the chance that it
        had. `heaviest` is the greatest weight that any row had.
        """
        self._draws.append(_Draw(self._left, self._found, disagrees * weight, heaviest))

    def remove(self, rows: int, disagreeing: int) -> None:
        """Note that the model has answered `rows` more rows, whether they were drawn or not."""
        self._left -= rows
        self._found += disagreeing

    @property
    def drawn(self) -> int:
        return len(self._draws)

    @property
    def disagreed(self) -> int:
        return sum(draw.evidence > 0 for draw in self._draws)

    @property
    def has_passed(self) -> bool:
        return self._log_stake >= -log(self._risk)

    @property
    def draws_to_go(self) -> float:
        """An estimate of the further draws that would pass the audit."""
        seen = sum(draw.found + draw.left * draw.evidence for draw in self._draws)
        at_first = (seen + _PRIOR_DRAWS * self._expected) / (self.drawn + _PRIOR_DRAWS)
        rate = max((at_first - self._found) / self._left, 1e-9)
        if rate >= (limit := min(self._allowed / self._left, _HIGHEST_RATE)):
            return inf
        growth = rate * log(rate / limit) + (1 - rate) * log((1 - rate) / (1 - limit))
        return (-log(self._risk) - self._log_stake) / growth

    @property
    def _log_stake(self) -> float:
        left, found, evidence, heaviest = np.array(self._draws, float).reshape(-1, 4).T[..., None]
        claimed = np.minimum((self._allowed + self._found - found) / left, _HIGHEST_RATE)
        factors = 1 + _BETS * (claimed - evidence) / (heaviest - claimed)
        return float(np.logaddexp.reduce(np.log(factors).sum(axis=0))) - log(len(_BETS))
