"""Time the start of makeway and llama-server, and what `makeway run` adds to a first token."""

import argparse
import subprocess
import sys
import time
from statistics import median

from benchmarks.peer import llama_server
from benchmarks.servers import started
from benchmarks.workloads import ask
from makeway.models.names import ModelName
from makeway.models.resolve import resolve

MAKEWAY = [sys.executable, "-m", "makeway"]
QUESTION = "Say hello."


def first_printed(port: int) -> float:
    command = [*MAKEWAY, "run", QUESTION, "--max-tokens", "4", "--server", f"127.0.0.1:{port}"]
    quiet, begun = subprocess.DEVNULL, time.perf_counter()
    with subprocess.Popen(command, stdin=quiet, stdout=subprocess.PIPE, stderr=quiet) as run:
        assert run.stdout.read(1), "`makeway run` printed nothing."
        seconds = time.perf_counter() - begun
        run.stdout.read()
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.start", description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rounds", type=int, default=5)
    options, rounds = parser.parse_args(), []
    model = str(resolve(ModelName.parse(options.model)))
    for _ in range(options.rounds):
        with started([str(llama_server()), "-m", model, "-c", "8192", "-lm", "none"]) as peer:
            pass
        with started([*MAKEWAY, "serve", model, "--kv-tokens", "8192"]) as server:
            first_token = [ask(server, QUESTION, 4).first_token for _ in range(2)][-1]
            ready = server.ready_after, peer.ready_after, server.ready_after / peer.ready_after
            rounds.append((*ready, first_printed(server.port) - first_token))
    ours, theirs, ratio, added = map(median, zip(*rounds, strict=True))
    print(f"Ready after {ours:.2f} s, and llama-server after {theirs:.2f} s: {ratio:.1f}x.")
    print(f"`makeway run` prints {1000 * added:.0f} ms after the server's own first token.")


if __name__ == "__main__":
    main()
