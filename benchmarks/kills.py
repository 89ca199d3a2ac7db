"""Run a job while its engine, its server and its command are killed at random moments.

The job's output must equal that of an undisturbed run, byte for byte.
"""

import argparse
import csv
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from benchmarks.prompts import Prompts
from makeway.jobs.store.answers import Answers
from makeway.jobs.store.jobs import JobStore
from makeway.models.names import ModelName
from makeway.models.resolve import resolve
from makeway.server.record import running_server

MAKEWAY = [sys.executable, "-m", "makeway"]
_ROWS_FOR_A_KILL = 40
_PATIENCE = 120
_QUESTION = [
    *(
        "--prompt",
        "What is this about? {text}",
        "--confidence",
        "--temperature",
        "1",
        "--seed",
        "1",
    ),
    *("--choice", "people", "--choice", "places", "--choice", "something else"),
]


@contextmanager
def fresh_home(count: int) -> Iterator[Path]:
    """Make a home with no server and no stored answers, and put a table of `count` rows there."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["MAKEWAY_HOME"] = folder
        prompts = Prompts(0, None)
        with Path(folder, "in.csv").open("w", newline="") as file:
            rows = ([f"{number}. {prompts.prose(1)}"] for number in range(count))
            csv.writer(file).writerows([["text"], *rows])
        try:
            yield Path(folder)
        finally:
            subprocess.run([*MAKEWAY, "stop"], check=False)


def victims(command: subprocess.Popen[bytes]) -> dict[str, psutil.Process]:
    found = {}
    with suppress(psutil.Error):
        if command.poll() is None:
            found["command"] = psutil.Process(command.pid)
        if record := running_server():
            found["server"] = server = psutil.Process(record.pid)
            if children := server.children():
                found["engine"] = children[0]
    return found


def wait_for_a_moment(
    rng: random.Random, store: JobStore, command: subprocess.Popen[bytes]
) -> None:
    """Sleep until the next kill is due.

    Half of the kills come just after rows have finished. The others come at any time, such as
    during a start.
    """
    if rng.random() < 0.5:
        time.sleep(rng.uniform(0, 2))
        return
    before, deadline = sum(job.done for job in store.listed()), time.monotonic() + _PATIENCE
    while sum(job.done for job in store.listed()) == before and command.poll() is None:
        if time.monotonic() > deadline:
            sys.exit("The job stands still.")
        time.sleep(0.02)
    time.sleep(rng.uniform(0, 0.1))


def run_with_kills(folder: Path, arguments: list[str], kills: int) -> dict[str, bool]:
    """Run the job with kills. Return the name of each check, and whether the check passed."""
    rng, store, count = random.Random(0), JobStore(folder), _ROWS_FOR_A_KILL * kills
    killed, command = Counter[str](), None
    with (folder / "command.log").open("wb") as log:
        for _ in range(10 * kills):
            if command is None or command.poll() is not None:
                command = subprocess.Popen(arguments, cwd=folder, stderr=log)
            if killed.total() == kills:
                break
            wait_for_a_moment(rng, store, command)
            name = rng.choice(["engine", "server", "command"])
            with suppress(KeyError, psutil.NoSuchProcess):
                victims(command)[name].kill()
                killed[name] += 1
        stored = sum(job.done for job in store.listed())
        command.wait(3600)
        status = subprocess.run(arguments, cwd=folder, stderr=log, timeout=3600).returncode
    print(f"{dict(killed)} kills; {count:,} rows, {stored:,} of them stored by the last kill")
    return {
        "every kill came during the job": killed.total() == kills and stored < count,
        "the last command succeeded": not status,
        "the store is sound": store.database.query("PRAGMA integrity_check")[0][0] == "ok",
        "no command crashed": b"Traceback" not in (folder / "command.log").read_bytes(),
    }


def exact_results(folder: Path) -> list[object]:
    """Return the results as they are stored, which may have more digits than the output."""
    store = JobStore(folder)
    return [result for job in store.listed() for _, _, result in Answers(store, job)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kills", description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--kills", type=int, default=200)
    options, _ = parser.parse_known_args()
    model = resolve(ModelName.parse(options.model))
    arguments = [*MAKEWAY, "batch", "in.csv", *_QUESTION, "-o", "out.csv", "-m", str(model)]
    count = _ROWS_FOR_A_KILL * options.kills
    with fresh_home(count) as folder:
        subprocess.run(arguments, cwd=folder, check=True, timeout=7200)
        output, results = (folder / "out.csv").read_bytes(), exact_results(folder)
    with fresh_home(count) as folder:
        checks = run_with_kills(folder, arguments, options.kills)
        checks["the output is the undisturbed run's"] = (folder / "out.csv").read_bytes() == output
        checks["the stored results are the undisturbed run's"] = exact_results(folder) == results
    if failed := [name for name, holds in checks.items() if not holds]:
        sys.exit(f"The soak failed. Not true: {'; '.join(failed)}.")
    print(f"All {len(results):,} labels and confidences are those of the undisturbed run.")


if __name__ == "__main__":
    main()
