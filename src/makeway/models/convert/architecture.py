"""Translate a model's config.json into GGUF's terms. What is not known to convert is refused."""

import math
import re
from typing import Any

import numpy as np
from gguf import GGUFWriter, RopeScalingType
from numpy.typing import NDArray

from makeway.errors import USE_ADAPTER, ModelError
from makeway.models.convert.checkpoint import Checkpoint, StoredTensor
from makeway.models.convert.vision import VISION_MODELS, is_vision

FAMILIES = {
    "LlamaForCausalLM": "llama",
    "MistralForCausalLM": "llama",
    "Qwen2ForCausalLM": "qwen2",
    "Qwen3ForCausalLM": "qwen3",
    "SmolLM3ForCausalLM": "smollm3",
    "GraniteForCausalLM": "granite",
    "GraniteMoeHybridForCausalLM": "granite",
    "GraniteMoeForCausalLM": "granitemoe",
}
_ROTATES_HALVES = ("qwen2", "qwen3")
_GRANITE_PARTS = {
    "shared_mlp.input_linear": ("ffn_gate", "ffn_up"),
    "shared_mlp.output_linear": ("ffn_down",),
    "block_sparse_moe.input_linear": ("ffn_gate_exps", "ffn_up_exps"),
    "block_sparse_moe.output_linear": ("ffn_down_exps",),
    "block_sparse_moe.router.layer": ("ffn_gate_inp",),
}
_ROPE_OPTIONS = {
    "default": set(),
    "linear": {"factor"},
    "llama3": {"factor", "low_freq_factor", "high_freq_factor"},
    "yarn": {"factor"},
}
_ROPE_BASICS = {"type", "rope_type", "rope_theta", "original_max_position_embeddings"}


