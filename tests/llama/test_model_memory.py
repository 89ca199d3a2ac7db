"""Whatever the scheduler does to llama.cpp's memory, the logits are those of a fresh run.

These tests allow for rounding, so they cover recurrent layers and llama.cpp's kernels too.
`test_repeatable.py` demands identical bits of the models that makeway calls repeatable.
"""

import random
from contextlib import closing

import numpy as np
import pytest

from makeway.llama import kernels, memory
from makeway.llama.model import Model
from makeway.llama.runner import LlamaRunner
from tests.support.architectures import KINDS, OTHERS, VOCABULARY, generated
from tests.support.simulation import Simulation
from tests.support.tiny import write_gguf
from tests.support.witness import fresh_logits, run_random_schedule


def worst_error(path, seed, requests, own_kernels=True, vocabulary=256, **settings):
    with (
        closing(Model(path, kernels=kernels.best() if own_kernels else None)) as model,
        closing(
            LlamaRunner(model, threads=1, **{"cells": 256, "slots": 12, "backups": 4} | settings)
        ) as runner,
    ):
        outputs = run_random_schedule(runner, random.Random(seed), requests, vocabulary)
        runner.reset()
        sequences = {sequence for sequence, _, _ in outputs}
        fresh = {sequence: fresh_logits(runner, sequence.tokens) for sequence in sequences}
    return max(
        np.std(row - fresh[sequence][len(tokens) - 1]) / np.std(row)
        for sequence, tokens, row in outputs
        if sequence.tokens[: len(tokens)] == tokens
    )


@pytest.mark.parametrize(
    ("architecture", "seed"), [("llama", 0), ("gemma3", 0), ("lfm2", 0), ("lfm2", 1), ("lfm2", 2)]
)
def test_tiny_models_of_every_kind(architecture, seed, tmp_path):
    path = write_gguf(tmp_path / "tiny.gguf", architecture)
    assert worst_error(path, seed, requests=40, own_kernels=seed > 0) < 0.01


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [*KINDS.values(), *(pytest.param(n, marks=pytest.mark.models) for n in OTHERS)]
)
def test_each_of_llama_cpps_kinds_of_memory(name, tmp_path):
    assert worst_error(generated(name, tmp_path), 1, requests=14, vocabulary=VOCABULARY) < 0.01


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gemma4-dense", "lfm3-dense", "dots3note-moe", "deepseek4-moe"])
def test_a_small_window_cache(name, tmp_path):
    settings = {"cells": 1024, "slots": 4, "small_window": True, "vocabulary": VOCABULARY}
    assert worst_error(generated(name, tmp_path), 2, requests=14, **settings) < 0.01


def test_a_small_window_serves_more_tokens_than_it_holds(tmp_path):
    with (
        closing(Model(write_gguf(tmp_path / "m.gguf", "gemma3"), kernels=kernels.best())) as model,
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
        assert all(row.argmax() == token for row, token in chosen)


def test_an_unknown_kind_gets_the_minimum(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_WITH_STATES", set())
    path = write_gguf(tmp_path / "tiny.gguf", "lfm2")
    with closing(Model(path)) as model:
        assert memory.operations(model, 256, small_window=False) == memory.Operations()
    assert worst_error(path, 0, requests=20) < 0.01
