"""Equal tokens share no cell once something else in their keys differs, such as an image."""

import random
from dataclasses import replace

import pytest

from makeway.core.cache_key import CacheKey
from tests.support.scripted import CACHING, KINDS, ScriptedRunner
from tests.support.simulation import Simulation

PROMPT = list(range(1, 101))
CAT, DOG = b"cat", b"dog"


@pytest.mark.parametrize(
    ("first", "second", "cached"),
    [
        ([(30, CAT)], [(30, CAT)], 99),
        ([(30, CAT)], [(30, DOG)], 30),
        ([(30, CAT)], [], 30),
        ([(30, CAT), (60, CAT)], [(30, CAT), (50, CAT)], 50),
        ([], [(0, DOG)], 0),
    ],
)
@pytest.mark.parametrize("together", [False, True])
def test_a_prefix_is_shared_up_to_the_first_difference(first, second, cached, together):
    simulation = Simulation(ScriptedRunner())
    simulation.add(PROMPT, 3).key_extras = frozenset(first)
    if not together:
        simulation.run()
    sequence = simulation.add(PROMPT, 3)
    sequence.key_extras = frozenset(second)
    simulation.run()
    assert sequence.cached_tokens == cached


def test_a_prefix_leaves_out_what_comes_after_it():
    assert CacheKey(PROMPT, frozenset([(30, CAT)])).prefix(30) == CacheKey(PROMPT[:30])


class Tainting(ScriptedRunner):
    """Its cells hold the extras too, as a model's hold an image, so a wrong share shows."""

    def run(self, plan):
        for sequence, span in zip(self.scheduler.step, plan.spans, strict=True):
            for position, digest in sequence.key_extras:
                if 0 <= position - span.start < len(span.tokens):
                    span.tokens[position - span.start] += 1000 + digest[0]
        return super().run(plan)


@pytest.mark.parametrize("kind", CACHING)
@pytest.mark.parametrize("seed", range(5))
def test_answers_are_the_same_through_sharing_and_parking(kind, seed):
    def answers(requests):
        simulation = Simulation(Tainting(replace(KINDS[kind], cells=260)))
        simulation.runner.scheduler, sequences = simulation.scheduler, []
        for lane, extras in requests:
            sequences.append(simulation.add(PROMPT, 50, lane, temperature=1.0, seed=1))
            sequences[-1].key_extras = extras
            for _ in range(rng.randrange(8)):
                simulation.step()
        simulation.run()
        return [sequence.tokens for sequence in sequences], simulation.moves

    rng = random.Random(seed)
    choices = [frozenset([(at, digest)]) for at in (0, 20, 70) for digest in (CAT, DOG)]
    requests = [(rng.choice(["batch", "interactive"]), rng.choice(choices)) for _ in range(24)]
    together, moves = answers(requests)
    assert together == [answers([request])[0][0] for request in requests]
    assert moves["Load"]
