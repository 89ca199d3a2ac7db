"""If makeway calls a model repeatable, no schedule changes a single bit of its logits."""

import random
from contextlib import closing

import numpy as np
import pytest

from makeway.core.plan import Plan, Span
from makeway.llama import kernels
from makeway.llama.embedder import LlamaEmbedder
from makeway.llama.model import Model
from makeway.llama.quantize import quantize
from makeway.llama.runner import LlamaRunner
from makeway.models.header import read_header
from makeway.models.repeatability import obstacle_in_files
from tests.support import architectures
from tests.support.sweeps import sweep
from tests.support.tiny import write_adapter, write_gguf
from tests.support.witness import fresh_logits, run_random_schedule


def rows_that_differ(path, seed, *, isa=None, adapters=None, requests=20, vocabulary=256, **pool):
    """Count a random schedule's rows of logits that differ from a lone run's, on one thread."""
    rng, adapters = random.Random(seed), adapters or {}
    with closing(Model(path, kernels=isa or kernels.best())) as model:
        for name, file in adapters.items():
            model.add_adapter(name, file)
        busy = {"cells": 256, "slots": 12, "backups": 4, "threads": rng.choice([1, 2, 3])} | pool
        with closing(LlamaRunner(model, **busy)) as runner:
            outputs = run_random_schedule(runner, rng, requests, vocabulary, (None, *adapters))
        idle = busy | {"slots": 3, "threads": 1, "small_window": False}
        with closing(LlamaRunner(model, **idle)) as runner:
            alone = {}
            # The longest contexts go first, so that one run gives all of a sequence's logits.
            for sequence, tokens, _ in sorted(outputs, key=lambda output: -len(output[1])):
                if (sequence.adapter, *tokens) not in alone:
                    step_tokens = rng.choice([1, 7, 32]) if len(tokens) < 100 else 32
                    rows = fresh_logits(runner, tokens, step_tokens, sequence.adapter)
                    for end, row in enumerate(rows, 1):
                        alone[sequence.adapter, *tokens[:end]] = row
    assert len(outputs) > 200 and all(np.isfinite(row).all() for _, _, row in outputs)
    return sum(
        row.tobytes() != alone[sequence.adapter, *tokens].tobytes()
        for sequence, tokens, row in outputs
    )


def tiny(folder, quant, architecture="llama", **options):
    source = write_gguf(folder / "source.gguf", architecture, width=256, **options)
    quantize(str(source), str(folder / "model.gguf"), quant)
    return folder / "model.gguf"


@pytest.mark.slow
@pytest.mark.parametrize("isa", kernels.instruction_sets())
@pytest.mark.parametrize(("seed", "quant"), list(enumerate(["Q8_0", "Q4_K_M", "F16", "Q2_K"])))
def test_every_instruction_set(isa, seed, quant, tmp_path):
    assert rows_that_differ(tiny(tmp_path, quant), seed, isa=isa) == 0


@pytest.mark.parametrize("kv_type", ["q8_0", "q4_0"])
def test_a_quantized_cache(kv_type, tmp_path):
    assert rows_that_differ(tiny(tmp_path, "Q5_K_M"), 3, kv_type=kv_type) == 0


@pytest.mark.parametrize(
    "pool", [{}, {"cells": 1024, "slots": 4, "small_window": True}], ids=["whole", "small"]
)
def test_a_sliding_window(pool, tmp_path):
    assert rows_that_differ(tiny(tmp_path, "Q4_0", "gemma3"), 4, **pool) == 0


@pytest.mark.parametrize("quant", sweep(["IQ4_XS", "MXFP4_MOE", "BF16"], quick=["MXFP4_MOE"]))
def test_experts(quant, tmp_path):
    assert rows_that_differ(tiny(tmp_path, quant, experts=6, used_experts=2), 5) == 0


@pytest.mark.parametrize("seed", range(3))
def test_the_short_convolution(seed, tmp_path):
    assert rows_that_differ(tiny(tmp_path, "Q4_K_M", "lfm2"), seed) == 0


@pytest.mark.slow
@pytest.mark.parametrize("isa", kernels.instruction_sets())
@pytest.mark.parametrize("name", ["qwen35-dense", "granitehybrid-dense"])
def test_recurrent_layers(name, isa, tmp_path):
    path = architectures.generated(name, tmp_path)
    assert rows_that_differ(path, len(isa), isa=isa, vocabulary=architectures.VOCABULARY) == 0


def test_adapters(tmp_path):
    shapes = {f"blk.{n}.{part}": (256, 256) for n in range(6) for part in ("attn_k", "ffn_up")}
    adapters = {name: tmp_path / f"{name}.gguf" for name in ("one", "two")}
    for seed, file in enumerate(adapters.values()):
        write_adapter(file, seed, shapes=shapes, rank=4 + 16 * seed)
    assert rows_that_differ(tiny(tmp_path, "Q8_0"), 6, adapters=adapters) == 0


@pytest.mark.slow
def test_the_real_model(real_model):
    assert rows_that_differ(real_model, 7, requests=8) == 0


def test_the_comparison_notices_a_model_that_does_not_repeat(tmp_path):
    path = write_gguf(tmp_path / "narrow.gguf", width=48)
    assert obstacle_in_files(read_header(path), []) and rows_that_differ(path, 8) > 0


def test_a_texts_vector_does_not_depend_on_its_step(embedding_model):
    rng = random.Random(9)
    texts = [[rng.randrange(999, 9999) for _ in range(rng.randint(1, 60))] for _ in range(30)]

    def vectors(embedder, chosen):
        spans = [Span(slot, 0, texts[number], 1) for slot, number in enumerate(chosen)]
        return [row.tobytes() for row in embedder.run(Plan(spans=spans)).logits]

    with closing(Model(embedding_model, kernels=kernels.best())) as model:
        with closing(LlamaEmbedder(model, cells=512, threads=1)) as embedder:
            alone = [vectors(embedder, [number])[0] for number in range(len(texts))]
        with closing(LlamaEmbedder(model, cells=1024, threads=3)) as embedder:
            for _ in range(20):
                chosen = rng.sample(range(len(texts)), rng.randint(2, 16))
                assert vectors(embedder, chosen) == [alone[number] for number in chosen]


@pytest.mark.slow
def test_every_architecture_that_is_called_repeatable(tmp_path):
    checked, differing = [], []
    for path in architectures.generate_all(tmp_path):
        with closing(Model(path)) as model:
            is_claimed = model.can_write and not obstacle_in_files(read_header(path), [])
        if is_claimed:
            checked.append(path.stem)
            if rows_that_differ(path, 1, requests=14, vocabulary=architectures.VOCABULARY):
                differing.append(path.stem)
        path.unlink()
    assert not differing and len(checked) > 100
