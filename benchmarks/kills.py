"""One job, while its engine, its server and its command are killed at random moments."""

import argparse
import csv
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from makeway.jobs.store import JobStore
from makeway.models.names import ModelName
from makeway.models.resolve import resolve
from makeway.server.record import running_server

MAKEWAY = [sys.executable, "-m", "makeway"]
_ROWS_FOR_A_KILL = 40
_PATIENCE = 120


def write_rows(path: Path, count: int) -> None:
    """An answer names its row, and is random, so that a finished row that ran again would show."""
    with path.open("w") as file:
        for number in range(count):
            body = {"prompt": f"{number}:", "regex": f"{number}-[0-9]{{4}}", "temperature": 2}
            line = {"custom_id": str(number), "url": "/v1/completions", "body": body}
            print(json.dumps(line), file=file)


def victims(command: subprocess.Popen[bytes]) -> dict[str, psutil.Process]:
    found = {}
    with suppress(psutil.Error):
        if command.poll() is None:
            found["command"] = psutil.Process(command.pid)
        if record := running_server():
            found["server"] = server = psutil.Process(record.pid)
            found |= dict(zip(["engine"], server.children(), strict=False))
    return found


def wait_for_a_moment(
    rng: random.Random, store: JobStore, command: subprocess.Popen[bytes]
) -> None:
    """Half of the kills come while rows finish, and half at any time, as during a start."""
    if rng.random() < 0.5:
        time.sleep(rng.uniform(0, 2))
        return
    before, deadline = sum(job.done for job in store.listed()), time.monotonic() + _PATIENCE
    while sum(job.done for job in store.listed()) == before and command.poll() is None:
        if time.monotonic() > deadline:
            sys.exit("The job stands still.")
        time.sleep(0.02)
    time.sleep(rng.uniform(0, 0.1))


def run(folder: Path, model: Path, kills: int) -> None:
    rng, store, count = random.Random(0), JobStore(folder), _ROWS_FOR_A_KILL * kills
    write_rows(folder / "in.jsonl", count)
    arguments = [*MAKEWAY, "batch", "in.jsonl", "-o", "out.csv", "-m", str(model)]
    stored: dict[int, str] = {}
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
            for job in store.listed():
                for position, _, result in store.results(job):
                    text = result.get("text")
                    if text and stored.setdefault(position, text) != text:
                        sys.exit(f"Row {position} was answered twice.")
        command.wait(3600)
        status = subprocess.run(arguments, cwd=folder, stderr=log, timeout=3600).returncode
    with (folder / "out.csv").open(newline="") as file:
        answers = [row["output"] for row in csv.DictReader(file)]
    print(f"{dict(killed)} kills; {count:,} rows, {len(stored):,} of them stored by the last kill")
    checks = {
        "every kill came during the job": killed.total() == kills and len(stored) < count,
        "the last command succeeded": not status,
        "each row has its own answer": [a.split("-")[0] for a in answers]
        == list(map(str, range(count))),
        "no stored answer changed": all(answers[at] == text for at, text in stored.items()),
        "the store is sound": store.database.query("PRAGMA integrity_check")[0][0] == "ok",
        "no command crashed": b"Traceback" not in (folder / "command.log").read_bytes(),
    }
    if failed := [name for name, holds in checks.items() if not holds]:
        sys.exit(f"The soak failed. Not true: {'; '.join(failed)}.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kills", description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--kills", type=int, default=200)
    options, _ = parser.parse_known_args()
    model = resolve(ModelName.parse(options.model))
    with tempfile.TemporaryDirectory() as folder:
        os.environ["MAKEWAY_HOME"] = folder
        try:
            run(Path(folder), model, options.kills)
        finally:
            subprocess.run([*MAKEWAY, "stop"], check=False)


if __name__ == "__main__":
    main()
