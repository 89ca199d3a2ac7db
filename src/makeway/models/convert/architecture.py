"""Translate a model's config.json into GGUF's terms. What is not known to convert is refused."""

import math
from typing import Any

import numpy as np
from gguf import GGUFWriter, RopeScalingType
from numpy.typing import NDArray

from makeway.models.convert.checkpoint import Checkpoint

FAMILIES = {
    "LlamaForCausalLM": "llama",
    "MistralForCausalLM": "llama",
    "Qwen2ForCausalLM": "qwen2",
    "Qwen3ForCausalLM": "qwen3",
}
_ROPE_OPTIONS = {
    "default": set(),
    "linear": {"factor"},
    "llama3": {"factor", "low_freq_factor", "high_freq_factor"},
    "yarn": {"factor"},
}
_ROPE_BASICS = {"type", "rope_type", "rope_theta", "original_max_position_embeddings"}


class Architecture:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self.config = config = checkpoint.json("config.json", required=True)
        kind = (config.get("architectures") or [config.get("model_type", "unknown")])[0]
        if kind not in FAMILIES:
            raise checkpoint.unsupported(
                f"its architecture is {kind}, and makeway converts Llama, Mistral, Qwen2, Qwen3 "
                "and BERT embedding models"
            )
        self.family = FAMILIES[kind]
        self._rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
        self._rope_type = self._rope.get("rope_type") or self._rope.get("type") or "default"
        if obstacle := self._obstacle():
            raise checkpoint.unsupported(obstacle)
        self.layers: int = config["num_hidden_layers"]
        self.vocabulary_size: int = config["vocab_size"]
        self.heads: int = config["num_attention_heads"]
        self.kv_heads: int = config.get("num_key_value_heads") or self.heads
        self.head_size: int = config.get("head_dim") or config["hidden_size"] // self.heads
        self._theta = float(self._rope.get("rope_theta") or config.get("rope_theta") or 10_000)
        self._tied = bool(config.get("tie_word_embeddings"))
        self.needed = ["token_embd", "output_norm", *([] if self._tied else ["output"])]

    def uses(self, tensor: str) -> bool:
        """Frequencies follow from the settings, and tied outputs from the embeddings."""
        return not (tensor.endswith(".inv_freq") or (self._tied and tensor == "lm_head.weight"))

    def write(self, writer: GGUFWriter) -> None:
        writer.add_block_count(self.layers)
        writer.add_vocab_size(self.vocabulary_size)
        writer.add_context_length(self._context_length())
        writer.add_embedding_length(self.config["hidden_size"])
        writer.add_feed_forward_length(self.config["intermediate_size"])
        writer.add_head_count(self.heads)
        writer.add_head_count_kv(self.kv_heads)
        writer.add_key_length(self.head_size)
        writer.add_value_length(self.head_size)
        writer.add_layer_norm_rms_eps(self.config.get("rms_norm_eps", 1e-6))
        writer.add_rope_dimension_count(self.head_size)
        writer.add_rope_freq_base(self._theta)
        if self._rope_type in ("linear", "yarn"):
            writer.add_rope_scaling_type(RopeScalingType(self._rope_type))
            writer.add_rope_scaling_factor(self._rope["factor"])
        if self._rope_type == "yarn":
            writer.add_rope_scaling_orig_ctx_len(self._original_length())

    def rope_divisors(self) -> NDArray[np.float32] | None:
        """Llama 3 slows long waves by `factor`, leaves short ones, and blends those between."""
        if self._rope_type != "llama3":
            return None
        wavelengths = (
            2 * math.pi * self._theta ** (np.arange(0, self.head_size, 2) / self.head_size)
        )
        low, high = self._rope["low_freq_factor"], self._rope["high_freq_factor"]
        kept = np.clip((self._original_length() / wavelengths - low) / (high - low), 0, 1)
        return np.asarray(1 / (kept + (1 - kept) / self._rope["factor"]), np.float32)

    def interleave(self, name: str, tensor: NDArray[Any]) -> NDArray[Any]:
        """Transformers rotates a head's two halves together, and llama.cpp's Llama neighbours."""
        if self.family != "llama" or not (".attn_q." in name or ".attn_k." in name):
            return tensor
        halves = tensor.reshape(-1, 2, self.head_size // 2, *tensor.shape[1:])
        return halves.swapaxes(1, 2).reshape(tensor.shape)

    def _original_length(self) -> int:
        original = self._rope.get("original_max_position_embeddings")
        return int(original or self.config["max_position_embeddings"])

    def _context_length(self) -> int:
        length = int(self.config["max_position_embeddings"])
        if self._rope_type == "yarn":
            length = max(length, int(self._original_length() * self._rope["factor"]))
        # llama.cpp has no sliding window for these families. Within one window, none is needed.
        window = self.config.get("sliding_window")
        slides = self.config.get("use_sliding_window", self.family == "llama")
        return min(length, window) if window and slides else length

    def _obstacle(self) -> str | None:
        config = self.config
        if config.get("quantization_config"):
            return "its weights are already quantized in another format"
        if config.get("hidden_act", "silu") != "silu":
            return f"its activation is {config['hidden_act']}"
        if self._rope_type not in _ROPE_OPTIONS or (
            self._rope_type == "llama3" and self.family != "llama"
        ):
            return f"its rope scaling is {self._rope_type!r}"
        usual = {"beta_fast": 32, "beta_slow": 1, "partial_rotary_factor": 1, "truncate": True}
        options = {"partial_rotary_factor": config.get("partial_rotary_factor"), **self._rope}
        for option, value in options.items():
            known = option in _ROPE_BASICS or option in _ROPE_OPTIONS[self._rope_type]
            if not known and value not in (None, usual.get(option)):
                return f"its rope settings have {option} = {value}"
        return None
