import json
import re
from contextlib import closing
from dataclasses import replace

import pytest

from makeway import Engine
from makeway.engine.local import LocalBackend
from makeway.errors import ModelError
from makeway.llama.model import Model
from makeway.llama.runner import LlamaRunner
from makeway.machine import Gpu
from makeway.models.cache import Cache
from makeway.models.fit import fit
from makeway.models.footprint import Footprint, Layer
from makeway.models.header import fingerprint, read_header
from makeway.models.model_file import ModelFile
from makeway.protocol.settings import EngineSettings
from tests.support.architectures import KINDS, generated
from tests.support.processes import makeway
from tests.support.tiny import write_gguf

GB = 10**9
SEVEN_B = Footprint(
    "chat", 32768, 4400 * 10**6, [Layer(130 * 10**6, 4096, 0)] * 32, 32768, 240_000, True
)
DEFAULTS = EngineSettings()


def card(gigabytes):
    return Gpu("Card", int(gigabytes * GB), int(gigabytes * GB))


@pytest.mark.parametrize("free", [6 * GB, 7 * GB, 9 * GB])
def test_the_pool_takes_what_fits_in_85_percent(free):
    plan = fit(SEVEN_B, DEFAULTS, free)
    assert 0.84 * free < plan.total <= 0.85 * free
    assert (plan.ctx, plan.warnings, plan.mmap) == (plan.kv_tokens, (), False)


def test_our_kernels_need_all_the_weights_in_main_memory():
    def chosen(free, gpu=None):
        plan = fit(SEVEN_B, EngineSettings(), free, gpu, "avx2")
        return plan.kernels, plan.mmap

    assert chosen(32 * GB) == ("avx2", False)
    assert chosen(3 * GB) == (None, True)
    assert chosen(32 * GB, card(3))[0] is None


def test_a_large_machine_is_not_filled():
    assert fit(SEVEN_B, DEFAULTS, 500 * GB).kv_tokens == 32768


def test_weights_that_do_not_fit_are_mapped_with_a_warning():
    plan = fit(SEVEN_B, EngineSettings(no_mmap=True), 3 * GB)
    assert (plan.mmap, plan.repack, plan.kv_tokens) == (True, False, 2048)
    assert all(size in plan.warnings[0] for size in ("4.4 GB", "3.0 GB"))


def test_such_a_model_still_loads(tiny_model, caplog):
    with closing(LocalBackend(ModelFile("tiny", tiny_model, DEFAULTS), 10**6)) as backend:
        assert backend.stats().kv_tokens == 2048
    assert "only 1 MB is free" in caplog.text


def test_a_gpu_takes_as_many_layers_as_fit():
    def offloaded(gigabytes, settings=DEFAULTS):
        plan = fit(SEVEN_B, settings, 32 * GB, card(gigabytes))
        assert plan.on_gpu <= max(0.85 * gigabytes * GB, gigabytes * GB - 2**30)
        return plan.device, plan.kv_tokens

    assert offloaded(24) == ("Card", 32768)
    assert offloaded(8) == ("Card", 17920)
    assert offloaded(4) == ("Card (15 of 33 layers)", 16384)
    assert offloaded(0.2) == offloaded(24, EngineSettings(gpu_layers=0)) == ("cpu", 32768)


def test_unified_memory_is_not_counted_twice():
    plan = fit(
        replace(SEVEN_B, repacked=False), DEFAULTS, 8 * GB, Gpu("M", 100 * GB, 100 * GB, True)
    )
    assert (plan.device, plan.warnings) == ("M", ())
    assert plan.total <= 0.85 * 8 * GB


@pytest.mark.slow
@pytest.mark.parametrize("name", [*KINDS.values(), "gpt-oss-moe", "kimi-k31-moe", "glm5-next-moe"])
def test_the_header_predicts_what_llama_cpp_allocates(tmp_path, name, caplog):
    path = generated(name, tmp_path)
    predicted = Footprint.of(read_header(path))
    caplog.set_level("DEBUG", "makeway.llama")
    for kv_type, share, small_window in [
        ("f16", 1, False),
        ("f16", 1, True),
        ("q8_0", 17 / 32, False),
    ]:
        with closing(Model(path)) as model:
            caplog.clear()
            sizes = {"kv_type": kv_type, "small_window": small_window}
            LlamaRunner(model, cells=16384, slots=4, threads=1, **sizes).close()
        buffers = re.findall(r"(?:KV|RS|state) buffer size = +([\d.]+) MiB", caplog.text)
        estimate = Cache(predicted, share, 4, small_window).size(16384)
        assert estimate == pytest.approx(sum(map(float, buffers)) * 2**20, rel=0.1), sizes
    assert predicted.weights == pytest.approx(path.stat().st_size, rel=0.03)


