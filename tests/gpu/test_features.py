"""Each feature works on a GPU as it does on the CPU, through the interfaces that users have."""

import json
from dataclasses import replace

import httpx2
import numpy as np
import psutil
import pytest

import makeway
from makeway import machine
from makeway.llama import devices, kernels
from makeway.machine.gpus import llama_cpp_folder
from tests.support import processes
from tests.support.images import noise
from tests.support.tiny import write_adapter, write_gguf, write_projector

pytestmark = pytest.mark.gpu

ASK = {"temperature": 0, "max_tokens": 1, "logprobs": 3}
PROMPT = "A prompt that is long enough to be worth sharing."


def scores(result):
    """Return the first token's top log probabilities. A GPU's rounding may change later tokens."""
    return [each.logprob for each in result.logprobs[0].top]


def health(server):
    return httpx2.get(f"{server.url}/health", trust_env=False).json()


def test_one_copy_of_ggml_is_loaded_and_the_server_sees_the_same_gpu():
    assert machine.find_gpu().name == devices.gpu().name
    if hasattr(process := psutil.Process(), "memory_maps"):
        loaded = [each.path for each in process.memory_maps() if "ggml" in each.path]
        assert len({path.partition(".so")[0] for path in loaded}) == len(loaded)
        assert all(path.startswith(str(llama_cpp_folder().resolve())) for path in loaded)


def test_the_server_says_where_the_model_runs(tiny_model, home):
    name = machine.find_gpu().name
    with processes.serving(home, tiny_model, patience=300) as server:
        assert (health(server)["device"], health(server)["repeatable"]) == (name, False)
        (loaded,) = httpx2.get(f"{server.url}/api/ps", trust_env=False).json()["models"]
    plan = json.loads(processes.makeway("fit", tiny_model, "--json").stdout)
    assert (plan["device"], plan["on_gpu"]) == (name, loaded["size_vram"])


def test_with_no_layers_on_the_gpu_answers_repeat(tiny_model, home):
    with processes.serving(home, tiny_model, "--gpu-layers", 0) as server:
        facts = health(server)
    assert (facts["device"], facts["kernels"], facts["repeatable"]) == ("cpu", kernels.best(), True)


def test_cpu_moe_puts_the_experts_on_our_kernels(tmp_path, home):
    path = write_gguf(tmp_path / "m.gguf", experts=4)
    with makeway.Engine(path, gpu_layers=0) as on_cpu:
        expected = scores(on_cpu.generate(PROMPT, **ASK))
    with processes.serving(home, path, "--cpu-moe", patience=300) as server:
        assert health(server)["kernels"] == kernels.best()
        assert health(server)["device"].endswith("(experts of 6 layers on the CPU)")
        with makeway.connect(server=server.url) as remote:
            assert scores(remote.generate(PROMPT, **ASK)) == pytest.approx(expected, abs=0.03)


def test_a_chat_overtakes_batch_work_though_no_step_is_aborted(tiny_model):
    with makeway.Engine(tiny_model, kv_tokens=1024, max_seqs=4) as engine:
        endless = {"max_tokens": 150, "ignore_eos": True, "priority": "batch"}
        rows = [engine.stream(f"Row {number}", **endless) for number in range(8)]
        next(iter(rows[0]))
        # This prompt needs most of the KV pool, so batch requests are parked for it.
        chat = engine.generate("x" * 950, max_tokens=20, ignore_eos=True)
        assert chat.metrics.tokens == 20 and engine._backend.stats().waiting["batch"]
        for row in rows:
            "".join(row)
        assert [row.result.metrics.tokens for row in rows] == [150] * 8
        assert any(row.result.metrics.preemptions for row in rows)


@pytest.mark.parametrize("architecture", ["llama", "lfm2"])
def test_the_disk_cache_outlasts_the_engine(architecture, tmp_path):
    path, results = write_gguf(tmp_path / "m.gguf", architecture), []
    for _ in range(2):
        with makeway.Engine(path, cache_dir=tmp_path / "cache") as engine:
            results.append(engine.generate("Why?", system=PROMPT * 16, **ASK))
    assert results[0].metrics.cached_tokens == 0 and results[1].metrics.cached_tokens >= 512
    assert scores(results[1]) == pytest.approx(scores(results[0]), abs=0.03)


