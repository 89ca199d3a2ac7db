"""Divide a model between a GPU and the CPU.

Every step reads all of a layer's attention weights, but only a few of its experts. So when a model
doesn't fit, its experts stay on the CPU first, and only then whole layers.
"""

from dataclasses import dataclass
from itertools import accumulate

from makeway.machine import Gpu
from makeway.models.cache import Cache
from makeway.models.footprint import Footprint
from makeway.protocol.settings import EngineSettings

_MARGIN_SHARE, _LARGEST_MARGIN = 0.15, 2**30
"""A card keeps this much free, for its driver, the desktop and errors in our estimate."""
_MARGIN_SHARE_OF_A_BUDGET = 0.05
"""macOS has already taken a margin off the memory that it offers to the GPU."""


@dataclass(frozen=True)
class Offload:
    layers: int = 0
    """The number of layers on the GPU.

    llama.cpp counts the output as a layer, and fills the GPU from there towards the input.
    """
    cpu_expert_layers: int = 0
    """The number of layers, counted from the input, whose experts stay on the CPU."""
    weights: int = 0
    size: int = 0
    """The bytes that the GPU holds for the weights, their part of the KV pool, and staging."""


def usable_memory(gpu: Gpu) -> float:
    share = _MARGIN_SHARE_OF_A_BUDGET if gpu.displaces_programs else _MARGIN_SHARE
    return gpu.free - min(share * gpu.free, _LARGEST_MARGIN)


def room_for_every_layer(model: Footprint, settings: EngineSettings, gpu: Gpu) -> int:
    """Return the bytes that the GPU needs, beside the KV pool, to take all that it may take."""
    weights = _output_weights(model, gpu) + sum(layer.weights for layer in model.layers)
    cpu_experts = [layer.experts if settings.cpu_moe else 0 for layer in model.layers]
    return weights - sum(cpu_experts) + max(cpu_experts, default=0)


def offload(cache: Cache, settings: EngineSettings, gpu: Gpu, pool: int, room: float) -> Offload:
    """Choose what fills `room` bytes of the GPU.

    With --gpu-layers, experts are separated from their layers only if --cpu-moe is given too.
    """
    model, layers = cache.model, cache.model.layers[::-1]
    separates_experts = settings.cpu_moe or settings.gpu_layers is None
    experts = [layer.experts if separates_experts else 0 for layer in layers]
    weights = [_output_weights(model, gpu)]
    weights += [layer.weights - separate for layer, separate in zip(layers, experts, strict=True)]
    caches = [0, *(cache.size(pool, [layer]) for layer in layers)]
    sizes = [weight + cached for weight, cached in zip(weights, caches, strict=True)]

    # For a large step, llama.cpp copies what the CPU holds to the GPU, a layer at a time.
    takes_all_experts = not settings.cpu_moe and sum(sizes) + sum(experts) <= room
    staging = 0 if takes_all_experts else max(experts, default=0)
    wanted = len(sizes) if settings.gpu_layers in (None, -1) else settings.gpu_layers or 0
    is_short = settings.gpu_layers is None and sum(sizes) + staging > room
    if is_short or wanted < len(sizes):
        staging = max((layer.weights + cache.size(pool, [layer]) for layer in layers), default=0)
    count = _count_within(sizes, room - staging) if is_short else min(wanted, len(sizes))

    may_take_experts = count == len(sizes) and not settings.cpu_moe
    with_experts = _count_within(experts, room - staging - sum(sizes)) if may_take_experts else 0
    gpu_weights = sum(weights[:count]) + sum(experts[:with_experts])
    return Offload(
        count,
        len(layers) - with_experts if any(experts[with_experts:]) else 0,
        gpu_weights,
        gpu_weights + sum(caches[:count]) + staging,
    )


def _count_within(sizes: list[int], room: float) -> int:
    return sum(total <= room for total in accumulate(sizes))


def _output_weights(model: Footprint, gpu: Gpu) -> int:
    """Return the bytes of weights outside the layers that the GPU takes.

    The input's tables stay in main memory, though a GPU that shares that memory may map them too.
    """
    outside_layers = model.weights - sum(layer.weights for layer in model.layers)
    return outside_layers - (0 if gpu.shares_memory else model.input_tables)
