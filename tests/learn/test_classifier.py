"""Test the classifier's held-out scores, its calibration, and answers that are sets of labels."""

import numpy as np
import pytest

from makeway.learn import kernel_ridge
from makeway.learn.calibration import Line, sigmoid
from makeway.learn.classifier import Classifier, Examples
from makeway.learn.fields import OneOf, SetOf
from makeway.learn.kernel_ridge import KernelRidge
from tests.support.clusters import clusters, no_examples, one_hot


def trained(vectors, targets, field, pause=lambda: None):
    return Classifier([field], Examples(vectors, targets), no_examples(field.size), pause)


@pytest.mark.parametrize("centres", [2048, 40])
def test_a_held_out_score_knows_nothing_of_its_own_label(monkeypatch, centres):
    monkeypatch.setattr(kernel_ridge, "MOST_CENTRES", centres)
    vectors, truth = clusters(0, 90, 3, 1.0)
    targets, changed = one_hot(truth, 3), one_hot(np.r_[(truth[0] + 1) % 3, truth[1:]], 3)
    ridge, other = (
        KernelRidge(vectors, each, np.arange(90) % 9, bool) for each in (targets, changed)
    )
    assert other.held_out_scores[0] == pytest.approx(ridge.held_out_scores[0], abs=1e-6)
    assert other.scores(vectors[:1]) != pytest.approx(ridge.scores(vectors[:1]), abs=0.05)
    assert (ridge.held_out_scores.argmax(axis=1) == truth).mean() > 0.9


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("noise", [1.5, 2.5])
def test_confidence_is_the_chance_of_being_right(seed, noise):
    vectors, truth = clusters(seed, 6000, 12, noise)
    classifier = trained(vectors[:600], one_hot(truth[:600], 12), OneOf(slice(0, 12)))
    logits = classifier.logits(vectors[600:])
    (decisions,) = classifier.decide(logits)
    right = decisions.are_right(one_hot(truth[600:], 12))
    for third in np.array_split(np.argsort(decisions.confidence), 3):
        assert decisions.confidence[third].mean() == pytest.approx(right[third].mean(), abs=0.08)
    assert classifier.held_out_accuracy == pytest.approx(right.mean(), abs=0.06)
    assert (np.sort(logits)[:, -2] == logits[np.arange(5400), decisions.runner_up]).all()


def test_held_out_accuracy_is_not_too_low_with_few_examples_of_many_labels():
    vectors, truth = clusters(0, 6000, 100, 1.2)
    few = np.concatenate([np.flatnonzero(truth == label)[:4] for label in range(100)])
    classifier = trained(vectors[few], one_hot(truth[few], 100), OneOf(slice(0, 100)))
    accuracy = (classifier.logits(vectors[1000:]).argmax(axis=1) == truth[1000:]).mean()
    assert classifier.held_out_accuracy == pytest.approx(accuracy, abs=0.1)


def test_many_examples_are_learnt_in_blocks_with_pauses():
    vectors, truth = clusters(1, 7000, 5, 1.5)
    pauses, field = [], OneOf(slice(0, 5))
    classifier = trained(vectors[:6000], one_hot(truth[:6000], 5), field, lambda: pauses.append(1))
    exact = trained(vectors[:2000], one_hot(truth[:2000], 5), field)
    rights = [each.logits(vectors[6000:]).argmax(1) == truth[6000:] for each in (classifier, exact)]
    assert rights[0].mean() + 0.01 > rights[1].mean() > 0.8
    assert len(pauses) > 12


def test_a_set_of_labels_keeps_to_its_limits():
    (first, one), (second, other) = clusters(2, 900, 5, 0.4), clusters(2, 900, 5, 0.4)
    vectors, targets = first + second[::-1], one_hot(one, 5) | one_hot(other[::-1], 5)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    free, single = (
        trained(vectors[:400], targets[:400], SetOf(slice(0, 5), most=n)) for n in (5, 1)
    )
    assert free.decide(free.logits(vectors[400:]))[0].are_right(targets[400:]).mean() > 0.9
    assert (single.decide(single.logits(vectors[400:]))[0].chosen.sum(axis=1) == 1).all()
    assert free.decide(free.logits(-vectors[400:]))[0].chosen.any(axis=1).all()


def test_examples_of_one_label_make_no_certainty():
    vectors, _ = clusters(3, 200, 2, 1.0)
    classifier = trained(vectors[:40], one_hot(np.zeros(40, int), 2), OneOf(slice(0, 2)))
    assert classifier.decide(classifier.logits(vectors[40:]))[0].lead.max() < 2.5


@pytest.mark.parametrize("scale", [1, 50])
def test_a_line_is_found_also_from_far_away(scale):
    random = np.random.default_rng(0)
    scores = random.normal(size=20_000)
    line = Line().fitted(scale * scores, random.random(20_000) < sigmoid(2 * scores - 1), 1)
    assert (line.slope, line.offset) == pytest.approx((max(2 / scale, 0.05), -1), abs=0.07)
