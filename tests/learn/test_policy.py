"""The accuracies of the model and the classifier decide which rows the model is asked about."""

import numpy as np
import pytest

from makeway.learn.classifier import Classifier, Examples, chosen_labels
from makeway.learn.fields import EVEN, LIGHT, MODEL_ALONE, STRONG, OneOf
from makeway.learn.policy import Policy, can_compare, compare, weighing_without_truth
from tests.support.clusters import clusters, no_examples, one_hot

LABELS, TAUGHT = 8, 300


def beliefs(random, truth, accuracy):
    guesses = random.integers(LABELS, size=len(truth))
    answers = np.where(random.random(len(truth)) < accuracy, truth, guesses)
    return 0.92 * one_hot(answers, LABELS) + 0.01


def world(seed, noise, accuracy):
    vectors, truth = clusters(seed, 3000, LABELS, noise)
    taught = Examples(vectors[:TAUGHT], one_hot(truth[:TAUGHT], LABELS))
    classifier = Classifier([OneOf(slice(0, LABELS))], taught, no_examples(LABELS), bool)
    model = beliefs(np.random.default_rng(seed), truth, accuracy)
    return classifier, classifier.logits(vectors[TAUGHT:]), model, truth


@pytest.mark.parametrize(
    ("noise", "accuracy"), [(1.2, 0.1), (1.2, 0.97), (2, 0.2), (2, 0.9), (4, 0.5), (9, 0.9)]
)
def test_the_choice_is_about_as_good_as_the_better_method(noise, accuracy):
    shortfalls = []
    for seed in range(20):
        classifier, logits, model, truth = world(seed, noise, accuracy)
        policy = compare(classifier, np.arange(TAUGHT), model.__getitem__, 24).policy
        own, model, truth = classifier.decide(logits), model[TAUGHT:], truth[TAUGHT:]
        joint = chosen_labels(policy.decide(logits, model))
        answers = np.where(policy.asks(own)[:, None], joint, chosen_labels(own))
        rights = [(each.argmax(axis=1) == truth).mean() for each in (answers, logits, model)]
        shortfalls.append(max(rights[1:]) - rights[0])
    # A few hundred examples sometimes favour the worse method, so one seed may fall short.
    assert sum(each > 0.03 for each in shortfalls) <= 1 and np.mean(shortfalls) < 0.01


def test_a_model_that_does_not_help_costs_one_look():
    classifier, logits, model, _ = world(0, 1.5, 0)
    comparison = compare(classifier, np.arange(TAUGHT), model.__getitem__, 24)
    assert (comparison.outcome, comparison.tried) == ("classifier", 24)
    assert comparison.classifier_right == comparison.policy_right > comparison.model_right
    assert not comparison.policy.asks(classifier.decide(logits)).any()


def test_a_good_model_gets_only_the_doubtful_rows_of_a_good_classifier():
    classifier, logits, model, _ = world(1, 1.5, 0.8)
    comparison = compare(classifier, np.arange(TAUGHT), model.__getitem__, 24)
    assert comparison.outcome == "doubtful"
    assert 0.1 < comparison.policy.asks(classifier.decide(logits)).mean() < 0.45


@pytest.mark.parametrize("weighing", [LIGHT, EVEN, STRONG])
def test_a_row_that_is_not_asked_could_not_have_changed(weighing):
    classifier, logits, _, _ = world(2, 1.2, 1)
    policy, own = Policy.uniform(classifier, weighing), classifier.decide(logits)
    against = one_hot(own[0].runner_up, LABELS).astype(float)
    changes = (policy.decide(logits, against)[0].chosen != own[0].chosen).any(axis=1)
    assert changes.any() and (changes == policy.asks(own)).all()


def test_too_few_examples_or_labels_allow_no_comparison():
    vectors, truth = clusters(0, 100, LABELS, 1)
    whole, partial = (
        Classifier([OneOf(slice(0, 8))], Examples(vectors, one_hot(y, 8)), no_examples(8), bool)
        for y in (truth, truth % 3)
    )
    assert can_compare(whole, 100) and not can_compare(whole, 15) and not can_compare(partial, 100)


@pytest.mark.parametrize(
    ("noise", "accuracy", "expected"),
    [(1, 0.5, LIGHT), (1, 0.95, STRONG), (100, 0.9, MODEL_ALONE), (100, 0.5, MODEL_ALONE)],
)
def test_without_truth_a_steady_model_counts_more_and_blind_vectors_not_at_all(
    noise, accuracy, expected
):
    _, logits, _, truth = world(0, noise, accuracy)
    random, truth = np.random.default_rng(1), truth[TAUGHT:][:48]
    orders = beliefs(random, truth, accuracy), beliefs(random, truth, accuracy)
    assert weighing_without_truth(logits[:48], *orders) == expected
