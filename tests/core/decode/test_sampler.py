from collections import Counter
from itertools import product

import numpy as np
import pytest

from makeway.core.decode.sampler import Sampler
from makeway.errors import ModelError
from makeway.protocol.request import Sampling


def textbook(logits, temperature, top_k, top_p, min_p):
    """Return the reference distribution, found by sorting all tokens, in double precision."""
    order = np.argsort(-logits, kind="stable")[: top_k or None]
    p = np.exp((logits[order].astype(np.float64) - logits.max()) / temperature)
    p /= p.sum()
    kept = (np.cumsum(p) - p < top_p) & (p >= min_p * p[0]) | (order == order[0])
    distribution = np.zeros(len(logits))
    distribution[order[kept]] = p[kept] / p[kept].sum()
    return distribution


@pytest.mark.parametrize("spread", [0.3, 4])
def test_every_combination_gives_the_textbook_distribution(spread):
    logits = np.random.default_rng(1).normal(0, spread, 20_000).astype(np.float32)
    for settings in product([0.2, 1, 2], [0, 1, 40], [0, 0.5, 0.95, 1], [0, 0.1]):
        sampling = Sampling(
            **dict(zip(("temperature", "top_k", "top_p", "min_p"), settings, strict=True))
        )
        tokens, weights = Sampler(sampling, []).candidates(logits.copy(), float(logits.max()))
        ours = np.zeros(len(logits))
        ours[slice(None) if tokens is None else tokens] = weights / weights.sum()
        assert np.abs(ours - textbook(logits, *settings)).sum() < 2e-4, settings


def test_draws_follow_the_weights_across_blocks():
    logits = np.full(3000, -np.inf, np.float32)
    expected = {0: 0.1, 255: 0.2, 256: 0.3, 1500: 0.15, 2999: 0.25}
    logits[list(expected)] = np.log(list(expected.values()))
    sampler = Sampler(Sampling(temperature=1, seed=3), [])
    drawn = Counter(sampler.choose(logits.copy()) for _ in range(10_000))
    assert {token: n / 10_000 for token, n in drawn.items()} == pytest.approx(expected, abs=0.015)


def test_ties_do_not_widen_the_nucleus():
    sampler = Sampler(Sampling(temperature=1, top_p=0.25), [])
    assert len(sampler.candidates(np.zeros(100, np.float32), 0.0)[0]) == 25


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"frequency_penalty": 0.5}, [2, 1, -2.5, 2]),
        ({"presence_penalty": 0.5}, [2, 1.5, -2.5, 2]),
        ({"repetition_penalty": 2}, [1, 1, -4, 2]),
        ({"logit_bias": {3: -100, 0: 1}}, [3, 2, -2, -98]),
    ],
)
def test_penalties(settings, expected):
    sampler = Sampler(Sampling(temperature=0, **settings), prompt=[0])
    for token in (1, 1, 2):
        sampler.accept(token)
    logits = np.array([2, 2, -2, 2], np.float32)
    assert sampler.choose(logits) == np.argmax(expected)
    assert logits.tolist() == expected


def test_seeds_repeat_and_differ():
    def draws(seed):
        sampler = Sampler(Sampling(temperature=1, seed=seed), [])
        return [sampler.choose(np.zeros(1000, np.float32)) for _ in range(8)]

    assert draws(5) == draws(5) != draws(-5)
    assert draws(None) != draws(None)


def test_scores_that_are_not_numbers_are_an_error():
    with pytest.raises(ModelError, match="not numbers"):
        Sampler(Sampling(temperature=0), []).choose(np.array([1, np.nan], np.float32))
