"""Whatever the scheduler does to llama.cpp's memory, the logits are those of a fresh run."""

import random
import threading
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from makeway.core.plan import Cut, Plan, Span, StepTimes
from makeway.llama import kernels, memory
from makeway.llama.model import Model
from makeway.llama.runner import LlamaRunner
from tests.support.architectures import KINDS, OTHERS, VOCABULARY, generated
from tests.support.simulation import Simulation, random_requests
from tests.support.tiny import write_gguf


class Witness:
    """A runner that keeps each output with the tokens that should have led to it."""

    def __init__(self, runner, rng):
        self.runner, self.rng = runner, rng
        self.capabilities = replace(runner.capabilities, times=StepTimes())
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
            contexts = [
                (sequence, (sequence.tokens[: span.start] + span.tokens)[: span.start + end + 1])
                for sequence, span in zip(self.scheduler.step, plan.spans, strict=True)
                for end in range(len(span.tokens) - span.outputs, len(span.tokens))
            ]
            self.outputs += zip(contexts, outcome.logits.copy(), strict=True)
        outcome.seconds = 0.01  # Real times would make the schedule differ from run to run.
        return outcome


def fresh_logits(runner, tokens):
    rows = []
    for start in range(0, len(tokens), 32):
        part = tokens[start : start + 32]
        plan = Plan([] if start else [Cut(0, 0)], [Span(0, start, part, len(part))])
        rows += list(runner.run(plan).logits.copy())
    return rows


def worst_error(path, seed, requests, own_kernels=True, vocabulary=256, **settings):
    rng = random.Random(seed)
    with (
        closing(Model(path, kernels=kernels.best() if own_kernels else None)) as model,
        closing(LlamaRunner(model, threads=1, **{"cells": 256, "slots": 12} | settings)) as runner,
    ):
        witness = Witness(runner, rng)
        simulation = Simulation(witness, max_seqs=4)
        witness.scheduler = simulation.scheduler
        for number, request in enumerate(random_requests(rng, requests, 160, vocabulary)):
            simulation.add(**request)
            if number % 6 == 5:  # Pushes everything else out of the pool.
                simulation.add([rng.randrange(vocabulary) for _ in range(230)], 2)
            for _ in range(rng.randrange(15)):
                simulation.step(abort=rng.random() < 0.3)
        simulation.run()
        for number in range(4):  # Side by side and repetitive, so that they are drafted.
            simulation.add([number + 9], 50, logit_bias={40: 100, 41: 99}, temperature=2, seed=seed)
        simulation.run()
        wrong_drafts = sum(s.tokens[: len(tokens)] != tokens for (s, tokens), _ in witness.outputs)
        assert bool(wrong_drafts) == bool(runner.capabilities.cut_limit)
        allowed = runner.capabilities
        assert bool(simulation.moves["Copy"]) == allowed.can_share
        assert bool(simulation.moves["Save"] and simulation.moves["Load"]) == allowed.can_save
        assert bool(witness.aborts) == runner.capabilities.can_abort

        runner.reset()
        fresh = {sequence: fresh_logits(runner, sequence.tokens) for sequence in simulation.endings}
    return max(
        np.std(row - fresh[sequence][len(tokens) - 1]) / np.std(row)
        for (sequence, tokens), row in witness.outputs
        if sequence.tokens[: len(tokens)] == tokens
    )


@pytest.mark.parametrize("architecture", ["llama", "gemma3", "lfm2"])
@pytest.mark.parametrize("seed", range(3))
def test_tiny_models_of_every_kind(architecture, seed, tmp_path):
    path = write_gguf(tmp_path / "tiny.gguf", architecture)
    assert worst_error(path, seed, requests=40, own_kernels=seed > 0) < 0.01


@pytest.mark.parametrize(
    "name", [*KINDS.values(), *(pytest.param(n, marks=pytest.mark.models) for n in OTHERS)]
)
def test_each_of_llama_cpps_kinds_of_memory(name, tmp_path):
    assert worst_error(generated(name, tmp_path), 1, requests=14, vocabulary=VOCABULARY) < 0.01


@pytest.mark.parametrize("name", ["gemma4-dense", "lfm3-dense", "dots3note-moe", "deepseek4-moe"])
def test_a_small_window_cache(name, tmp_path):
    settings = {"cells": 1024, "slots": 4, "small_window": True, "vocabulary": VOCABULARY}
    assert worst_error(generated(name, tmp_path), 2, requests=14, **settings) < 0.01


def test_a_small_window_serves_more_tokens_than_it_holds(tmp_path):
    with (
        closing(Model(write_gguf(tmp_path / "m.gguf", "gemma3"))) as model,
        closing(LlamaRunner(model, cells=4096, slots=4, threads=1, small_window=True)) as runner,
    ):
        simulation, rng = Simulation(runner), random.Random(0)
        shared = [rng.randrange(256) for _ in range(900)]
        rows = [simulation.add([*shared, n, n], 100, "batch", temperature=0) for n in range(6)]
        simulation.run()
        assert [row.cached_tokens for row in rows] == [0] + [900] * 5
        runner.reset()
        expected = fresh_logits(runner, rows[-1].tokens[:-1])[901:]
        chosen = zip(expected, rows[-1].tokens[902:], strict=True)
        assert max(row.max() - row[token] for row, token in chosen) < 0.01


def test_an_unknown_kind_gets_the_minimum(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_WITH_STATES", set())
    path = write_gguf(tmp_path / "tiny.gguf", "lfm2")
    with closing(Model(path)) as model:
        assert memory.operations(model, 256, small_window=False) == memory.Operations()
    assert worst_error(path, 0, requests=20) < 0.01


@pytest.mark.parametrize(("kv_type", "tolerance"), [("q8_0", 0.05), ("q4_0", 0.5)])
def test_a_quantized_pool(tiny_model, kv_type, tolerance):
    assert worst_error(tiny_model, 0, requests=14, kv_type=kv_type) < tolerance


def test_the_real_model(real_model):
    # Quantized activations turn the smallest difference in attention into a visible one.
    assert worst_error(real_model, seed=0, requests=8) < 0.2
