"""Compare the speed of steps with this machine's limits, and with llama.cpp's kernels.

A step takes at least as long as its multiply-adds take at the peak rates, and at least as long as
it takes to read the step's bytes once.
"""

import argparse
import ctypes
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cache
from pathlib import Path
from statistics import median

import numpy as np
from gguf import GGUFReader

from benchmarks.kernels import peak
from benchmarks.models import MODEL_HELP, MODELS, model_path
from makeway.core.plan import Copy, Cut, Plan, Span
from makeway.llama import kernels
from makeway.llama.model import Model
from makeway.llama.runner import LlamaRunner
from makeway.machine import usable_cores

STREAMS = 16
SHAPES = {"one stream": (1, 1), "16 streams": (STREAMS, 1), "a prompt": (1, 256)}
"""Each shape has a number of sequences, and the number of tokens in each sequence."""
_LEAST_SECONDS = 0.3
_SETTLE = 0.1
"""A timing waits this many seconds, so that the other contender's threads stop spinning."""
_PART_BYTES = 2**28


@cache
def _memory(threads: int) -> list[np.ndarray]:
    """Return a buffer for each thread to read.

    `main` calls this before it loads any model, while huge pages are still available.
    """
    return [np.ones(_PART_BYTES, np.uint8) for _ in range(threads)]


def bandwidth(device: int, threads: int) -> float:
    read, size, parts = kernels.native().makeway_read, _PART_BYTES, _memory(threads)
    read.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]

    def once(streams: int) -> float:
        begun = time.perf_counter()
        list(pool.map(lambda part: read(device, part.ctypes.data, size, streams), parts))
        return threads * size / (time.perf_counter() - begun)

    with ThreadPoolExecutor(threads) as pool:
        return max(median(once(streams) for _ in range(5)) for streams in (1, 2, 4, 8))


class Needs:
    def __init__(self, path: Path, model: Model, runner: LlamaRunner) -> None:
        def number(key: str) -> int:
            return int(model.metadata(f"{model.architecture}.{key}") or 0)

        tensors = {tensor.name: tensor for tensor in GGUFReader(path).tensors}
        embeddings = tensors.pop("token_embd.weight")
        self._output = tensors.pop("output.weight", embeddings)
        self._layers = [tensor for tensor in tensors.values() if len(tensor.shape) > 1]
        self._share_used = number("expert_used_count") / (number("expert_count") or 1)
        self._for_a_cell = sum(
            2 * int(tensor.shape[0]) for name, tensor in tensors.items() if "attn_output" in name
        )
        self._cell_bytes = runner.capabilities.token_bytes
        self._state_bytes = runner.capabilities.state_bytes

    def of(self, sequences: int, length: int, depth: int) -> tuple[float, float, float]:
        """Return a step's integer multiply-adds, float multiply-adds and bytes of memory traffic.

        The count of bytes assumes that each token chooses its experts at random.
        """
        tokens = sequences * length
        integers, size = sequences * self._output.n_elements, self._output.n_bytes
        for tensor in self._layers:
            share = self._share_used if len(tensor.shape) == 3 else 1
            integers += tokens * share * tensor.n_elements
            size += (1 - (1 - share) ** tokens) * tensor.n_bytes
        floats = tokens * (depth + (length + 1) / 2) * self._for_a_cell
        size += 2 * sequences * self._state_bytes  # A recurrent state is read and written.
        return integers, floats, size + (depth + tokens) * self._cell_bytes


def tokens(count: int) -> list[int]:
    return random.choices(range(300, 9000), k=count)


def step_seconds(runner: LlamaRunner, sequences: int, length: int, depth: int) -> float:
    times: list[float] = []
    time.sleep(_SETTLE)
    while sum(times) < _LEAST_SECONDS:
        spans = [Span(slot, depth, tokens(length), 1) for slot in range(sequences)]
        moves = [Cut(slot, 0) for slot in range(STREAMS)]
        moves += [Copy(STREAMS, span.slot, depth) for span in spans]
        outcome = runner.run(Plan(moves, spans))
        if length == 1 and not runner.capabilities.cut_limit:
            # Until its second step, a stream shares its recurrent state with the others.
            outcome = runner.run(Plan(spans=[replace(span, start=depth + 1) for span in spans]))
        times.append(outcome.seconds)
    return median(times)


def measure(path: Path, options: argparse.Namespace) -> None:
    device, threads, depth = kernels.device(kernels.best()), usable_cores(), options.depth
    with ExitStack() as stack:
        runners = []
        for instruction_set in (None, kernels.best()):
            model = stack.enter_context(closing(Model(path, mmap=False, kernels=instruction_set)))
            settings = {"slots": STREAMS + 1, "threads": threads, "kv_type": options.kv_type}
            runner = stack.enter_context(closing(LlamaRunner(model, cells=depth + 512, **settings)))
            for start in range(0, depth, 512):
                runner.run(Plan(spans=[Span(STREAMS, start, tokens(min(512, depth - start)), 1)]))
            runners.append(runner)
        needs = Needs(path, model, runner)
        rates = [peak(device, threads, floats=floats) for floats in (False, True)]
        print(f"  peaks: {rates[0] / 1e9:.0f} and {rates[1] / 1e9:.0f} billion multiply-adds/s")
        for name, shape in SHAPES.items():
            integers, floats, size = needs.of(*shape, depth)
            arithmetic, rounds = integers / rates[0] + floats / rates[1], []
            for _ in range(options.rounds):
                theirs, ours = (step_seconds(side, *shape, depth) for side in runners)
                rounds.append((ours, theirs / ours, bandwidth(device, threads)))
            seconds, ratio, reading = map(median, zip(*rounds, strict=True))
            least, limit = max((arithmetic, "arithmetic"), (size / reading, "memory"))
            print(
                f"  {name}: {shape[0] * shape[1] / seconds:.1f} tokens/s, {ratio:.2f}x, "
                f"{least / seconds:.0%} of the limit of {limit} ({reading / 1e9:.1f} GB/s)",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.limits", description=__doc__)
    parser.add_argument("--model", action="append", help=MODEL_HELP)
    parser.add_argument("--depth", type=int, default=64, help="tokens that all sequences share")
    parser.add_argument("--kv-type", default="f16")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    _memory(usable_cores())
    for name in options.model or MODELS:
        print(name)
        measure(model_path(name), options)


if __name__ == "__main__":
    main()