class Architecture:
    """The settings of a chat model. `Bert` has the same public methods, for encoders."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        if checkpoint.json("adapter_config.json") and not checkpoint.json("config.json"):
            raise ModelError(f"{checkpoint.name} is a LoRA adapter. {USE_ADAPTER}")
        self.config = config = checkpoint.json("config.json", required=True)
        kind = (config.get("architectures") or [config.get("model_type", "unknown")])[0]
        if kind in VISION_MODELS and config["text_config"].get("model_type", "llama") == "llama":
            tied = {"tie_word_embeddings": config.get("tie_word_embeddings", False)}
            usual = {"num_attention_heads": 32, "max_position_embeddings": 2048}
            self.config = config = usual | config["text_config"] | tied
            kind = "LlamaForCausalLM"
        if kind.endswith("ForSequenceClassification"):
            raise ModelError(f"{checkpoint.name} is a reranker or a classifier, and can't chat.")
        if kind not in FAMILIES:
            raise checkpoint.unsupported(
                f"its architecture is {kind}, and makeway converts Llama, Mistral, Qwen2, Qwen3, "
                "SmolLM3, SmolVLM, Granite, and BERT and XLM-RoBERTa embedding models"
            )
        self.family = FAMILIES[kind]
        self._rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
        self._rope_type = self._rope.get("rope_type") or self._rope.get("type") or "default"
        if obstacle := self._obstacle() or self._obstacle_in_family():
            raise checkpoint.unsupported(obstacle)
        self.layers: int = config["num_hidden_layers"]
        self.vocabulary_size: int = config["vocab_size"]
        self.heads: int = config["num_attention_heads"]
        self.kv_heads: int = config.get("num_key_value_heads") or self.heads
        self.head_size: int = config.get("head_dim") or config["hidden_size"] // self.heads
        self._theta = float(self._rope.get("rope_theta") or config.get("rope_theta") or 10_000)
        self._tied = bool(config.get("tie_word_embeddings"))
        self.needed = ["token_embd", "output_norm", *([] if self._tied else ["output"])]
        last = "ffn_down_exps" if self.family == "granitemoe" else "ffn_down"
        self.needed += [f"blk.{layer}.{last}" for layer in range(self.layers)]

    def own_names(self, tensor: StoredTensor) -> dict[str, StoredTensor]:
        """Return the GGUF tensors for a stored tensor that the `gguf` package has no name for.

        Granite stores two matrices as one, which is split here.
        """
        found = re.fullmatch(r"model\.layers\.(\d+)\.(.+)\.weight", tensor.name)
        if not found or not (parts := _GRANITE_PARTS.get(found[2])):
            return {}
        names = (f"blk.{found[1]}.{part}.weight" for part in parts)
        return dict(zip(names, tensor.halves() if len(parts) > 1 else [tensor], strict=True))

    def uses(self, tensor: str) -> bool:
        """Say whether a stored tensor belongs in the model's GGUF file.

        RoPE's frequencies follow from the settings, a tied output follows from the embeddings, and
        the image encoder goes into the projector.
        """
        is_tied = self._tied and tensor == "lm_head.weight"
        return not (tensor.endswith(".inv_freq") or is_tied or is_vision(tensor))

    def write(self, writer: GGUFWriter) -> None:
        writer.add_block_count(self.layers)
        writer.add_vocab_size(self.vocabulary_size)
        writer.add_context_length(self._context_length())
        writer.add_embedding_length(self.config["hidden_size"])
        inner = self.config.get("shared_intermediate_size") or self.config["intermediate_size"]
        writer.add_feed_forward_length(inner)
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
        if self.family.startswith("granite"):
            writer.add_attention_scale(float(self.config.get("attention_multiplier", 1)))
            writer.add_embedding_scale(float(self.config.get("embedding_multiplier", 1)))
            writer.add_residual_scale(float(self.config.get("residual_multiplier", 1)))
            writer.add_logit_scale(float(self.config.get("logits_scaling", 1)))
        if self.family == "granitemoe":
            writer.add_expert_count(self.config["num_local_experts"])
            writer.add_expert_used_count(self.config["num_experts_per_tok"])

    def rope_divisors(self) -> NDArray[np.float32] | None:
        """Return the divisors of RoPE's frequencies, if the model has Llama 3's scaling.

        That scaling slows long waves by `factor`, leaves short waves alone, and blends those
        between.
        """
        if self._rope_type != "llama3":
            return None
        wavelengths = (
            2 * math.pi * self._theta ** (np.arange(0, self.head_size, 2) / self.head_size)
        )
        low, high = self._rope["low_freq_factor"], self._rope["high_freq_factor"]
        kept = np.clip((self._original_length() / wavelengths - low) / (high - low), 0, 1)
        return np.asarray(1 / (kept + (1 - kept) / self._rope["factor"]), np.float32)

    def interleave(self, name: str, tensor: NDArray[Any]) -> NDArray[Any]:
        """Reorder the rows of a query or key tensor for llama.cpp's RoPE.

        The transformers library pairs each element of a head's first half with one of the second
        half. llama.cpp's Llama pairs neighbouring elements.
        """
        if self.family in _ROTATES_HALVES or not (".attn_q." in name or ".attn_k." in name):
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

    def _obstacle_in_family(self) -> str | None:
        config = self.config
        if config.get("model_type") == "granitemoehybrid":
            if set(config.get("layer_types") or ["mamba"]) - {"attention", "full_attention"}:
                return "it has Mamba layers"
            if config.get("num_local_experts") or config.get("position_embedding_type") != "rope":
                return "it has shared experts, or no rotary positions"
        # llama.cpp leaves out the rotation in every fourth layer, whatever the file says.
        rotated = list(enumerate(config.get("no_rope_layers") or (), 1))
        if self.family == "smollm3" and any(bool(on) != bool(n % 4) for n, on in rotated):
            return "its layers without rotation are not every fourth"
        return None

    def _obstacle(self) -> str | None:
        """Return why the model can't be converted, or `None`."""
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
