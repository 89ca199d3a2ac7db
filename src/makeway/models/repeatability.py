"""Decide whether a model's logits are the same to the bit, whatever else is in a step.

Logits repeat where makeway's kernels compute every matrix multiplication and all attention.
llama.cpp's kernels round differently as a step's size and the places of the KV cells change.
"""

from collections.abc import Iterable

from makeway.models.cache_sizes import has_recurrent_layers
from makeway.models.header import Header, Tensor

_FLOAT_TYPES = {0, 1, 30}
"""ggml gives these numbers to F32, F16 and BF16."""
_PACKED_TYPES = {2, 3, 6, 7, 8, 10, 11, 12, 13, 14, 20, 23, 39}
"""ggml gives these numbers to Q4_0 to Q5_1, Q8_0, Q2_K to Q6_K, IQ4_NL, IQ4_XS and MXFP4."""
_PANEL_ROWS, _VECTOR_WIDTH = 32, 16
"""Our kernels need an expert's rows to fill whole panels, and a head to fill whole vectors."""
_WITH_SCORE_BIASES = {"bloom", "refact", "jina-bert-v2", "t5", "t5encoder"}
_LAYERS_OF_BAICHUAN_WITH_ALIBI = 40
_WITH_OTHER_ATTENTION = {"grok", "clef", "lilicorr"}
"""These architectures attend by plain matrix multiplications, whose sums follow the cells' order.
"""
_WITH_EXACT_RECURRENCE = {
    *("qwen35", "qwen35moe", "qwen3next", "qwen4exp", "lfm2", "lfm2moe", "lfm3", "granitehybrid"),
    *("mamba", "mamba2", "jamba", "falcon-h1", "nemotron_h", "nemotron_h_moe", "plamo2", "zaya1"),
    *("kimi-linear", "kimi-k3", "kimi-k31", "bailingmoe3", "clover_moe", "glm5-next", "zonos3"),
}
"""These architectures take a step's tokens one by one, and pass `test_repeatable.py`."""
_HEAD_WIDTHS = [
    f"attention.{half}_length{variant}" for half in ("key", "value") for variant in ("", "_swa")
]


def obstacle_in_files(model: Header, adapters: Iterable[Header]) -> str | None:
    """Return why this model can't repeat its answers on any machine, or `None` if it can."""
    if has_recurrent_layers(model) and model.architecture not in _WITH_EXACT_RECURRENCE:
        return "this kind of recurrent layer may round differently in steps of different sizes"
    if types := _foreign_types(model):
        return f"llama.cpp's kernels multiply the model's {_names_of(types)} weights"
    if any(
        tensor.type not in _FLOAT_TYPES for each in adapters for tensor in each.tensors.values()
    ):
        return "llama.cpp's kernels multiply a quantized adapter"
    if _has_foreign_attention(model):
        return "llama.cpp's kernels compute this model's attention"
    if model.number("attention.indexer.top_k"):
        return "the model's sparse attention breaks ties by the cells' places"
    if model.architecture == "cogvlm":
        return "llama.cpp gives this architecture other logits in a step with several requests"
    return None


def obstacle_on_machine(kernels: str | None, gpu_layers: int) -> str | None:
    """Return why no model repeats its answers where this model runs, or `None`."""
    if gpu_layers:
        return "the model runs on a GPU"
    return None if kernels else "the model runs on llama.cpp's kernels"


def _foreign_types(model: Header) -> set[int]:
    """Return the types of the weights that llama.cpp's kernels must multiply."""
    multiplied = (each for name, each in model.tensors.items() if name not in model.input_tables)
    return {tensor.type for tensor in multiplied if not suits_kernels(tensor)}


def suits_kernels(tensor: Tensor) -> bool:
    """Say whether our kernels can multiply these weights."""
    has_several_matrices = len(tensor.shape) > 2 and tensor.shape[2] > 1
    fills_panels = not has_several_matrices or tensor.shape[1] % _PANEL_ROWS == 0
    return tensor.type in _FLOAT_TYPES or (tensor.type in _PACKED_TYPES and fills_panels)


def _names_of(types: set[int]) -> str:
    from gguf import GGMLQuantizationType  # The package is slow to import.

    names = {each.value: each.name for each in GGMLQuantizationType}
    return " and ".join(sorted(names.get(number, f"type {number}") for number in types))


def _has_foreign_attention(model: Header) -> bool:
    architecture, layers = model.architecture, model.number("block_count")
    usual_width = model.number("embedding_length") // max(1, model.number("attention.head_count"))
    widths = [model.number(key) for key in _HEAD_WIDTHS]
    widths.append(0 if model.number("attention.key_length") else usual_width)
    return (
        architecture in _WITH_SCORE_BIASES | _WITH_OTHER_ATTENTION
        or (architecture, layers) == ("baichuan", _LAYERS_OF_BAICHUAN_WITH_ALIBI)
        or bool(model.metadata.get(f"{architecture}.attention.max_alibi_bias"))
        or any(width % _VECTOR_WIDTH for width in widths)
    )
