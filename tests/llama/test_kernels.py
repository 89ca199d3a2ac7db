"""Whole models give the same logits on makeway's kernels as on llama.cpp's, apart from rounding."""

import logging
import threading
from contextlib import closing, contextmanager

import httpx2
import numpy as np
import pytest
from gguf import GGMLQuantizationType, GGUFReader

import makeway
from benchmarks.profile import profiled
from benchmarks.prompts import Prompts
from benchmarks.quants import perplexity
from makeway.core.plan import Copy, Cut, Plan, Span
from makeway.engine.local import LocalBackend
from makeway.llama import kernels
from makeway.llama.library import api
from makeway.llama.model import Model
from makeway.llama.quantize import quantize
from makeway.llama.runner import LlamaRunner
from makeway.llama.vocabulary import Vocabulary
from makeway.models.model_file import ModelFile
from makeway.protocol.settings import EngineSettings
from tests.support.architectures import generated
from tests.support.processes import serving
from tests.support.sweeps import sweep
from tests.support.tiny import VOCABULARY, write_gguf

TOKENS = np.random.default_rng(0).integers(256, size=400).tolist()
STEPS = [
    Plan(spans=[Span(0, 0, TOKENS[:150], 3)]),
    Plan(spans=[Span(0, 150, TOKENS[150:151], 1)]),
    Plan([Copy(0, 1, 151), Copy(0, 2, 151)], [Span(s, 151, TOKENS[s:][:2], 2) for s in range(3)]),
    Plan(spans=[Span(1, 153, [7], 1), Span(3, 0, TOKENS[200:297], 1), Span(2, 153, [8, 9], 2)]),
]


@contextmanager
def running(path, instruction_set, threads=3, **options):
    with (
        closing(Model(path, kernels=instruction_set, mmap=False)) as model,
        closing(LlamaRunner(model, cells=1024, slots=4, threads=threads, **options)) as runner,
    ):
        yield model, runner


def logits(path, instruction_set, threads=3, **options):
    with running(path, instruction_set, threads, **options) as (_, runner):
        return np.concatenate([runner.run(plan).logits.copy() for plan in STEPS])


def quantized(folder, quant, architecture="llama", **options):
    source = write_gguf(folder / "source.gguf", architecture, width=256, **options)
    quantize(str(source), str(folder / "model.gguf"), quant)
    return folder / "model.gguf"


def exact_logits(path):
    """Return the logits from the same weights as 32-bit floats, for which no input is rounded."""
    params, floats = api.llama_model_quantize_default_params(), path.with_name("floats.gguf")
    params.ftype, params.allow_requantize = api.LLAMA_FTYPE_ALL_F32, True
    assert not api.llama_model_quantize(bytes(path), bytes(floats), params)
    return logits(floats, None, threads=1)


def compare(path, instruction_set):
    """Check that makeway's kernels come about as close to the exact logits as llama.cpp's do.

    The two sets of kernels round their inputs differently, so their logits are not equal. Return
    the kinds of graph node on which makeway's kernels spent time.
    """
    with profiled(instruction_set) as seconds:
        ours = logits(path, instruction_set)
    exact, theirs = exact_logits(path), logits(path, None, threads=1)
    assert np.std(ours - exact) < 2 * np.std(theirs - exact) + 1e-3 < 0.3 * np.std(exact)
    return {kind for kind, spent in seconds.items() if spent}


@pytest.mark.parametrize(
    "instruction_set", sweep(kernels.instruction_sets(), quick=[kernels.best()])
)
@pytest.mark.parametrize(
    "quant",
    [
        "Q8_0",
        "Q4_0",
        "Q4_1",
        "Q5_0",
        "Q5_1",
        "Q2_K",
        "Q3_K_M",
        "Q4_K_M",
        "Q5_K_M",
        "Q6_K",
        "IQ4_NL",
        "IQ4_XS",
    ],
)
def test_every_type_runs_whole_on_our_kernels(quant, instruction_set, tmp_path):
    path = quantized(tmp_path, quant)
    assert GGMLQuantizationType[quant.removesuffix("_M")] in {
        t.tensor_type for t in GGUFReader(path).tensors
    }
    assert compare(path, instruction_set) == {"matmuls", "attention", "lookups", "chains", "rows"}


@pytest.mark.parametrize("architecture", ["gemma3", "lfm2"])
def test_sliding_windows_and_hybrids(architecture, tmp_path):
    path = quantized(tmp_path, "Q4_K_M", architecture)
    assert {"matmuls", "attention"} <= compare(path, kernels.best())


@pytest.mark.slow
@pytest.mark.parametrize("instruction_set", kernels.instruction_sets())
@pytest.mark.parametrize("name", ["qwen35-dense", "mamba2-dense"])
def test_recurrent_layers_give_llama_cpps_logits(name, instruction_set, tmp_path, monkeypatch):
    path = generated(name, tmp_path)
    spans = [span for plan in STEPS for span in plan.spans]
    for span in spans:
        monkeypatch.setattr(span, "tokens", [token % 128 for token in span.tokens])
    with profiled(instruction_set) as seconds:
        ours = logits(path, instruction_set)
    theirs = logits(path, None, threads=1)
    assert np.std(ours - theirs) < 1e-3 * np.std(theirs) and seconds["recurrence"]


@pytest.mark.parametrize("quant", ["F16", "BF16"])
def test_weights_that_are_not_quantized_are_ours(quant, tmp_path):
    kinds = compare(quantized(tmp_path, quant), kernels.best())
    assert kinds == {"matmuls", "attention", "chains", "rows"}


def test_a_model_may_mix_our_types_with_others(tmp_path):
    assert compare(quantized(tmp_path, "TQ2_0"), kernels.best()) >= {"matmuls", "attention"}