def test_embeddings(embedding_model):
    texts = ["A cat sat.", "Where is my card? " * 9, "Ein Hund läuft."]
    with (
        makeway.Engine(embedding_model) as gpu,
        makeway.Engine(embedding_model, gpu_layers=0) as cpu,
    ):
        assert gpu._backend.info.device != cpu._backend.info.device == "cpu"
        assert np.sum(gpu.embed(texts) * cpu.embed(texts), axis=1).min() > 0.998


@pytest.mark.parametrize(
    ("architecture", "kind"), [("gemma3", "gemma3"), ("qwen2vl", "qwen2vl_merger")]
)
def test_images(architecture, kind, tmp_path):
    path, found = write_gguf(tmp_path / "model.gguf", architecture), {}
    write_projector(tmp_path / "mmproj.gguf", kind)
    for layers in (-1, 0):
        with makeway.Engine(path, gpu_layers=layers) as engine:
            answers = [engine.generate("What?", images=[noise(seed)], **ASK) for seed in (1, 2)]
            found[layers] = np.array([scores(answer) for answer in answers])
    assert abs(found[-1] - found[0]).max() < abs(found[0][0] - found[0][1]).max() / 4


@pytest.mark.parametrize("layers", [-1, 3])
def test_adapters_answer_as_their_merged_model(layers, tiny_model, tmp_path):
    merged = write_gguf(tmp_path / "merged.gguf", changes=write_adapter(tmp_path / "a.gguf", 1))
    with makeway.Engine(tiny_model, lora=[f"a={tmp_path / 'a.gguf'}"], gpu_layers=layers) as engine:
        for name, path in [("a", merged), (None, tiny_model)]:
            with makeway.Engine(path, gpu_layers=0) as on_cpu:
                expected = pytest.approx(scores(on_cpu.generate(PROMPT, **ASK)), abs=0.03)
            assert scores(engine.generate(PROMPT, lora=name, **ASK)) == expected


def test_a_chat_model_and_an_embedder_stay_on_the_gpu_together(tiny_model, embedding_model, home):
    with processes.serving(home, tiny_model, f"e={embedding_model}", patience=300) as server:
        with makeway.connect(server=server.url) as chat, makeway.connect("e") as embedder:
            for _ in range(2):
                embedder.embed(["Hello"]), chat.generate("Hi", max_tokens=1)
        loaded = httpx2.get(f"{server.url}/api/ps", trust_env=False).json()["models"]
    assert [bool(model["size_vram"]) for model in loaded] == [True, True]
    assert "Unloaded" not in (home / "serve.log").read_text()


def test_a_small_gpu_takes_a_part_of_the_model(tiny_model, monkeypatch):
    small = replace(devices.gpu(), free=40 * 10**6, shares_memory=False, displaces_programs=False)
    monkeypatch.setattr(devices, "gpu", lambda: small)
    with makeway.Engine(tiny_model) as engine:
        assert engine._backend.info.device.endswith(" of 7 layers)")
        assert engine.generate("Hi", max_tokens=3, ignore_eos=True).metrics.tokens == 3


@pytest.mark.skipif(not any(llama_cpp_folder().glob("*vulkan*")), reason="needs Vulkan")
class TestRunningOutOfMemory:
    """Vulkan is told to refuse each buffer over 1 MB, and one layer's KV cache keys take 2 MB."""

    @pytest.fixture(autouse=True)
    def small_buffers(self, monkeypatch):
        monkeypatch.setenv("GGML_VK_FORCE_MAX_BUFFER_SIZE", str(10**6))

    def test_the_planner_takes_less_until_the_model_loads(self, tiny_model, home):
        with processes.serving(home, tiny_model, patience=300) as server:
            assert health(server)["device"] != machine.find_gpu().name
            with makeway.connect(server=server.url) as remote:
                assert remote.generate("Hi", max_tokens=3, ignore_eos=True).metrics.tokens == 3
        assert "the GPU ran out of memory" in (home / "serve.log").read_text()

    def test_layers_that_the_user_chose_are_refused_with_the_cause(self, tiny_model):
        refused = processes.makeway("serve", tiny_model, "--port", 0, "--gpu-layers", -1)
        assert refused.returncode == 1 and "Traceback" not in refused.stderr
        assert "memory ran out" in refused.stderr and "--gpu-layers" in refused.stderr
