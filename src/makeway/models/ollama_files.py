"""Recognize the GGUF files that only Ollama's patched llama.cpp reads, and say what to use instead.

Ollama's registry has files with other architecture names, other keys, or a vision model's tensors
within the text model's file. llama.cpp refuses most of them, and would run others wrongly.
"""

from makeway.errors import ModelError
from makeway.models.header import Header

_OWN_ARCHITECTURES = {
    *("gptoss", "olmo3", "qwen25vl", "deepseekocr", "glmocr", "glm4moelite", "mllama"),
    "nemotron_h_omni",
}
_IMAGE_OR_SOUND_TENSORS = ("v.", "mm.", "a.")
_EMBEDDING_GEMMAS_LAYER = "dense.0.weight"
_REPOS: dict[str, dict[float, str]] = {
    "gemma3": {size: f"ggml-org/gemma-3-{size}b-it-GGUF" for size in (1, 4, 12, 27)},
    "embeddinggemma": {0.3: "ggml-org/embeddinggemma-300M-qat-q4_0-GGUF"},
    "gemma3n": {5.4: "ggml-org/gemma-3n-E2B-it-GGUF", 7.8: "ggml-org/gemma-3n-E4B-it-GGUF"},
    "gemma4": {
        5.1: "ggml-org/gemma-4-E2B-it-GGUF",
        8: "ggml-org/gemma-4-E4B-it-GGUF",
        12: "ggml-org/gemma-4-12B-it-GGUF",
        26: "ggml-org/gemma-4-26B-A4B-it-GGUF",
        31: "ggml-org/gemma-4-31B-it-GGUF",
    },
    "gptoss": {21: "ggml-org/gpt-oss-20b-GGUF", 117: "ggml-org/gpt-oss-120b-GGUF"},
    "qwen35": {size: f"unsloth/Qwen3.5-{size}B-GGUF" for size in (0.8, 2, 4, 9, 27)},
    "qwen35moe": {35: "unsloth/Qwen3.5-35B-A3B-GGUF", 397: "unsloth/Qwen3.5-397B-A17B-GGUF"},
    "qwen25vl": {n: f"ggml-org/Qwen2.5-VL-{n}B-Instruct-GGUF" for n in (3, 7, 32, 72)},
    "qwen3vl": {size: f"Qwen/Qwen3-VL-{size}B-Instruct-GGUF" for size in (2, 4, 8, 32)},
    "qwen3vlmoe": {30: "unsloth/Qwen3-VL-30B-A3B-Instruct-GGUF"},
    "mistral3": {24: "ggml-org/Mistral-Small-3.1-24B-Instruct-2503-GGUF"},
    "llama4": {109: "ggml-org/Llama-4-Scout-17B-16E-Instruct-GGUF"},
    "glm4moelite": {30: "ggml-org/GLM-4.7-Flash-GGUF"},
    "deepseekocr": {3.3: "ggml-org/DeepSeek-OCR-GGUF"},
    "glmocr": {1: "ggml-org/GLM-OCR-GGUF"},
}
"""For each family, this has repos on huggingface.co by their billions of parameters."""
_SIZE_TOLERANCE = 0.3
"""Sizes may differ by this share, since Ollama's file also holds the model's image encoder."""


class OllamaOnlyError(ModelError):
    """A file that only Ollama reads. The message names no path, so any client may see it."""


def check_not_ollamas_own(name: str, header: Header) -> None:
    if peculiarity := _peculiarity(header):
        raise OllamaOnlyError(
            f"{name} is in a format that only Ollama reads: {peculiarity}. {_replacement(header)}"
        )


def _peculiarity(header: Header) -> str | None:
    family, keys, tensors = header.architecture, header.metadata, header.tensors
    if family in _OWN_ARCHITECTURES:
        return f"its architecture is called {family}"
    if any(name.startswith(_IMAGE_OR_SOUND_TENSORS) for name in tensors) and family in _REPOS:
        return "its file also holds the model's part for images or sound"
    if family == "gemma3" and (
        "gemma3.rope.global.freq_base" in keys
        or "gemma3.attention.layer_norm_rms_epsilon" not in keys
        or _EMBEDDING_GEMMAS_LAYER in tensors
    ):
        return "its settings have other names"
    tables = [tensors.get(f"{each}token_embd.weight") for each in ("", "per_layer_")]
    if family == "gemma3n" and len({table.shape[-1] for table in tables if table}) > 1:
        return "its tables of tokens differ in length"
    if (family == "lfm2" and "output_norm.weight" in tensors) or "blk.0.ssm_dt" in tensors:
        return "its tensors have other names"
    return None


def _replacement(header: Header) -> str:
    family = "embeddinggemma" if _EMBEDDING_GEMMAS_LAYER in header.tensors else header.architecture
    billions = header.parameters / 1e9
    repos = _REPOS.get(family, {})
    size = min(repos, key=lambda each: abs(each - billions), default=0)
    if abs(size - billions) < _SIZE_TOLERANCE * size:
        return f"For the same family and size, run: makeway pull {repos[size]}"
    return (
        "Get the model with `makeway pull org/repo`. Its repo is among "
        f"https://huggingface.co/models?library=gguf&search={family.replace('gptoss', 'gpt-oss')}"
    )
