"""Where a step's time goes, by timing each node of llama.cpp's graph, and the engine's own part."""

import argparse
import ctypes
import random
import time
from collections import Counter
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

from llama_cpp._ctypes_extensions import load_shared_library
from llama_cpp._ggml import libggml_base_path

import makeway
from benchmarks.__main__ import MODELS
from benchmarks.prompts import Prompts
from makeway.core.plan import Plan, Span
from makeway.llama import context
from makeway.llama.library import api
from makeway.llama.model import Model
from makeway.machine import usable_cores
from makeway.models.names import ModelName
from makeway.models.resolve import resolve

STREAMS, DEPTH = 16, 64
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


def engine(path: Path) -> None:
    process, inside, prompts = api.llama_process, 0.0, Prompts(0, None)

    def timed(*arguments: object) -> int:
        nonlocal inside
        begun = time.perf_counter()
        code = process(*arguments)
        inside += time.perf_counter() - begun
        return code

    with makeway.Engine(path, kv_tokens=2048) as running, patch.object(api, "llama_process", timed):
        for name, sampling in (("greedy", {"temperature": 0}), ("top_p", {"top_p": 0.9})):
            questions = [prompts.question() for _ in range(STREAMS)]
            inside, begun = 0.0, time.perf_counter()
            running.generate_batch(
                questions, priority="interactive", max_tokens=32, ignore_eos=True, **sampling
            )
            outside = 1 - inside / (time.perf_counter() - begun)
            print(f"  {STREAMS} chats, {name}: {outside:.1%} outside llama.cpp's steps", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.profile", description=__doc__)
    parser.add_argument("--model", action="append", help=f"default: {', '.join(MODELS)}")
    for name in parser.parse_args().model or MODELS:
        print(name)
        for measure in (kernels, engine):
            measure(resolve(ModelName.parse(name)))


if __name__ == "__main__":
    main()
