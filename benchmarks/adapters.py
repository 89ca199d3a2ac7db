"""Measure how much LoRA adapters slow chats down: `python -m benchmarks.adapters`.

The adapters have random weights of rank 16, on the four attention matrices of every layer.
"""

import argparse
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from gguf import GGUFReader

from benchmarks.peer import llama_server
from benchmarks.prompts import Prompts
from benchmarks.servers import Server, started
from benchmarks.workloads import ask
from makeway.machine import usable_cores
from makeway.models.names import ModelName
from makeway.models.resolve import resolve
from tests.support.tiny import write_adapter

NAMES = ("one", "two")
CASES = {
    "one chat, no adapter": [None],
    "one chat, an adapter": ["one"],
    "four chats, one adapter": ["one"] * 4,
    "four chats, two adapters": [*NAMES] * 2,
}


def speed(server: Server, prompts: Prompts, adapters: list[str | None], *, is_peer: bool) -> float:
    def chat(question: str, name: str | None) -> int:
        scales = [
            {"id": index, "scale": float(adapter == name)} for index, adapter in enumerate(NAMES)
        ]
        fields = {"lora": scales} if is_peer else {"model": name or "base"}
        return ask(server, question, 64, **fields).tokens

    questions, begun = [prompts.question() for _ in adapters], time.perf_counter()
    with ThreadPoolExecutor(len(adapters)) as clients:
        return sum(clients.map(chat, questions, adapters)) / (time.perf_counter() - begun)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.adapters", description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    model = resolve(ModelName.parse(options.model))
    shapes = {
        tensor.name.removesuffix(".weight"): tuple(map(int, tensor.shape[::-1]))
        for tensor in GGUFReader(model).tensors
        if tensor.name.split(".")[-2] in ("attn_q", "attn_k", "attn_v", "attn_output")
    }
    ours = [sys.executable, "-m", "makeway", "serve", f"base={model}", "--no-mmap"]
    theirs = [str(llama_server()), "-m", str(model), "-t", str(usable_cores()), "-np", "4"]
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{name}.gguf") for name in NAMES]
        for seed, file in enumerate(files):
            write_adapter(file, seed, shapes=shapes, rank=16, alpha=0.5)
            ours += ["--lora", f"{file.stem}={file}"]
        theirs += ["-lm", "none", "--lora", ",".join(map(str, files))]
        with started(ours) as first, started(theirs) as second:
            print(f"{'tokens/s':28}{'makeway':>10}{'peer':>10}{'ratio':>8}")
            for title, adapters in CASES.items():
                rounds = [
                    [
                        speed(s, Prompts(n, None), adapters, is_peer=s is second)
                        for s in (first, second)
                    ]
                    for n in range(options.rounds)
                ]
                our_speed, peer_speed = map(median, zip(*rounds, strict=True))
                ratio = median(a / b for a, b in rounds)
                print(f"{title:28}{our_speed:10.1f}{peer_speed:10.1f}{ratio:8.2f}")


if __name__ == "__main__":
    main()
