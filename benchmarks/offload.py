"""Time the weights that stay on the CPU beside a GPU: a layer's experts, and a dense layer.

For a step of 32 tokens or more, llama.cpp copies such weights to the GPU instead of computing
them. That pays if the bus carries more bytes of weights a second than the CPU gets through.
"""

import argparse
import time
from statistics import median

import numpy as np
from gguf import GGMLQuantizationType as Type

from benchmarks.ggml import Graph, call, quantized
from benchmarks.kernels import noise, rng
from makeway.llama import devices, kernels
from makeway.machine import usable_cores

TOKENS = [1, 16, 512]
WIDTH, EXPERT_ROWS, EXPERTS, USED_EXPERTS = 2048, 768, 128, 8
"""These sizes are those of Qwen3-30B-A3B."""
MATRICES = 6
_SETTLE = 0.05
"""A timing waits this many seconds, so that the other contender's threads stop spinning."""


def build(graph: Graph, weights: np.ndarray, chosen: np.ndarray | None, tokens: int) -> list[int]:
    """Return the matmul nodes. If `chosen` names no experts, each token uses all the weights."""
    nodes = []
    for _ in range(MATRICES):
        if chosen is None:
            matrix = graph.tensor(
                Type.Q4_K.value, (WIDTH, EXPERTS * EXPERT_ROWS), weights, weights=True
            )
            inputs = graph.tensor(0, (WIDTH, tokens), noise(tokens, WIDTH))
            nodes.append(call("mul_mat", graph.context, matrix, inputs))
        else:
            matrix = graph.tensor(
                Type.Q4_K.value, (WIDTH, EXPERT_ROWS, EXPERTS), weights, weights=True
            )
            inputs = graph.tensor(0, (WIDTH, 1, tokens), noise(tokens, WIDTH))
            ids = graph.tensor(Type.I32.value, (USED_EXPERTS, tokens), chosen)
            nodes.append(call("mul_mat_id", graph.context, matrix, inputs, ids))
    return nodes


def measure(weights: np.ndarray, tokens: int, *, is_dense: bool, threads: int, rounds: int) -> str:
    chosen = rng.random((tokens, EXPERTS)).argsort()[:, :USED_EXPERTS].astype(np.int32)
    used_share = 1 if is_dense else len(np.unique(chosen)) / EXPERTS

    def timed(graph: Graph) -> float:
        time.sleep(_SETTLE)
        return graph.seconds()

    with (
        Graph(kernels.device(kernels.best()), threads) as ours,
        Graph(devices.cpu_device(), threads) as theirs,
    ):
        for graph in (ours, theirs):
            nodes = build(graph, weights, None if is_dense else chosen, tokens)
            graph.build(nodes, repack=graph is theirs)
        times = [(timed(ours), timed(theirs)) for _ in range(rounds)]
    gigabytes = MATRICES * used_share * weights.nbytes / 1e9
    rates = [gigabytes / median(side) for side in zip(*times, strict=True)]
    return f"{rates[0]:.2f} / {rates[1]:.2f} ({median(b / a for a, b in times):.2f}x)".rjust(24)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.offload", description=__doc__)
    parser.add_argument("--threads", type=int, default=usable_cores())
    parser.add_argument("--rounds", type=int, default=7)
    options = vars(parser.parse_args())
    weights = np.tile(quantized(noise(EXPERT_ROWS, WIDTH), Type.Q4_K.value), EXPERTS)
    print(
        f"GB of Q4_K weights a second: {kernels.best()} / llama.cpp; threads: {options['threads']}"
    )
    print(" " * 8, *(f"{tokens:17} tokens" for tokens in TOKENS))
    for name in ("experts", "dense"):
        cells = (measure(weights, n, is_dense=name == "dense", **options) for n in TOKENS)
        print(f"{name:8}", *cells, flush=True)


if __name__ == "__main__":
    main()
