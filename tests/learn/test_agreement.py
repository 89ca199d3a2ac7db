"""A certified rate of agreement with the model holds for any noise and any order of the rows."""

import numpy as np
import pytest

from makeway.learn.audit import Audit
from tests.support.agreement import certified_run


@pytest.mark.parametrize(("mended", "weight"), [(0, 1), (12, 1), (0, 1.5)])
def test_an_audit_of_a_table_that_is_just_too_wrong_seldom_passes(mended, weight):
    """Even after all corrections, 5.1% of the rows are wrong, where the audit allows 5%.

    The wrong rows are the ones that are least likely to be drawn.
    """
    passes = 0
    for seed in range(200):
        random, left, wrong = np.random.default_rng(seed), 100_000, 5100 + 40 * mended
        audit = Audit(left, 5000, 0.05, 0.02)
        for _ in range(40):
            for disagrees in random.random(16) < wrong / left / weight:
                audit.note_draw(bool(disagrees), weight, weight)
            audit.remove(2 * mended, mended)
            left, wrong = left - 2 * mended, wrong - mended
            if audit.has_passed:
                passes += 1
                break
    assert passes <= 0.05 * 200


def test_an_audit_without_disagreement_takes_about_a_hundred_draws():
    audit = Audit(10_000, 500, 0.05, 0.01)
    while not audit.has_passed:
        audit.note_draw(False)
    assert 59 <= audit.drawn < 110


@pytest.mark.parametrize("seed", range(12))
def test_what_is_certified_holds(seed):
    run = certified_run(seed)
    assert run.agreement >= 0.95
    assert run.is_certified or run.asked_share > 0.7


def test_an_easy_table_is_mostly_left_to_the_classifier_and_the_run_repeats():
    first, second = (certified_run(0, noise=0.8, model_noise=0) for _ in range(2))
    assert first == second and first.is_certified and first.asked_share < 0.15


def test_nothing_is_certified_of_a_model_that_guesses():
    assert not certified_run(0, model_noise=0.5).is_certified


def test_rows_that_the_model_fails_on_count_as_disagreeing():
    assert not certified_run(0, noise=0.5, model_noise=0, failing=0.3).is_certified
