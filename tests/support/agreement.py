"""Certify a classifier's agreement with a model on a made-up table, then measure the true rate."""

from typing import NamedTuple

import numpy as np

from makeway.learn.agreement import Certifier
from makeway.learn.classifier import chosen_labels
from makeway.learn.fields import OneOf
from tests.support.clusters import clusters, no_examples, one_hot


class CertifiedRun(NamedTuple):
    is_certified: bool
    agreement: float
    asked_share: float


def certified_run(seed, noise=None, model_noise=None, failing=0, rows=1500, labels=6):
    """Run the certifier on a table that is sorted by label, where some rows count ten times."""
    random = np.random.default_rng([seed, 1])
    noise = random.uniform(1, 2) if noise is None else noise
    model_noise = random.uniform(0, 0.08) if model_noise is None else model_noise
    vectors, truth = clusters(seed, rows, labels, noise)
    vectors, truth = vectors[np.argsort(truth)], np.sort(truth)
    model = np.where(random.random(rows) < model_noise, random.integers(labels, size=rows), truth)
    copies, fails = np.where(random.random(rows) < 0.02, 10, 1), random.random(rows) < failing

    def ask(chosen):
        return [None if fails[row] else one_hot(model[row], labels) for row in chosen]

    teaching = [OneOf(slice(0, labels))], no_examples(labels), no_examples(labels)
    certifier = Certifier(vectors, copies, 0.95, ask, *teaching, bool, str, seed)
    agrees = np.ones(rows, bool)
    if certificate := certifier.run():
        classifier = certificate.classifier
        agrees = chosen_labels(classifier.decide(classifier.logits(vectors))).argmax(1) == model
        agrees[list(certifier.answers)] = True
    agreement = float(np.average(agrees, weights=copies))
    return CertifiedRun(bool(certificate), agreement, len(certifier.answers) / rows)
