"""Show how a step's time divides among the kinds of graph node, and what the engine adds."""

import argparse
import ctypes
import random
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest.mock import patch

import makeway
from benchmarks.models import MODEL_HELP, MODELS, model_path
from benchmarks.prompts import Prompts
from makeway.core.decode.drafter import Drafter
from makeway.core.decode.sampler import Sampler
from makeway.core.plan import Copy, Cut, Plan, Span
from makeway.llama import context, kernels
from makeway.llama.library import api
from makeway.llama.model import Model
from makeway.llama.runner import LlamaRunner
from makeway.machine import usable_cores

STREAMS, DEPTH, STORIES = 16, 64, 6
_KINDS = ("matmuls", "attention", "recurrence", "lookups", "chains", "rows", "other nodes")
"""These names are in the order of `Kind` in kernels/src/ggml/executor.h."""


@contextmanager
def profiled(instruction_set: str) -> Iterator[dict[str, float]]:
    """Yield a dict that gets, on exit, the seconds that our kernels spent on each kind of node."""
    device = ctypes.c_void_p(kernels.device(instruction_set))
    spent = (ctypes.c_double * len(_KINDS))()
    seconds: dict[str, float] = {}
    kernels.native().makeway_profile(device, spent)
    try:
        yield seconds
    finally:
        kernels.native().makeway_profile(device, None)
        seconds.update(zip(_KINDS, spent, strict=True))


def nodes(path: Path) -> None:
    def tokens(count: int) -> list[int]:
        return random.choices(range(300, 9000), k=count)

    def report(title: str, plans: list[Plan]) -> None:
        with profiled(kernels.best()) as seconds:
            whole = sum(runner.run(plan).seconds for plan in plans)
        parts = {kind: seconds[kind] for kind in _KINDS[:3]}
        parts |= {"other nodes": sum(seconds.values()) - sum(parts.values())}
        parts |= {"outside the graph": whole - sum(parts.values())}
        count = sum(len(span.tokens) for plan in plans for span in plan.spans)
        shares = ", ".join(f"{kind} {part / whole:.0%}" for kind, part in parts.items())
        print(f"  {title}: {1000 * whole / count:.2f} ms a token; {shares}", flush=True)

    def streams(count: int, depth: int, width: int = 1) -> list[Plan]:
        starts = range(depth, depth + 8 * width, width)
        return [
            Plan(spans=[Span(n, start, tokens(width), 1) for n in range(count)]) for start in starts
        ]

    with (
        closing(Model(path, kernels=kernels.best())) as model,
        closing(LlamaRunner(model, cells=2048, slots=STREAMS, threads=usable_cores())) as runner,
    ):
        report("a prompt of 512 tokens", streams(1, 0, 64))
        runner.run(Plan([Copy(0, slot, 512) for slot in range(1, STREAMS)]))
        report("one stream, 512 tokens deep", streams(1, 512))
        runner.run(Plan([Cut(0, 0), Copy(1, 0, 512)]))
        report(f"{STREAMS} x 4 tokens on 512 shared ones", streams(STREAMS, 512, 4))
        runner.reset()
        for slot in range(STREAMS):
            runner.run(Plan(spans=[Span(slot, 0, tokens(DEPTH), 0)]))
        report(f"{STREAMS} streams, {DEPTH} tokens deep", streams(STREAMS, DEPTH))


@contextmanager
def timing(owner: object, name: str) -> Iterator[list[tuple[float, Any]]]:
    """Patch a function, and yield a list that collects the seconds and arguments of each call."""
    function, calls = getattr(owner, name), []

    def timed(*arguments: object) -> object:
        begun = time.perf_counter()
        returned = function(*arguments)
        calls.append((time.perf_counter() - begun, arguments))
        return returned

    with patch.object(owner, name, timed):
        yield calls


def total(calls: list[tuple[float, Any]]) -> float:
    return sum(seconds for seconds, _ in calls)


def outside_llama(engine: makeway.Engine, prompts: Prompts) -> None:
    for name, sampling in (("greedy", {"temperature": 0}), ("top_p", {"top_p": 0.9})):
        questions, begun = [prompts.question() for _ in range(STREAMS)], time.perf_counter()
        with timing(api, "llama_process") as steps, timing(Sampler, "choose") as choices:
            engine.generate_batch(
                questions, priority="interactive", max_tokens=32, ignore_eos=True, **sampling
            )
        seconds = time.perf_counter() - begun
        outside, sampler = 1 - total(steps) / seconds, total(choices) / seconds
        print(f"  {STREAMS} chats, {name}: {outside:.1%} outside llama.cpp's steps", end="")
        print(f", {sampler:.1%} in the sampler", flush=True)


def missed_drafts(engine: makeway.Engine, prompts: Prompts) -> None:
    """Measure what drafts cost on sampled stories, which repeat little, so that most drafts miss.

    The steps that had no draft show how long a story would have taken with no drafts at all.
    """
    spent = plain = 0.0
    for seed in range(STORIES):
        with (
            timing(context.Context, "step") as steps,
            timing(Drafter, "guesses") as guessing,
            timing(Drafter, "worthwhile") as weighing,
        ):
            story = engine.generate(prompts.question(), max_tokens=128, ignore_eos=True, seed=seed)
        start = story.metrics.prompt_tokens
        steps = [(took, plan) for took, (_, plan, *_) in steps if plan.spans[0].start >= start]
        single = fmean(seconds for seconds, plan in steps if len(plan.spans[0].tokens) == 1)
        spent += total(steps + guessing + weighing)
        plain += single * (story.metrics.tokens - 1)
    print(f"  {STORIES} sampled stories: {spent / plain - 1:+.1%} time with drafts", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.profile", description=__doc__)
    parser.add_argument("--model", action="append", help=MODEL_HELP)
    parser.add_argument("--nodes-only", action="store_true", help="leave out the engine's part")
    options = parser.parse_args()
    for name in options.model or MODELS:
        print(name)
        path, prompts = model_path(name), Prompts(0, None)
        nodes(path)
        if options.nodes_only:
            continue
        with makeway.Engine(path, kv_tokens=2048, draft="off") as engine:
            outside_llama(engine, prompts)
            missed_drafts(engine, prompts)


if __name__ == "__main__":
    main()
