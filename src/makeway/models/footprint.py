"""Estimate from a GGUF header how much memory a model's weights, cache and steps take."""

import platform
from collections import defaultdict
from dataclasses import dataclass, replace

from makeway.models.cache_sizes import PER_SEQUENCE, cache_of
from makeway.models.header import Header
from makeway.models.repeatability import suits_kernels
from makeway.protocol.backend import ModelKind

_REPACKED_TYPES = {2, 12, 20, 39}  # Q4_0, Q4_K, IQ4_NL and MXFP4.
_REPACKED_ON_ARM = {8, 13, 14}  # Q8_0, Q5_K and Q6_K.


@dataclass(frozen=True)
class Layer:
    """The sizes of one layer, in bytes."""

    weights: int
    token_bytes: int
    state_bytes: int
    """The size of one sequence's state, if the layer is recurrent."""
    window_bytes: int = 0
    """The part of `token_bytes` that only a sliding window's tokens need."""
    experts: int = 0
    """The part of `weights` that is experts."""


@dataclass(frozen=True)
class Footprint:
    kind: ModelKind
    trained_ctx: int
    weights: int
    layers: list[Layer]
    vocabulary: int
    activations: int
    """The bytes that each token of a step takes."""
    repacked: bool
    """Whether llama.cpp copies the weights into another layout for this CPU."""
    dimensions: int = 0
    window: int = 0
    pool_for_each_slot: bool = False
    """Whether llama.cpp gives every sequence the room of a whole KV pool."""
    companions: int = 0
    """The bytes for the model's adapters, and for its projector with the projector's buffers."""
    input_tables: int = 0
    """The part of `weights` in which tokens are only looked up. It stays in main memory."""
    experts_suit_kernels: bool = True

    @staticmethod
    def of(header: Header) -> "Footprint":
        parts: dict[int, dict[str, int]] = defaultdict(dict)
        for name, tensor in header.tensors.items():
            if name.startswith("blk."):
                _, layer, part = name.split(".", 2)
                parts[int(layer)][part] = tensor.size
        on_arm = platform.machine().lower() in ("arm64", "aarch64")
        repacked = _REPACKED_TYPES | (_REPACKED_ON_ARM if on_arm else set())
        experts = header.number("expert_used_count") * header.number("expert_feed_forward_length")
        inner = max(header.number("feed_forward_length"), experts)
        return Footprint(
            kind=header.kind,
            # An embedding model may have more positions than it was trained to use.
            trained_ctx=header.number("makeway.longest_text") or header.number("context_length"),
            dimensions=header.number("embedding_length_out") or header.number("embedding_length"),
            weights=sum(tensor.size for tensor in header.tensors.values()),
            layers=[_layer(header, index, parts[index]) for index in sorted(parts)],
            vocabulary=header.vocabulary_size,
            activations=4 * (3 * inner + 4 * header.number("embedding_length")),
            window=header.number("attention.sliding_window"),
            pool_for_each_slot=header.architecture in PER_SEQUENCE,
            repacked=any(tensor.type in repacked for tensor in header.tensors.values()),
            input_tables=sum(header.tensors[name].size for name in header.input_tables),
            experts_suit_kernels=all(
                suits_kernels(tensor) for name, tensor in header.tensors.items() if "exps." in name
            ),
        )

    def with_weights(self, size: int) -> "Footprint":
        """Estimate the footprint of another quantization of this model, from its size."""
        ratio = size / max(1, self.weights)
        layers = [
            replace(layer, weights=int(ratio * layer.weights), experts=int(ratio * layer.experts))
            for layer in self.layers
        ]
        tables = int(ratio * self.input_tables)
        return replace(self, weights=size, layers=layers, input_tables=tables)

    @property
    def state_bytes(self) -> int:
        return sum(layer.state_bytes for layer in self.layers)


def _layer(header: Header, index: int, parts: dict[str, int]) -> Layer:
    experts = sum(size for part, size in parts.items() if "exps." in part)
    return Layer(sum(parts.values()), *cache_of(header, index, parts.keys()), experts)
