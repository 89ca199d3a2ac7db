"""A model's files and the machine decide whether the model's answers are repeatable."""

import re
from pathlib import Path

import pytest
from gguf import GGMLQuantizationType as Type

from makeway.machine import Gpu
from makeway.models.header import Header, Tensor
from makeway.models.model_file import ModelFile
from makeway.models.repeatability import obstacle_in_files
from makeway.protocol.settings import EngineSettings

SQUARE = (256, 256)


def header(tensors=None, architecture="llama", **settings):
    settings = {"embedding_length": 256, "attention.head_count": 4} | settings
    metadata = {f"{architecture}.{key}": value for key, value in settings.items()}
    tensors = {"blk.0.attn_q.weight": (Type.Q4_K, SQUARE)} | (tensors or {})
    return Header(
        metadata | {"general.architecture": architecture},
        {name: Tensor(kind.value, 0, shape) for name, (kind, shape) in tensors.items()},
    )


@pytest.mark.parametrize(
    "model",
    [
        header(),
        header({"blk.0.ffn_up_exps.weight": (Type.MXFP4, (256, 96, 8))}),
        header({"token_embd.weight": (Type.IQ3_S, SQUARE), "output.weight": (Type.BF16, SQUARE)}),
        header(embedding_length=312, **{"attention.key_length": 80}),
        header(architecture="baichuan", block_count=32),
        header({"blk.1.ssm_a": (Type.F32, (8,))}, architecture="qwen35"),
    ],
)
def test_models_that_repeat(model):
    assert obstacle_in_files(model, [header({"blk.0.attn_q.weight": (Type.F16, SQUARE)})]) is None


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (header({"blk.1.ssm_a": (Type.F32, (8,))}), "recurrent"),
        (header({"a": (Type.TQ2_0, SQUARE), "b": (Type.IQ2_S, SQUARE)}), "IQ2_S and TQ2_0"),
        (header({"token_embd.weight": (Type.IQ3_S, SQUARE)}), "IQ3_S"),
        (header({"blk.0.ffn_up_exps.weight": (Type.Q4_0, (256, 80, 8))}), "Q4_0"),
        (header(embedding_length=312), "attention"),
        (header(architecture="mpt", **{"attention.max_alibi_bias": 8.0}), "attention"),
        (header(architecture="baichuan", block_count=40), "attention"),
        (header(**{"attention.indexer.top_k": 2048}), "sparse attention"),
    ],
)
def test_models_that_do_not_repeat(model, cause):
    assert cause in obstacle_in_files(model, [])


def test_the_types_that_repeat_are_those_of_the_kernels():
    layouts = (Path(__file__).parents[2] / "kernels/src/layout.h").read_text()
    ours = {*re.findall(r'\{"(\w+)", ', layouts), "F32", "F16", "BF16"}
    claimed = {
        each.name for each in Type if not obstacle_in_files(header({"a": (each, SQUARE)}), [])
    }
    assert claimed == ours


def test_a_quantized_adapter_is_an_obstacle():
    assert "adapter" in obstacle_in_files(header(), [header()])


@pytest.mark.parametrize(
    ("free", "gpu", "kernels", "cause"),
    [
        (10**10, None, "avx2", None),
        (10**10, None, None, "llama.cpp's kernels"),
        (10**6, None, "avx2", "llama.cpp's kernels"),
        (10**10, Gpu("A card", 10**10, 10**10), "avx2", "a GPU"),
    ],
)
def test_the_machine_decides_once_the_model_is_loaded(tiny_model, free, gpu, kernels, cause):
    file = ModelFile("tiny", tiny_model, EngineSettings())
    assert file.info(file.fit(free)).repeatable is None
    info = file.info_as_loaded(file.fit(free, gpu, kernels))
    assert info.repeatable == (cause is None)
    assert info.unrepeatable_because == (cause and f"the model runs on {cause}")
