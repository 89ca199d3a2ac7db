"""Measure speed and perplexity for a model's quantizations, on our kernels and llama.cpp's."""

import argparse
import math
import time
from contextlib import ExitStack, closing
from itertools import product
from statistics import fmean, median

from benchmarks.prompts import Prompts
from makeway.core.decode.sampler import log_probabilities
from makeway.core.plan import Plan, Span
from makeway.llama import kernels
from makeway.llama.model import Model
from makeway.llama.runner import LlamaRunner
from makeway.llama.vocabulary import Vocabulary
from makeway.machine import usable_cores
from makeway.models.names import ModelName
from makeway.models.resolve import resolve

QUANTS = ["F16", "Q8_0", "Q4_K_M", "Q4_0"]
PASSAGES, RUN = 8, 64


def surprises(runner: LlamaRunner, tokens: list[int]) -> list[float]:
    runner.reset()
    found = []
    for start in range(0, len(tokens) - 1, RUN):
        part = tokens[:-1][start : start + RUN]
        rows = runner.run(Plan(spans=[Span(0, start, part, len(part))])).logits
        found += [-log_probabilities(r)[t] for r, t in zip(rows, tokens[start + 1 :], strict=False)]
    return found


def perplexity(runner: LlamaRunner, texts: list[list[int]]) -> float:
    return math.exp(fmean(surprise for text in texts for surprise in surprises(runner, text)))


def speed(runner: LlamaRunner, sequences: int, tokens: int, steps: int) -> float:
    runner.reset()
    begun = time.perf_counter()
    for step in range(steps):
        runner.run(
            Plan(spans=[Span(n, step * tokens, [500] * tokens, 1) for n in range(sequences)])
        )
    return sequences * tokens * steps / (time.perf_counter() - begun)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.quants", description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--quant", action="append", help=f"default: {', '.join(QUANTS)}")
    parser.add_argument("--rounds", type=int, default=5, help="of timing; 0 for perplexity alone")
    options = parser.parse_args()
    shapes = {"one stream": (1, 1, 24), "16 streams": (16, 1, 4), "a prompt": (1, 128, 1)}
    with ExitStack() as stack:
        runners, sizes = {}, {}
        for quant, instruction_set in product(options.quant or QUANTS, (kernels.best(), None)):
            path = resolve(ModelName.parse(f"{options.model}:{quant}"))
            model = stack.enter_context(closing(Model(path, mmap=False, kernels=instruction_set)))
            runner = LlamaRunner(model, cells=1024, slots=16, threads=usable_cores())
            key = f"{quant}, {instruction_set or 'llama.cpp'}"
            runners[key], sizes[key] = stack.enter_context(closing(runner)), path.stat().st_size
        passages = [Prompts(number, None).passage() for number in range(PASSAGES)]
        texts = [Vocabulary(model).encode(text, at_start=True) for text in passages]
        speeds = {key: {name: [] for name in shapes} for key in runners}
        for name, shape in list(shapes.items()) * options.rounds:
            for key, runner in runners.items():
                speeds[key][name].append(speed(runner, *shape))
        print(f"Perplexity on {sum(map(len, texts))} tokens; speeds in tokens/s")
        for key, runner in runners.items():
            shown = [f"{name} {median(rates):.1f}" for name, rates in speeds[key].items() if rates]
            quality = f"perplexity {perplexity(runner, texts):.3f}"
            print(f"{key}: {sizes[key] / 1e6:.0f} MB", quality, *shown, sep=", ", flush=True)


if __name__ == "__main__":
    main()