def test_a_small_window_is_used_only_where_the_full_one_costs_context_or_layers():
    sliding, full = Layer(500 * 10**6, 8192, 0, window_bytes=8192), Layer(500 * 10**6, 4096, 0)
    gemma = replace(SEVEN_B, weights=16 * GB, layers=([sliding] * 5 + [full]) * 5, window=1024)
    roomy, tight = fit(gemma, DEFAULTS, 64 * GB), fit(gemma, DEFAULTS, 23 * GB)
    assert [(plan.ctx, plan.small_window) for plan in (roomy, tight)] == [
        (32768, False),
        (32768, True),
    ]
    assert (tight.total <= 0.85 * 23 * GB, tight.slots > 3) == (True, True)
    on_a_card = fit(gemma, DEFAULTS, 64 * GB, card(22))
    assert (on_a_card.device, on_a_card.small_window) == ("Card", True)


def test_with_its_experts_on_the_cpu_a_model_fits_a_small_gpu(tmp_path):
    mixture = replace(
        SEVEN_B, weights=20 * GB, layers=[Layer(600 * 10**6, 1024, 0, 0, 560 * 10**6)] * 32
    )
    plan = fit(mixture, EngineSettings(cpu_moe=True), 64 * GB, card(6))
    assert (plan.gpu_layers, plan.cpu_expert_layers, plan.on_gpu < 0.85 * 6 * GB) == (33, 32, True)
    path = write_gguf(tmp_path / "m.gguf", experts=2)
    with Engine(path, cpu_moe=True, kernels="off") as moved, Engine(path, kernels="off") as usual:
        assert (
            len({each.generate("Hi", max_tokens=9, temperature=0).text for each in (moved, usual)})
            == 1
        )


def test_a_rounder_pool_is_another_model_to_a_job(tiny_model):
    files = (ModelFile("m", tiny_model, EngineSettings(kv_type=each)) for each in ("f16", "q8_0"))
    usual, rounder = (file.info(file.fit(GB)).fingerprint for file in files)
    assert rounder != usual == fingerprint(tiny_model, None)


@pytest.mark.parametrize(
    ("architecture", "metadata", "called"),
    [
        ("clip", {}, "a projector"),
        ("llama", {"general.type": "adapter"}, "a LoRA adapter"),
        ("eagle3", {}, "a drafter"),
    ],
)
def test_what_is_no_chat_model_is_called_what_it_is(tmp_path, architecture, metadata, called):
    with pytest.raises(ModelError, match=f"m.gguf is {called}"):
        Engine(write_gguf(tmp_path / "m.gguf", architecture, metadata=metadata))


def test_a_header_that_is_cut_anywhere_is_a_clear_error(tiny_model, tmp_path):
    for length in (4, 20, 300, 3000, 6000, 100_000):
        (tmp_path / "cut.gguf").write_bytes(tiny_model.read_bytes()[:length])
        with pytest.raises(ModelError, match="truncated"):
            read_header(tmp_path / "cut.gguf")


def test_the_command_prints_the_plan(real_model):
    plan = json.loads(makeway("fit", real_model, "--kv-tokens", 4096, "--json").stdout)
    assert (plan["ctx"], plan["device"], plan["kv_pool"]) == (4096, "cpu", 4096 * 30 * 768)
    assert "143 MB, read" in makeway("fit", real_model).stdout


@pytest.mark.slow
@pytest.mark.parametrize("name", ["zaya1-moe", "qwen35-dense"])
@pytest.mark.parametrize("max_seqs", [111, 123, 128])
def test_the_most_sequences_leave_the_runner_its_own_ids(name, max_seqs, tmp_path):
    path, settings = generated(name, tmp_path), EngineSettings(max_seqs=max_seqs)
    plan = fit(Footprint.of(read_header(path)), settings, 64 * GB, kernels="avx2")
    sizes = {"cells": 512, "slots": plan.slots, "backups": plan.backups, "threads": 1}
    with closing(Model(path)) as model, closing(LlamaRunner(model, **sizes)) as runner:
        assert runner.capabilities.slots > max_seqs


def test_a_recurrent_model_gets_backups_where_they_cost_no_context():
    hybrid = replace(SEVEN_B, layers=[Layer(10**8, 4096, 2 * 10**6)] * 32)
    roomy = fit(hybrid, DEFAULTS, 64 * GB, kernels="avx2")
    tight = fit(hybrid, DEFAULTS, int(roomy.total / 0.85) - GB // 2, kernels="avx2")
    assert (roomy.backups, tight.backups, tight.ctx) == (16, 0, roomy.ctx)
    assert roomy.kv_pool - tight.kv_pool == 15 * hybrid.state_bytes
    assert fit(hybrid, DEFAULTS, 64 * GB).backups == 0
