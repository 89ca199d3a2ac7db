"""Measure the kernels' multiply-adds a second, beside llama.cpp's and the machine's peak."""

import argparse
import ctypes
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import numpy as np
from gguf import GGMLQuantizationType as Type

from benchmarks.ggml import Graph, call, quantized
from makeway.llama import devices, kernels
from makeway.machine import usable_cores

TYPES = ["Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"]
TYPES += ["IQ4_NL", "IQ4_XS", "MXFP4"]
TOKENS = [1, 2, 4, 8, 16, 64, 512]
SIDE, MATRICES = 2048, 48
"""The square matrices are together far larger than a CPU's cache, as a model's weights are."""
HEADS, KV_HEADS, LAYERS = 16, 4, 8
STEPS = {
    "one token, 4,000 deep": (1, 1, 0, 4000),
    "8 tokens, 1,000 deep": (1, 8, 0, 1000),
    "a prompt of 512": (1, 512, 0, 0),
    "16 streams, 256 deep": (16, 1, 0, 256),
    "16 x 4 tokens on 768 shared": (16, 4, 768, 32),
}
"""These are the steps whose attention is timed.

The numbers count the sequences, the tokens of each sequence, the KV cells that all sequences share,
and the private KV cells of each sequence.
"""
_SETTLE = 0.02
"""A timing waits this many seconds, so that the other contender's threads stop spinning."""

Builder = Callable[[Graph], tuple[list[int], float]]
"""A builder returns a graph's nodes, and the number of multiply-adds that the nodes need."""

rng = np.random.default_rng(0)


def noise(*shape: int, dtype: type = np.float32) -> np.ndarray:
    return rng.standard_normal(shape, np.float32).astype(dtype)


def peak(device: int, threads: int, *, floats: bool) -> float:
    function = kernels.native().makeway_peak
    function.argtypes = [ctypes.c_void_p, ctypes.c_bool, ctypes.c_int]
    function.restype = ctypes.c_double

    def once() -> float:
        begun = time.perf_counter()
        done = sum(pool.map(lambda _: function(device, floats, 10**7), range(threads)))
        return done / (time.perf_counter() - begun)

    with ThreadPoolExecutor(threads) as pool:
        return max(once() for _ in range(10))


def matmuls(kind: Type, weights: np.ndarray, tokens: int) -> Builder:
    count, inputs = min(MATRICES, 1024 // tokens), noise(tokens, SIDE)

    def node(graph: Graph) -> int:
        matrix = graph.tensor(kind.value, (SIDE, SIDE), weights, weights=True)
        return call("mul_mat", graph.context, matrix, graph.tensor(0, (SIDE, tokens), inputs))

    return lambda graph: ([node(graph) for _ in range(count)], count * tokens * SIDE**2)


def attention(width: int, sequences: int, tokens: int, shared: int, private: int) -> Builder:
    """Build a step's attention as llama.cpp does, with a list of KV cells for each sequence."""
    length, pool = shared + private + tokens, shared + sequences * (private + tokens)
    columns = -(-length // 256) * 256
    seen = np.arange(columns) <= shared + private + np.arange(tokens)[:, None]
    mask = np.tile(np.where(seen, 0, -np.inf).astype(np.float16), (sequences, 1, 1))
    cells = np.full((sequences, columns), -1, np.int32)
    cells[:, :shared] = np.arange(shared)
    cells[:, shared:length] = np.arange(shared, pool).reshape(sequences, -1)
    cache = noise(pool, KV_HEADS * width, dtype=np.float16)
    queries = noise(sequences, tokens, HEADS, width)

    def build(graph: Graph) -> tuple[list[int], float]:
        def tensor(data: np.ndarray) -> int:
            kind = {"float32": Type.F32, "float16": Type.F16, "int32": Type.I32}[data.dtype.name]
            return graph.tensor(kind.value, data.shape[::-1], data)

        def cached() -> int:
            return call("reshape_3d", graph.context, tensor(cache), width, KV_HEADS, pool)

        def node() -> int:
            by_head = [
                call("permute", graph.context, source, 0, 2, 1, 3)
                for source in (tensor(queries), cached(), cached())
            ]
            return call(
                "flash_attn_ext_rows", graph.context, *by_head, *sight, width**-0.5, 0.0, 0.0
            )

        sight = tensor(mask[:, None]), tensor(cells)
        work = LAYERS * sequences * int(seen.sum()) * HEADS * 2 * width
        return [node() for _ in range(LAYERS)], work

    return build


def compare(builder: Builder, device: int, options: argparse.Namespace) -> str:
    def built(graph: Graph, *, repack: bool = False) -> float:
        nodes, work = builder(graph)
        graph.build(nodes, repack=repack)
        return work

    def timed(graph: Graph) -> float:
        time.sleep(_SETTLE)
        return graph.seconds()

    cpu = devices.cpu_device()
    with (
        Graph(device, options.threads) as ours,
        Graph(cpu, options.threads) as repacked,
        Graph(cpu, options.threads) as plain,
    ):
        work = built(ours)
        built(repacked, repack=True)
        if not repacked.is_supported:
            built(plain)
        theirs = repacked if repacked.is_supported else plain
        times = [(timed(ours), timed(theirs)) for _ in range(options.rounds)]
    rates = [work / median(side) / 1e9 for side in zip(*times, strict=True)]
    return f"{rates[0]:.0f} / {rates[1]:.0f}".rjust(12)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kernels", description=__doc__)
    parser.add_argument("--isa", choices=kernels.instruction_sets(), default=kernels.best())
    parser.add_argument("--type", action="append", choices=TYPES, help="default: all")
    parser.add_argument("--threads", type=int, default=usable_cores())
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    device = kernels.device(options.isa)
    integers, floats = (peak(device, options.threads, floats=f) / 1e9 for f in (False, True))
    print(
        f"Billions of multiply-adds a second: {options.isa} / llama.cpp; threads: {options.threads}"
    )
    print(f"\nMatmuls, by tokens. The peak is {integers:.0f}.")
    print(" " * 4, *(f"{tokens:12}" for tokens in TOKENS))
    for name in options.type or TYPES:
        weights = quantized(noise(SIDE, SIDE), Type[name].value)
        cells = (compare(matmuls(Type[name], weights, n), device, options) for n in TOKENS)
        print(name, *cells, flush=True)
    print(f"\nAttention, with heads of 64, 128 and 256. The peak is {floats:.0f}.")
    for name, step in STEPS.items():
        cells = (compare(attention(width, *step), device, options) for width in (64, 128, 256))
        print(f"{name:30}", *cells, flush=True)


if __name__ == "__main__":
    main()
