"""Test the accuracy that a confidence threshold promises, on populations of known accuracy."""

from collections import Counter
from math import comb

import numpy as np
import pytest

from makeway.jobs.checks.summary import Report
from makeway.jobs.checks.tally import LabelNames, Tally
from makeway.jobs.checks.thresholds import accepted, step_of

LEVELS = np.linspace(0.3, 1, 141)
EVEN = np.full(len(LEVELS), 1 / len(LEVELS))
SURE = LEVELS**8 / (LEVELS**8).sum()
TIED = np.bincount([40, 120, 140], [0.2, 0.3, 0.5])
POPULATIONS = {
    "calibrated": lambda target: (SURE, LEVELS),
    "overconfident": lambda target: (SURE, LEVELS**3),
    "just below": lambda target: (EVEN, np.full(len(LEVELS), target - 0.001)),
    "confidently wrong": lambda target: (EVEN, np.where(LEVELS > 0.95, 0.6, target + 0.02)),
    "tied": lambda target: (TIED, np.where(LEVELS == 1, target + 0.02, target - 0.04)),
}
"""The simulated populations, each as a function of the target accuracy.

A function returns two arrays over the levels of confidence: the share of the rows at each level,
and the chance that a row at that level is right.
"""


def simulated(population, rows, target, runs=300):
    """Return the share of runs with a wrong lower bound, and the mean share of rows accepted."""
    shares, chances = POPULATIONS[population](target)
    rng, steps = np.random.default_rng(rows), list(map(step_of, LEVELS))
    broken, total = 0, 0.0
    for _ in range(runs):
        counts = rng.multinomial(rows, shares)
        rights, seen = rng.binomial(counts, chances), Counter()
        for step, count, right in zip(steps, counts.tolist(), rights.tolist(), strict=True):
            seen[step, True], seen[step, False] = right, count - right
        if (level := accepted(+seen, target, rows))["threshold"] is not None:
            kept = shares * (level["threshold"] - 1e-9 <= LEVELS)
            assert level["lower_bound"] >= target
            broken += kept @ chances / kept.sum() < level["lower_bound"]
            total += kept.sum()
    return broken / runs, total / runs


@pytest.mark.parametrize("population", POPULATIONS)
@pytest.mark.parametrize(("rows", "target"), [(60, 0.9), (200, 0.95), (2000, 0.9), (2000, 0.95)])
def test_the_promise_holds_for_new_rows(population, rows, target):
    assert simulated(population, rows, target)[0] <= 0.05


def test_enough_rows_find_most_of_what_could_be_accepted():
    accuracies = np.cumsum((SURE * LEVELS)[::-1]) / np.cumsum(SURE[::-1])
    best = np.cumsum(SURE[::-1])[accuracies >= 0.95].max()
    assert simulated("calibrated", 2000, 0.95, runs=50)[1] > 0.6 * best


@pytest.mark.parametrize(("rows", "target"), [(29, 0.9), (59, 0.95)])
def test_the_fewest_rows_that_show_an_accuracy(rows, target):
    assert accepted(Counter({(9000, True): rows - 1}), target, rows)["threshold"] is None
    level = accepted(Counter({(9000, True): rows}), target, rows)
    assert (level["share"], level["threshold"]) == (1, 0)
    assert level["lower_bound"] == pytest.approx(0.05 ** (1 / rows), abs=1e-5)


def test_the_bound_is_the_exact_binomial_one():
    bound = accepted(Counter({(9000, True): 18, (9000, False): 1}), 0.7, 19)["lower_bound"]
    tail = sum(comb(19, k) * bound**k * (1 - bound) ** (19 - k) for k in (18, 19))
    assert tail == pytest.approx(0.05, abs=1e-5)


def test_the_summary_gives_the_threshold_and_its_bound():
    tally = Tally(LabelNames("ab"), has_truth=True)
    for row in range(300):
        tally.add("a", "a" if row >= 100 else "b", row / 500)
    report = Report(300, {"output": tally.report()})
    level = report.accept[1]
    assert level["rows"] == sum(row / 500 >= level["threshold"] for row in range(300)) == 195
    assert "65% of rows can be accepted unseen: those with a confidence of 0.2081" in str(report)
    assert "95% lower bound for new rows: 97." in str(report)
