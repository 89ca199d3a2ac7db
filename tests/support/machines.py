"""Describe the sizes of real machines and real models, for tests of the memory planner."""

from typing import NamedTuple

from makeway.machine import Gpu
from makeway.models.footprint import Footprint, Layer

GB, GIB = 10**9, 2**30


class Machine(NamedTuple):
    memory: int
    free: int
    """The number of bytes that psutil calls available while a browser and an editor are open."""
    gpu: Gpu | None = None


def _mac(gibibytes, free):
    """Return a Mac. Metal offers two thirds of its memory, or three quarters above 32 GiB."""
    budget = int(gibibytes * GIB * (3 / 4 if gibibytes > 32 else 2 / 3))
    gpu = Gpu("Apple", budget, budget, shares_memory=True, displaces_programs=True)
    return Machine(gibibytes * GIB, int(free * GB), gpu)


def _with_card(gibibytes, free, card):
    # The desktop holds 600 MB of the card's memory.
    gpu = Gpu("Card", card * GIB - 600 * 10**6, card * GIB)
    return Machine(gibibytes * GIB, int(free * GB), gpu)


MACHINES = {
    "8 GB laptop": Machine(8 * GIB, 6 * GB),
    "16 GB laptop": Machine(16 * GIB, 12 * GB),
    "64 GB server": Machine(64 * GIB, 64 * GB),
    "16 GB laptop, integrated GPU": Machine(16 * GIB, 12 * GB, Gpu("Arc", 8 * GIB, 8 * GIB, True)),
    "8 GB Mac": _mac(8, 2),
    "16 GB Mac": _mac(16, 7),
    "16 GB Mac, busy": _mac(16, 4),
    "16 GB Mac, idle": _mac(16, 13),
    "64 GB Mac": _mac(64, 40),
    "8 GB card": _with_card(32, 26, 8),
    "12 GB card": _with_card(32, 26, 12),
    "16 GB card": _with_card(32, 26, 16),
    "24 GB card": _with_card(32, 26, 24),
    "24 GB card, 16 GB of memory": _with_card(16, 11, 24),
}

BITS = {
    "IQ2_M": 2.9,
    "Q2_K": 3.12,
    "IQ3_XXS": 3.22,
    "Q3_K_M": 3.97,
    "IQ4_XS": 4.39,
    "Q4_K_M": 4.87,
    "Q5_K_M": 5.69,
    "Q6_K": 6.57,
    "Q8_0": 8.5,
    "BF16": 16,
}
"""A typical file of each quantization has this many bits a weight, with its tables and scales."""


def _shape(layers, width, queries, keys, inner, experts=0, used=0, vocabulary=151_936, tied=False):
    """Return the footprint of a model of this shape, at one byte for each weight."""
    feed_forward, table = 3 * width * inner * max(1, experts), width * vocabulary
    own = 2 * width * (queries + keys) + feed_forward
    layer = Layer(own, 4 * keys, 0, experts=feed_forward * bool(experts))
    activations = 4 * (3 * inner * max(1, used) + 4 * width)
    weights = layers * own + table * (1 if tied else 2)
    return Footprint(
        *("chat", 40_960, weights, [layer] * layers, vocabulary, activations, True),
        input_tables=0 if tied else table,
    )


SHAPES = {
    "Qwen3-0.6B": _shape(28, 1024, 2048, 1024, 3072, tied=True),
    "Qwen3-4B": _shape(36, 2560, 4096, 1024, 9728, tied=True),
    "Qwen3-8B": _shape(36, 4096, 4096, 1024, 12288),
    "Qwen3-14B": _shape(40, 5120, 5120, 1024, 17408),
    "Qwen3-32B": _shape(64, 5120, 8192, 1024, 25600),
    "Qwen3-30B-A3B": _shape(48, 2048, 4096, 512, 768, experts=128, used=8),
}
MINILM = Footprint(
    "embedding", 256, 25 * 10**6, [Layer(2 * 10**6, 0, 0)] * 6, 30_522, 24_576, False
)


def model(name):
    """Return the footprint of a name such as `Qwen3-8B:Q4_K_M`."""
    shape, _, quant = name.partition(":")
    return SHAPES[shape].with_weights(int(SHAPES[shape].weights * BITS[quant] / 8))
