import random

import pytest

from makeway.jobs.checks.summary import Report
from makeway.jobs.checks.tally import LabelNames, Tally, wilson


def report(rows, labels=("a", "b", "c")):
    tally = Tally(LabelNames(labels), has_truth=len(rows[0]) > 1)
    for row in rows:
        tally.add(*row)
    return Report(len(rows), {"output": tally.report()})


def test_figures_of_a_small_case():
    rows = [("a", "a", 0.9), ("a", " A", 0.8), ("a", "b", 0.7), ("b", "b", 0.6), ("b", "z", 0.5)]
    figures = report([*rows, ("a", "", 0.99)])
    assert (figures.accuracy, figures.checked, figures.unknown) == (0.6, 5, {"z": 1})
    assert figures.counts == {"a": 4, "b": 2, "c": 0}
    assert figures.labels["a"] == {"precision": 2 / 3, "recall": 1.0, "support": 2}
    assert figures.labels["z"] == {"precision": None, "recall": 0.0, "support": 1}
    assert figures.confusions[0] == {"truth": "b", "answer": "a", "count": 1}
    assert figures.accept[0] == {"accuracy": 0.9, "share": 0, "rows": 0, "threshold": None}
    assert (figures.baseline, figures.commonest, figures.answered_by) == (0.4, "a", {"model": 6})
    assert "always answering a gets 40%" in str(figures) and "takes 29 checked" in str(figures)
    assert "Answered by" not in str(figures) and "only one" not in str(figures)
    assert "accuracy 60% on 5 rows (95% interval 23% to 88%)" in str(figures)
    assert "1 rows have a true label that is no choice" in str(figures)


def test_wilsons_interval_is_newcombes_example():
    assert wilson(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_auroc_follows_its_definition(seed):
    rng = random.Random(seed)
    levels = [rng.randrange(11) / 10 for _ in range(80)]
    rows = [("a", "a" if rng.random() < level else "b", level) for level in levels]
    right, wrong = ([level for _, true, level in rows if true == each] for each in "ab")
    wins = sum((r > w) + (r == w) / 2 for r in right for w in wrong)
    assert report(rows).auroc == pytest.approx(wins / len(right) / len(wrong))


def test_truths_as_spreadsheets_write_them():
    rows = [(True, "TRUE"), (True, 1.0), (False, "No"), (False, 0), (False, False)]
    assert report(rows, [True, False]).accuracy == 1
    assert report([("Yes", True), ("No", "FALSE")], ["Yes", "No"]).accuracy == 1
    assert report([("1", True), ("0", "no")], ["0", "1"]).accuracy == 1
    assert report([(1, 1.0), (2, "2"), (3, "3.0"), (1, "yes")], [1, 2, 3]).accuracy == 0.75
    assert report([("a", "A")], ["a", "A"]).accuracy == 0


@pytest.mark.parametrize(("same", "warns"), [(40, True), (30, False)])
def test_one_label_that_takes_nearly_all(same, warns):
    assert ("Warning" in str(report([("a",)] * same + [("b",)] * (48 - same)))) == warns


def test_a_label_can_not_drive_the_terminal():
    assert "\x1b" not in str(report([("a", "\x1b[2J")]))


def test_one_true_label_is_a_warning():
    figures = report([("a", "a"), ("a", "A")])
    assert "Warning: The checked rows have only one true label, a," in str(figures)
    assert "only one true label" in figures.to_dict()["fields"]["output"]["warnings"][0]


def test_labels_that_are_numbers():
    assert report([(0.5, "0.50"), (1000, "1,000")], [0.5, 1000]).accuracy == 1
    assert report([("1.1", "1.10")], ["1.1", "1.10"]).accuracy == 0
