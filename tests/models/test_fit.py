import json
from contextlib import closing
from dataclasses import replace

import pytest

from makeway.engine.local import LocalBackend
from makeway.errors import ModelError
from makeway.llama.model import Model
from makeway.llama.runner import LlamaRunner
from makeway.machine import Gpu
from makeway.models.fit import ModelFile, fit
from makeway.models.footprint import Footprint, Layer
from makeway.models.header import read_header
from makeway.protocol.settings import EngineSettings
from tests.support.processes import makeway
from tests.support.tiny import write_gguf

GB = 10**9
SEVEN_B = Footprint(
    "chat", 32768, 4400 * 10**6, [Layer(130 * 10**6, 4096, 0)] * 32, 32768, 240_000, True
)
DEFAULTS = EngineSettings()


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
    assert chosen(32 * GB, Gpu("G", 3 * GB, shares_memory=False))[0] is None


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
        plan = fit(SEVEN_B, settings, 32 * GB, Gpu("Card", int(gigabytes * GB), False))
        assert plan.on_gpu <= 0.85 * gigabytes * GB
        return plan.device, plan.kv_tokens

    assert offloaded(24) == ("Card", 32768)
    assert offloaded(8) == ("Card", 17152)
    assert offloaded(4) == ("Card (21 of 33 layers)", 4096)
    assert offloaded(0.2) == offloaded(24, EngineSettings(gpu_layers=0)) == ("cpu", 32768)


def test_unified_memory_is_not_counted_twice():
    plan = fit(replace(SEVEN_B, repacked=False), DEFAULTS, 8 * GB, Gpu("M", 100 * GB, True))
    assert (plan.device, plan.warnings) == ("M", ())
    assert plan.total <= 0.85 * 8 * GB


@pytest.mark.parametrize("architecture", ["llama", "gemma3", "lfm2"])
def test_the_header_predicts_what_llama_cpp_keeps(tmp_path, architecture):
    path = write_gguf(tmp_path / "m.gguf", architecture)
    predicted = Footprint.of(read_header(path))
    with (
        closing(Model(path)) as model,
        closing(LlamaRunner(model, cells=256, slots=4, threads=1)) as runner,
    ):
        assert predicted.token_bytes == pytest.approx(runner.capabilities.token_bytes, rel=0.03)
        assert bool(predicted.state_bytes) == model.recurrent
    assert predicted.weights == pytest.approx(path.stat().st_size, rel=0.03)


def test_a_header_that_is_cut_anywhere_is_a_clear_error(tiny_model, tmp_path):
    for length in (4, 20, 300, 3000, 6000, 100_000):
        (tmp_path / "cut.gguf").write_bytes(tiny_model.read_bytes()[:length])
        with pytest.raises(ModelError, match="truncated"):
            read_header(tmp_path / "cut.gguf")


def test_the_command_prints_the_plan(real_model):
    plan = json.loads(makeway("fit", real_model, "--kv-tokens", 4096, "--json").stdout)
    assert (plan["ctx"], plan["device"], plan["kv_pool"]) == (4096, "cpu", 4096 * 30 * 768)
    assert "143 MB, read" in makeway("fit", real_model).stdout
