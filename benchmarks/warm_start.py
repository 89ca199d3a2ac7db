"""Measure what `--cache-dir` gains and costs: `python -m benchmarks.warm_start`.

Each round asks about a new long text, restarts the server, and asks again about the same text.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.prompts import Prompts
from benchmarks.servers import Answer, Server, started
from makeway.models.names import ModelName
from makeway.models.resolve import resolve


def ask(server: Server, *texts: str) -> Answer:
    roles = ["system", "user"][-len(texts) :]
    turns = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=True)]
    return server.chat(turns, max_tokens=4, ignore_eos=True)


def drop_from_memory(folder: Path) -> None:
    for path in folder.glob("kv/*"):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.warm_start", description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--sentences", type=int, default=428)
    parser.add_argument("--rounds", type=int, default=3)
    options, rounds = parser.parse_args(), []
    serve = [sys.executable, "-m", "makeway", "serve", str(resolve(ModelName.parse(options.model)))]
    for number in range(options.rounds):
        text = Prompts(number, None).prose(options.sentences)
        with tempfile.TemporaryDirectory() as folder:
            with started([*serve, "--cache-dir", folder]) as server:
                # This chat leaves a cached prefix, so that both timed short chats find one.
                ask(server, "Name a colour.")
                cold = ask(server, text, "What is this about?")
                time.sleep(0.01)
                writing = ask(server, "Name a fruit.")
                server.settle()
                idle = ask(server, "Name a river.")
            drop_from_memory(Path(folder))
            with started([*serve, "--cache-dir", folder]) as server:
                warm = ask(server, text, "Who wrote this?")
        rounds.append([answer.first_token for answer in (cold, warm, writing, idle)])
    times = [median(column) for column in zip(*rounds, strict=True)]
    print(
        f"{cold.prompt_tokens} tokens: first token cold {times[0]:.2f} s, warm {times[1]:.2f} s,",
        f"ratio {median(row[0] / row[1] for row in rounds):.1f};",
        f"a short chat while it is written {1000 * times[2]:.0f} ms, idle {1000 * times[3]:.0f} ms",
    )


if __name__ == "__main__":
    main()
