"""Where a step's time goes, by timing each node of llama.cpp's graph, and the engine's own part."""

import argparse
import ctypes
import random
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest.mock import patch

from llama_cpp._ctypes_extensions import load_shared_library
from llama_cpp._ggml import libggml_base_path

import makeway
from benchmarks.__main__ import MODELS
from benchmarks.prompts import Prompts
from makeway.core.drafter import Drafter
from makeway.core.plan import Plan, Span
from makeway.core.sampler import Sampler
from makeway.llama import context
from makeway.llama.library import api
from makeway.llama.model import Model
from makeway.machine import usable_cores
from makeway.models.names import ModelName
from makeway.models.resolve import resolve

STREAMS, DEPTH, STORIES = 16, 64, 6
_KINDS = {b"MUL_MAT": "matrix products", b"FLASH_ATTN_EXT": "attention"}


class NodeTimer:
    def __init__(self) -> None:
        self.seconds: Counter[str] = Counter()
        self.callback = api.ggml_backend_sched_eval_callback(self._on_node)
        self._operation = load_shared_library("ggml-base", libggml_base_path).ggml_op_desc
        self._operation.argtypes, self._operation.restype = [ctypes.c_void_p], ctypes.c_char_p
        self._begun = 0.0

    def _on_node(self, node: int, is_before: bool, _: int) -> bool:
        now = time.perf_counter()
        if not is_before:
            self.seconds[_KINDS.get(self._operation(node), "the rest")] += now - self._begun
        self._begun = time.perf_counter()
        return True

    def report(self, title: str, tokens: int) -> None:
        total = self.seconds.total()
        shares = ", ".join(f"{k} {v / total:.0%}" for k, v in self.seconds.most_common())
        print(f"  {title}: {1000 * total / tokens:.1f} ms a token; {shares}", flush=True)
        self.seconds.clear()


def kernels(path: Path) -> None:
    def tokens(count: int) -> list[int]:
        return random.choices(range(300, 9000), k=count)

    timer = NodeTimer()
    sizes = {"cells": 2048, "step_tokens": 512, "threads": usable_cores(), "n_seq_max": STREAMS}
    with (
        closing(Model(path, mmap=False)) as model,
        closing(context.Context(model, **sizes, cb_eval=timer.callback)) as llama,
    ):
        for start in (0, 256):
            llama.step(Plan(spans=[Span(0, start, tokens(256), 0)]))
        timer.report("a prompt of 512 tokens", 512)
        api.llama_memory_clear(llama.memory, False)
        for slot in range(STREAMS):
            llama.step(Plan(spans=[Span(slot, 0, tokens(DEPTH), 0)]))
        timer.seconds.clear()
        for position in range(DEPTH, DEPTH + 8):
            llama.step(Plan(spans=[Span(slot, position, tokens(1), 1) for slot in range(STREAMS)]))
        timer.report(f"{STREAMS} streams, {DEPTH} tokens deep", 8 * STREAMS)


@contextmanager
def timing(owner: object, name: str) -> Iterator[list[tuple[float, Any]]]:
    """The seconds and the last argument of each call."""
    function, calls = getattr(owner, name), []

    def timed(*arguments: object) -> object:
        begun = time.perf_counter()
        returned = function(*arguments)
        calls.append((time.perf_counter() - begun, arguments[-1]))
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
    """Sampled stories repeat little. Their plain steps show what no drafts would have cost."""
    spent = plain = 0.0
    for seed in range(STORIES):
        with (
            timing(context.Context, "step") as steps,
            timing(Drafter, "guesses") as guessing,
            timing(Drafter, "worthwhile") as weighing,
        ):
            story = engine.generate(prompts.question(), max_tokens=128, ignore_eos=True, seed=seed)
        start = story.metrics.prompt_tokens
        steps = [(seconds, plan) for seconds, plan in steps if plan.spans[0].start >= start]
        single = fmean(seconds for seconds, plan in steps if len(plan.spans[0].tokens) == 1)
        spent += total(steps + guessing + weighing)
        plain += single * (story.metrics.tokens - 1)
    print(f"  {STORIES} sampled stories: {spent / plain - 1:+.1%} time with drafts", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.profile", description=__doc__)
    parser.add_argument("--model", action="append", help=f"default: {', '.join(MODELS)}")
    for name in parser.parse_args().model or MODELS:
        print(name)
        path, prompts = resolve(ModelName.parse(name)), Prompts(0, None)
        kernels(path)
        with makeway.Engine(path, kv_tokens=2048) as engine:
            outside_llama(engine, prompts)
            missed_drafts(engine, prompts)


if __name__ == "__main__":
    main()
