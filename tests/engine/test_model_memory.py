"""Whatever the scheduler does to llama.cpp's memory, the logits are those of a fresh run."""

import random
import threading
from contextlib import closing

import numpy as np
import pytest

from makeway.core.plan import Cut, Plan, Span
from makeway.llama.model import Model
from makeway.llama.runner import LlamaRunner
from tests.support.simulation import Simulation, random_requests
from tests.support.tiny import write_gguf


class Witness:
    """A runner that keeps each output with the tokens that should have led to it."""

    def __init__(self, runner, rng):
        self.runner, self.traits, self.rng = runner, runner.traits, rng
        self.outputs, self.aborts = [], 0

    def set_abort(self, wanted):
        # From another thread, so that it strikes in the middle of the step. On one core that
        # may never happen, so some strike before it.
        delay = self.rng.random() / 1000
        self.runner.set_abort(wanted and delay < 0.0005)
        self.timer = threading.Timer(delay, self.runner.set_abort, [wanted])
        self.timer.start()

    def run(self, plan):
        outcome = self.runner.run(plan)
        self.timer.join()
        self.aborts += bool(plan.spans) and outcome.logits is None
        if outcome.logits is not None:
            wanted = [
                s for s, span in zip(self.scheduler.step, plan.spans, strict=True) if span.outputs
            ]
            self.outputs += zip(
                ((s, len(s.tokens)) for s in wanted), outcome.logits.copy(), strict=True
            )
        outcome.seconds = 0.01  # Real times would make the schedule differ from run to run.
        return outcome


def fresh_logits(runner, tokens):
    rows = []
    for start in range(0, len(tokens), 32):
        part = tokens[start : start + 32]
        plan = Plan([] if start else [Cut(0, 0)], [Span(0, start, part, len(part))])
        rows += list(runner.run(plan).logits.copy())
    return rows


def worst_error(path, seed, requests):
    rng = random.Random(seed)
    with (
        closing(Model(path)) as model,
        closing(LlamaRunner(model, cells=256, slots=12, threads=1)) as runner,
    ):
        witness = Witness(runner, rng)
        simulation = Simulation(witness, max_seqs=4)
        witness.scheduler = simulation.scheduler
        for number, request in enumerate(random_requests(rng, requests, ctx=160)):
            simulation.add(**request)
            if number % 6 == 5:  # Pushes everything else out of the pool.
                simulation.add([rng.randrange(256) for _ in range(230)], 2)
            for _ in range(rng.randrange(15)):
                simulation.step(abort=rng.random() < 0.3)
        simulation.run()
        assert min(simulation.moves[move] for move in ("Copy", "Save", "Load")) > 0
        assert bool(witness.aborts) == runner.traits.can_abort

        runner.reset()
        fresh = {sequence: fresh_logits(runner, sequence.tokens) for sequence in simulation.endings}
    return max(
        np.std(row - fresh[sequence][length - 1]) / np.std(row)
        for (sequence, length), row in witness.outputs
    )


@pytest.mark.parametrize("architecture", ["llama", "gemma3", "lfm2"])
@pytest.mark.parametrize("seed", range(3))
def test_tiny_models_of_every_kind(architecture, seed, tmp_path):
    assert worst_error(write_gguf(tmp_path / "tiny.gguf", architecture), seed, requests=40) < 0.01


def test_the_real_model(real_model):
    # Quantized activations turn the smallest difference in attention into a visible one.
    assert worst_error(real_model, seed=0, requests=8) < 0.2
