"""Compare vLLM alone with vLLM as makeway's back end."""

import argparse
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from statistics import median
from typing import Any

from benchmarks.prompts import Prompts
from benchmarks.servers import Answer, Server, started
from benchmarks.workloads import Figures, ask, batch_row, flood, many_chats

CLIENTS = 32


class BareVllm(Server):
    def chat(self, messages: list[dict[str, str]], patience: float = 600, **fields: Any) -> Answer:
        """Chat with vLLM's priorities, which are the best that its clients can do for a chat."""
        priority = 10 if fields.pop("service_tier", None) == "flex" else 0
        return super().chat(messages, patience, priority=priority, **fields)


def throughput(server: Server, prompts: Prompts) -> Figures:
    chats = many_chats(server, prompts)["tokens/s"]
    begun, rows = time.perf_counter(), [prompts.fork() for _ in range(CLIENTS)]
    with ThreadPoolExecutor(CLIENTS) as threads:
        list(threads.map(lambda forked: batch_row(server, forked, 0), rows))
    return {"16 chats, tokens/s": chats, "batch, rows/s": CLIENTS / (time.perf_counter() - begun)}


def first_tokens(server: Server, prompts: Prompts, seconds: float) -> Figures:
    idle = [ask(server, prompts.question(), 2).first_token for _ in range(5)]
    busy = []
    with flood(server, prompts, CLIENTS):
        deadline = time.perf_counter() + seconds
        while time.perf_counter() < deadline:
            time.sleep(prompts.random.uniform(1, 3))
            busy.append(ask(server, prompts.question(), 2).first_token)
    return {
        "first token when idle, median s": median(idle),
        "first token in a flood, median s": median(busy),
        "first token in a flood, worst s": max(busy),
        "chats answered": len(busy),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.vllm", description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--flood-seconds", type=float, default=75)
    options, for_both = parser.parse_known_args()
    os.environ["VLLM_NO_USAGE_STATS"] = "1"
    alone = [os.environ.get("MAKEWAY_VLLM", "vllm"), "serve", options.model, *for_both]
    ours = [sys.executable, "-m", "makeway", "serve", options.model, "--backend", "vllm"]
    with ExitStack() as stack:
        servers = [
            stack.enter_context(started([*ours, "--", *for_both])),
            stack.enter_context(started([*alone, "--scheduling-policy", "priority"], BareVllm)),
        ]
        runs: list[list[Figures]] = [[], []]
        for server in servers:
            batch_row(server, Prompts(-1, None), 0)
        for number in range(options.rounds):
            for index in (0, 1)[:: -1 if number % 2 else 1]:
                runs[index].append(throughput(servers[index], Prompts(number, None)))
                print(("makeway", "alone")[index], runs[index][-1], file=sys.stderr)
        figures = [
            {name: median(run[name] for run in rounds) for name in rounds[0]}
            | first_tokens(server, Prompts(99, None), options.flood_seconds)
            for server, rounds in zip(servers, runs, strict=True)
        ]
    print(f"{'':36}{'makeway':>10}{'alone':>10}{'ratio':>8}")
    for name, value in figures[0].items():
        print(f"{name:36}{value:10.4g}{figures[1][name]:10.4g}{value / figures[1][name]:8.2f}")


if __name__ == "__main__":
    main()
