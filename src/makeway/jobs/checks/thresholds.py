"""Find the confidence from which new rows can be accepted unseen, and how well confidence ranks.

The checked rows are ranked by confidence and cut at a few ranks, which depend only on how many
rows there are. Given the confidence of the first row below a cut, the rows with more than that
are a random sample of all such rows, so an exact binomial bound holds for their accuracy. The
cuts share the risk of 5% evenly. All their bounds then hold at once, so it is safe to choose the
lowest cut that reaches the target.
"""

from bisect import bisect_right
from collections import Counter
from itertools import accumulate
from math import ceil, exp, floor, lgamma, log, log1p

from makeway.protocol import Json

TARGETS = (0.9, 0.95)
RISK = 0.05
_STEPS = 10_000
"""Confidences are counted in this many bins, so that memory doesn't grow with the rows."""
_EVEN_CUTS = 20
_FEWEST_BETWEEN_CUTS = 15
_OUTER_SHARES = (0.98, 0.02, 0.01)

Confidences = Counter[tuple[int, bool]]
"""The number of rows for each bin of confidence and for whether the answer was right."""


def step_of(confidence: float) -> int:
    return floor(confidence * _STEPS + 1e-6)


def auroc(confidences: Confidences) -> float | None:
    rights, wrongs, wins = 0, 0, 0.0
    for step in _steps(confidences):
        right, wrong = confidences[step, True], confidences[step, False]
        wins += wrong * (rights + right / 2)
        rights, wrongs = rights + right, wrongs + wrong
    return wins / (rights * wrongs) if rights and wrongs else None


def accepted(confidences: Confidences, target: float, checked: int) -> Json:
    """Return the lowest threshold above which new rows are right at least `target` of the time."""
    steps = _steps(confidences)
    rights = [0, *accumulate(confidences[step, True] for step in steps)]
    rows = [0, *accumulate(confidences[step, True] + confidences[step, False] for step in steps)]
    cuts = _cuts(rows[-1], target)
    for cut in cuts:
        kept, risk = bisect_right(rows, cut) - 1, RISK / len(cuts)
        if _chance_of_at_least(rights[kept], rows[kept], target) <= risk:
            return {
                "accuracy": target,
                "share": rows[kept] / checked,
                "rows": rows[kept],
                "threshold": (steps[kept] + 1) / _STEPS if kept < len(steps) else 0.0,
                "lower_bound": _lower_bound(rights[kept], rows[kept], risk, target),
            }
    return {"accuracy": target, "share": 0.0, "rows": 0, "threshold": None}


def fewest_rows(target: float, risk: float = RISK) -> int:
    """Return how many rows it takes to show an accuracy, if all of them are right."""
    return ceil(log(risk) / log(target))


def _steps(confidences: Confidences) -> list[int]:
    return sorted({step for step, _ in confidences}, reverse=True)


def _cuts(rows: int, target: float) -> list[int]:
    """Return ranks from the largest down, without those that are too small to show anything."""
    between = max(_FEWEST_BETWEEN_CUTS, ceil(rows / _EVEN_CUTS))
    cuts = set(range(rows, 0, -between))
    if between > _FEWEST_BETWEEN_CUTS:
        cuts |= {round(share * rows) for share in _OUTER_SHARES}
    ranked = enumerate(sorted(cuts, reverse=True), 1)
    return [cut for count, cut in ranked if cut >= fewest_rows(target, RISK / count)]


def _lower_bound(right: int, rows: int, risk: float, low: float) -> float:
    """Return the accuracy's Clopper-Pearson lower bound, which is known to be `low` or more."""
    high = right / rows
    while high - low > 1e-6:
        middle = (low + high) / 2
        is_shown = _chance_of_at_least(right, rows, middle) <= risk
        low, high = (middle, high) if is_shown else (low, middle)
    return low


def _chance_of_at_least(right: int, rows: int, accuracy: float) -> float:
    """Return the binomial tail. At the mean or below, where it is over a half, return 1."""
    if right <= rows * accuracy:
        return 1.0
    ways = lgamma(rows + 1) - lgamma(right + 1) - lgamma(rows - right + 1)
    term = exp(ways + right * log(accuracy) + (rows - right) * log1p(-accuracy))
    total = 0.0
    while term > total * 1e-12:
        total += term
        term *= (rows - right) / (right + 1) * accuracy / (1 - accuracy)
        right += 1
    return total
