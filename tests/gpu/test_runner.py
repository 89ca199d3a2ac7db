"""On a GPU, whatever the scheduler does, the logits are those of a fresh run on the CPU."""

import random
import re
from contextlib import closing

import numpy as np
import pytest

from benchmarks.profile import profiled
from makeway.llama import devices, kernels
from makeway.llama.model import Model
from makeway.llama.quantize import quantize
from makeway.llama.runner import LlamaRunner
from makeway.models.model_file import ModelFile
from makeway.protocol.settings import STEP_TOKENS, EngineSettings
from tests.support import architectures
from tests.support.tiny import HEADS, LAYERS, write_gguf
from tests.support.witness import fresh_logits, run_random_schedule

pytestmark = pytest.mark.gpu

ALL = 99


def worst_error(path, placement, vocabulary=256, **pool):
    """Return the worst relative error of a random schedule's logits against fresh CPU runs.

    `run_random_schedule` asserts that it shared, parked and drafted as far as the runner allows,
    and that no step was aborted.
    """
    pool = {"cells": 256, "slots": 12, "threads": 2} | pool
    with closing(Model(path, **placement)) as model, closing(LlamaRunner(model, **pool)) as runner:
        allowed = runner.capabilities
        assert allowed.can_save and not allowed.can_abort
        assert allowed.can_share != pool.get("small_window", False)
        outputs = run_random_schedule(runner, random.Random(1), 14, vocabulary)
    on_cpu = Model(path, kernels=kernels.best())
    with closing(on_cpu), closing(LlamaRunner(on_cpu, **pool)) as runner:
        sequences = {sequence for sequence, _, _ in outputs}
        fresh = {sequence: fresh_logits(runner, sequence.tokens) for sequence in sequences}
    return max(
        np.std(row - fresh[sequence][len(tokens) - 1]) / np.std(row)
        for sequence, tokens, row in outputs
        if sequence.tokens[: len(tokens)] == tokens
    )


def buffer_sizes(caplog, kind):
    """Return the bytes that llama.cpp says it has taken, by the name of each kind of memory."""
    found = re.findall(rf"(\S+) +{kind} buffer size = +([\d.]+) MiB", caplog.text)
    return {name: float(size) * 2**20 for name, size in found}


def on_gpu(sizes):
    names = {device.properties.name.decode() for device in devices.gpu_devices()}
    return sum(size for name, size in sizes.items() if name.removesuffix("_Mapped") in names)


@pytest.mark.parametrize("layers", [ALL, 3], ids=["all layers", "some layers"])
@pytest.mark.parametrize("architecture", ["llama", "gemma3", "lfm2"])
def test_plain_sliding_and_hybrid_models(architecture, layers, tmp_path):
    path = write_gguf(tmp_path / "m.gguf", architecture)
    assert worst_error(path, {"gpu_layers": layers}) < 0.03


@pytest.mark.parametrize("name", ["qwen35-dense", "mamba2-dense"])
def test_other_kinds_of_memory(name, tmp_path):
    path = architectures.generated(name, tmp_path)
    assert worst_error(path, {"gpu_layers": ALL}, architectures.VOCABULARY) < 0.03


def test_a_small_window(tmp_path):
    path = write_gguf(tmp_path / "m.gguf", "gemma3")
    pool = {"cells": 1024, "slots": 4, "small_window": True}
    assert worst_error(path, {"gpu_layers": ALL}, **pool) < 0.03


@pytest.mark.parametrize("layers", [ALL, 3], ids=["all layers", "some layers"])
def test_a_quantized_cache(layers, tiny_model):
    assert worst_error(tiny_model, {"gpu_layers": layers}, kv_type="q8_0") < 0.1


def test_many_slots_cost_a_split_model_no_flash_attention(tiny_model, caplog):
    caplog.set_level("DEBUG", "makeway.llama")
    with closing(Model(tiny_model, gpu_layers=3)) as model:
        LlamaRunner(model, cells=16384, slots=64, threads=1).close()
    plain_attention_scores = 4 * HEADS * STEP_TOKENS * 16384
    assert max(buffer_sizes(caplog, "compute").values()) < plain_attention_scores


@pytest.mark.parametrize("expert_layers", [LAYERS, 2])
@pytest.mark.parametrize("instruction_set", [kernels.best(), None])
def test_experts_on_the_cpu(instruction_set, expert_layers, tmp_path, caplog):
    source, path = write_gguf(tmp_path / "s.gguf", width=256, experts=4), tmp_path / "m.gguf"
    quantize(str(source), str(path), "Q8_0")
    placement = {"gpu_layers": ALL, "cpu_expert_layers": expert_layers, "kernels": instruction_set}
    caplog.set_level("DEBUG", "makeway.llama")
    with profiled(kernels.best()) as seconds, closing(Model(path, **placement)) as model:
        LlamaRunner(model, cells=256, slots=4, threads=2).close()
    assert bool(seconds["matmuls"]) == bool(instruction_set) and not seconds["attention"]
    if instruction_set:
        expert_bytes = 3 * 4 * 256 * 256 * 34 / 32
        ours = buffer_sizes(caplog, "model")["makeway"]
        assert ours == pytest.approx(expert_layers * expert_bytes, rel=0.01)
    assert worst_error(path, placement) < 0.1


def test_a_hybrids_experts_on_our_kernels(tmp_path):
    path = architectures.generated("qwen35moe-moe", tmp_path)
    placement = {"gpu_layers": ALL, "cpu_expert_layers": ALL, "kernels": kernels.best()}
    assert worst_error(path, placement, architectures.VOCABULARY, backups=4) < 0.03


@pytest.mark.parametrize("layers", [-1, 12])
def test_the_plan_predicts_what_the_gpu_holds(real_model, layers, caplog, monkeypatch):
    monkeypatch.setattr(LlamaRunner, "_warm_up", lambda _: None)
    file = ModelFile("m", real_model, EngineSettings(gpu_layers=layers))
    plan = file.fit(2**34, devices.gpu())
    caplog.set_level("DEBUG", "makeway.llama")
    with closing(Model(real_model, gpu_layers=plan.gpu_layers, mmap=False)) as model:
        LlamaRunner(model, cells=plan.kv_tokens, slots=plan.slots, threads=1).close()
    taken = sum(on_gpu(buffer_sizes(caplog, kind)) for kind in ("model", "KV", "compute"))
    assert plan.on_gpu == pytest.approx(taken, rel=0.1)


def test_a_model_on_the_cpu_takes_nothing_from_the_gpu(tiny_model, caplog):
    caplog.set_level("DEBUG", "makeway.llama")
    with closing(Model(tiny_model)) as model:
        LlamaRunner(model, cells=256, slots=4, threads=1).close()
    assert set(buffer_sizes(caplog, "compute")) == {"CPU"}