@pytest.mark.parametrize(
    ("quant", "ours"),
    [
        *((quant, True) for quant in ("Q4_0", "Q2_K", "Q4_K_M", "MXFP4_MOE", "BF16")),
        ("TQ2_0", False),
    ],
)
def test_experts_of_our_types_are_ours(quant, ours, tmp_path, caplog):
    path = quantized(tmp_path, quant, experts=4)
    with caplog.at_level(logging.DEBUG, "makeway.llama"):
        logits(path, kernels.best())
    sizes = [line.split() for line in caplog.messages if "makeway model buffer size" in line]
    weights = sum(tensor.n_bytes for tensor in GGUFReader(path).tensors)
    assert (float(sizes[0][-2]) > 0.99 * weights / 2**20) == ours
    if ours:
        assert {"matmuls", "attention"} <= compare(path, kernels.best())


@pytest.mark.parametrize("kv_type", ["q8_0", "q4_0"])
def test_a_quantized_cache(kv_type, tmp_path):
    path = quantized(tmp_path, "Q8_0")
    with profiled(kernels.best()) as seconds:
        ours = logits(path, kernels.best(), kv_type=kv_type)
    exact, theirs = exact_logits(path), logits(path, None, threads=1, kv_type=kv_type)
    assert np.std(ours - exact) < 1.5 * np.std(theirs - exact) < 0.3 * np.std(exact)
    assert seconds["attention"]


@pytest.mark.parametrize("architecture", ["llama", "gemma3"], ids=["pairs", "halves"])
def test_scaled_rotations_are_llama_cpps(architecture, tmp_path):
    scaling = {"type": "yarn", "factor": 4.0, "original_context_length": 64}
    metadata = {f"{architecture}.rope.scaling.{name}": value for name, value in scaling.items()}
    plain = logits(write_gguf(tmp_path / "a.gguf", architecture, width=256), None, threads=1)
    path = write_gguf(tmp_path / "b.gguf", architecture, width=256, metadata=metadata)
    ours, theirs = logits(path, kernels.best()), logits(path, None, threads=1)
    assert np.std(ours - theirs) < 0.1 * np.std(plain - theirs)


def test_embeddings_that_are_the_output_too_are_held_once(tmp_path, caplog):
    path = quantized(tmp_path, "Q8_0", tied=True)
    with caplog.at_level(logging.DEBUG, "makeway.llama"):
        logits(path, kernels.best())
    (buffer,) = (line.split() for line in caplog.messages if "model buffer size" in line)
    weights = sum(tensor.n_bytes for tensor in GGUFReader(path).tensors)
    assert float(buffer[-2]) == pytest.approx(weights / 2**20, abs=0.011)
    compare(path, kernels.best())


@pytest.mark.parametrize("quant", ["Q8_0", "TQ2_0"], ids=["our threads", "lent threads"])
def test_an_aborted_step_leaves_no_trace(quant, tmp_path):
    with running(quantized(tmp_path, quant), kernels.best()) as (_, runner):
        plan = Plan([Cut(0, 0)], [Span(0, 0, TOKENS, 1)], abortable=True)
        whole = runner.run(plan)
        expected, aborts = whole.logits.copy(), 0
        for share in np.linspace(0, 0.6, 8):
            timer = threading.Timer(share * whole.seconds, runner.set_abort, [True])
            timer.start()
            aborts += runner.run(plan).logits is None
            timer.join()
            runner.set_abort(False)
            assert np.array_equal(runner.run(plan).logits, expected)
    assert aborts
    assert expected.shape == (1, VOCABULARY)


@pytest.mark.slow
def test_perplexity_is_that_of_llama_cpp(real_model):
    found = []
    for instruction_set in (kernels.best(), None):
        with running(real_model, instruction_set, threads=1) as (model, runner):
            passages = (Prompts(number, None).passage() for number in range(8))
            texts = [Vocabulary(model).encode(text, at_start=True) for text in passages]
            found.append(perplexity(runner, texts))
    assert found[0] == pytest.approx(found[1], rel=0.01)


def test_an_embedding_model(embedding_model):
    texts = [Prompts(number, None).prose(1 + number) for number in range(20)]
    with (
        makeway.Engine(embedding_model) as ours,
        makeway.Engine(embedding_model, kernels="off") as theirs,
    ):
        with profiled(kernels.best()) as unused:
            expected = theirs.embed(texts)
        with profiled(kernels.best()) as seconds:
            assert (ours.embed(texts) * expected).sum(axis=1).min() > 0.998
    assert min(seconds["matmuls"], seconds["attention"]) > 0 == sum(unused.values())


@pytest.mark.parametrize("setting", ["auto", "off"])
def test_the_server_names_its_kernels(setting, tiny_model, home):
    name = kernels.best() if setting == "auto" else "llama.cpp"
    with serving(home, tiny_model, "--kernels", setting) as server:
        health = httpx2.get(f"{server.url}/health", trust_env=False).json()
    assert (health["kernels"], health["repeatable"]) == (name, setting == "auto")
    assert f"(cpu, {name} kernels, context" in (home / "serve.log").read_text()


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [("KNOWN_VERSIONS", ("0.1", "0.1"), "need llama-cpp-python 0.1"), ("_FILE", "no", "without")],
)
def test_without_fitting_kernels_llama_cpps_run(
    name, value, message, tiny_model, monkeypatch, caplog
):
    monkeypatch.setattr(kernels, name, value)
    monkeypatch.setattr(kernels, "native", kernels.native.__wrapped__)
    with closing(LocalBackend(ModelFile("tiny", tiny_model, EngineSettings()), 10**10)) as backend:
        assert backend.info.kernels == "llama.cpp" and backend.info.repeatable is False
    assert message in caplog.text
