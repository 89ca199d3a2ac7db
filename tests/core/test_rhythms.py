"""Test batch work beside chats that arrive at seeded intervals, on a simulated clock."""

import random
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from makeway.core.embedding import EmbeddingOutputProcessor, EmbeddingScheduler, EmbeddingSequence
from makeway.core.plan import Outcome, StepTimes
from tests.support.scripted import KINDS, PLAIN, ScriptedRunner, cpu_cost
from tests.support.simulation import Simulation


def on_a_machine(slowness, kind="plain", share=0.1):
    def cost(tokens):
        return slowness * cpu_cost(tokens)

    capabilities = replace(KINDS[kind], cells=20_000, times=StepTimes(cost(1), cost(16), 16))
    return Simulation(ScriptedRunner(capabilities, cost=cost), batch_share=share)


def chat_then_pause(simulation, rng, gap, tokens=1):
    """Run a chat, and then batch work for `gap` seconds. Return the seconds lost to an abort."""
    chat = simulation.add([rng.randrange(1, 256) for _ in range(8)], tokens)
    simulation.run(until=lambda: chat.output.finished)
    while gap > 0 and not simulation.scheduler.idle:
        simulation.runner.abort_after = gap
        simulation.step()
        gap -= simulation.outcome.seconds
    was_aborted = simulation.outcome.logits is None
    simulation.runner.abort_after = float("inf")
    return simulation.outcome.seconds * was_aborted


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(16))
def test_batch_work_advances_at_any_rhythm_and_any_cost(kind, seed):
    rng = random.Random(seed)
    steps_in_a_gap = [0, 0.01, 0.5, 3][seed % 4]
    share = rng.choice([0.1, 0.5, *([0] if steps_in_a_gap else [])])
    simulation = on_a_machine(rng.choice([0.3, 1, 10, 100]), kind, share)
    row, stalled = simulation.add([7] * 100, 5, "batch"), 0
    while not row.output.finished:
        before, gap = row.computed, steps_in_a_gap * simulation.runner.cost(1) * rng.uniform(1, 2)
        chat_then_pause(simulation, rng, gap, rng.choice([1, 1, 3]))
        stalled = 0 if row.computed > before or row.output.finished else stalled + 1
        assert stalled < max(100, 20 * simulation.runner.cost(1) / 0.05 * (not share))


@pytest.mark.parametrize("seed", range(24))
def test_aborts_waste_at_most_30_percent_of_the_gaps(seed):
    rng = random.Random(seed)
    simulation = on_a_machine(rng.choice([0.3, 1, 10, 100]))
    for mark in range(1, 5):
        simulation.add([mark] * 4000, 1, "batch")
    shortest, spread = rng.choice([8, 15, 40]) * simulation.runner.cost(1), rng.choice([1, 1.2, 4])
    gaps = [shortest * rng.uniform(1, spread) for _ in range(20)]
    wasted = [chat_then_pause(simulation, rng, gap) for gap in gaps]
    assert not simulation.scheduler.idle
    assert 0 < sum(wasted) <= 0.3 * sum(gaps)
    assert simulation.seconds["batch"] >= 0.7 * sum(gaps)


def test_one_long_prompt_is_never_held_up():
    simulation = on_a_machine(10)
    simulation.add([1] * 2000, 1, "batch")
    simulation.step()
    chat = simulation.add([2] * 2000, 1)
    simulation.seconds.clear()
    simulation.run(until=lambda: chat.output.finished)
    assert set(simulation.seconds) == {"interactive"}


@pytest.mark.parametrize("seed", range(12))
def test_a_batch_step_that_overruns_holds_a_stream_only_briefly(seed):
    rng = random.Random(seed)
    simulation = on_a_machine(rng.choice([1, 3, 20]))
    runner, usual = simulation.runner, simulation.runner.cost
    rows = [simulation.add([mark] * 300, 1, "batch") for mark in range(1, 17)]
    chat = simulation.add([99] * 5, 1500)
    simulation.run(until=lambda: chat.output.count > 50)
    computed, surprise = sum(row.computed for row in rows), rng.choice([3, 10])
    runner.cost = lambda tokens: usual(tokens) * (surprise if tokens > 1 else 1)
    steps = []
    while not chat.output.finished:
        simulation.step()
        steps.append((simulation.lanes, simulation.outcome.seconds))
    assert max(seconds for lanes, seconds in steps if lanes == "batch") <= max(0.15, 2 * usual(1))
    assert not any(a == b == "batch" for (a, _), (b, _) in pairwise(steps))
    assert sum(row.computed for row in rows) > computed + 10


def test_a_corpus_is_embedded_though_every_gap_is_shorter_than_a_text():
    def texts(lane, count):
        tokens = [[1] * 200] * count
        output = EmbeddingOutputProcessor(tokens, None, None)
        scheduler.add(sequence := EmbeddingSequence("", lane, [], output, texts=tokens))
        return sequence

    scheduler = EmbeddingScheduler(PLAIN, 0)
    corpus = texts("batch", 3)
    for _ in range(100):
        plan = scheduler.plan()
        whole = Outcome(np.ones((len(plan.spans), 4), np.float32), 0.5)
        scheduler.commit(Outcome(None, 0.001) if plan.abortable else whole)
        if corpus.output.finished:
            break
        if scheduler.step == [corpus]:
            texts("interactive", 1)
    assert corpus.output.finished == "stop"
