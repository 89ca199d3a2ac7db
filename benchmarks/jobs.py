"""Measure the overhead of a job: `python -m benchmarks.jobs`.

One part runs jobs without a model, to show how time and memory grow with the number of rows. The
other part compares a job on a real model with the same requests sent straight to the engine.
"""

import argparse
import csv
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import makeway
from benchmarks.prompts import Prompts
from benchmarks.records import LABEL_SCHEMA, make_record
from benchmarks.servers import started
from makeway.jobs.output import TableOutput
from makeway.jobs.store.answers import Answers
from makeway.jobs.store.jobs import JobStore
from makeway.jobs.submit import Intake, submit
from makeway.machine import peak_memory
from makeway.models.names import ModelName
from makeway.models.resolve import resolve
from makeway.protocol.owners import SERVER_USER
from tests.support.jobs import running
from tests.support.scripted_backend import ScriptedBackend
from tests.support.tables import table_input

TEMPLATE = "Label this message: {text}"


def beside_the_engine(model: Path, rows: int, rounds: int, folder: Path) -> None:
    """Compare the rows a second of a job with those of `Engine.generate_batch`.

    The job is timed as a whole command, from its start until its output file is written.
    """
    (folder / "schema.json").write_text(json.dumps(LABEL_SCHEMA))
    serve = [sys.executable, "-m", "makeway", "serve", str(model)]
    with started(serve) as server, makeway.Engine(model) as engine:

        def as_job(texts: list[str]) -> None:
            source = folder / f"{time.time_ns()}.txt"
            source.write_text("\n".join(texts))
            command = [sys.executable, "-m", "makeway", "batch", source, "-o", f"{source}.csv"]
            command += ["--prompt", TEMPLATE, "--schema", folder / "schema.json"]
            command += ["--server", f"127.0.0.1:{server.port}"]
            environment = {**os.environ, "MAKEWAY_HOME": str(folder)}
            subprocess.run(command, check=True, capture_output=True, env=environment)

        def straight(texts: list[str]) -> None:
            prompts = [TEMPLATE.format(text=text) for text in texts]
            engine.generate_batch(prompts, schema=LABEL_SCHEMA, temperature=0)

        rates: dict[object, list[float]] = {as_job: [], straight: []}
        for way in (as_job, straight):
            way(["Warm up."])
        for number in range(rounds):
            prompts = Prompts(number, None)
            # Each text starts with a number, so that the shared prefixes are the same in any order.
            texts = [f"{number}{row:03}. {make_record(prompts).text}" for row in range(rows)]
            for way in (as_job, straight)[:: -1 if number % 2 else 1]:
                begun = time.perf_counter()
                way(texts)
                rates[way].append(rows / (time.perf_counter() - begun))
    print(
        "rows/s by round, job and straight:",
        *(f"{a:.2f}/{b:.2f}" for a, b in zip(*rates.values(), strict=True)),
    )
    job, direct = map(median, rates.values())
    print(
        f"job {job:.2f} rows/s, straight {direct:.2f} rows/s, ratio {job / direct:.2f}", flush=True
    )


def without_a_model(rows: int) -> tuple[float, float, int]:
    """Run a CSV-to-CSV job. Return the total seconds, the runner's seconds and the peak bytes."""
    with tempfile.TemporaryDirectory() as name:
        folder, prompts = Path(name), Prompts(0, None)
        with (folder / "in.csv").open("w", newline="") as file:
            csv.writer(file).writerow(["id", "text"])
            csv.writer(file).writerows([row, f"{row}. {prompts.prose(2)}"] for row in range(rows))
        begun = time.perf_counter()
        table, store = table_input(folder / "in.csv", TEMPLATE), JobStore(folder)
        backend = ScriptedBackend(remembers=False)
        job = submit(Intake(store, "command", SERVER_USER, backend.info), table, "in.csv")
        stored = time.perf_counter()
        with running(store, backend):
            while store.get(job.id).done < rows:
                if time.perf_counter() - stored > 60 + rows / 100:
                    raise TimeoutError(store.get(job.id))
                time.sleep(0.05)
        in_runner = time.perf_counter() - stored
        TableOutput(table.task).write(folder / "out.csv", ".csv", Answers(store, job))
        return time.perf_counter() - begun, in_runner, peak_memory()


def scaling(rows: int) -> None:
    """Compare the time and memory of a job with those of a job that has ten times the rows.

    The small job runs before and after the large job, so that a drift in speed cancels out.
    """
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        runs = [(n, pool.apply(without_a_model, [n])) for n in (rows, 10 * rows, rows)]
    for count, (seconds, in_runner, memory) in runs:
        print(
            f"{count:,} rows: {seconds:.1f} s, {memory / 1e6:.0f} MB, "
            f"runner {count / in_runner:.0f} rows/s"
        )
    before, large, after = (figures for _, figures in runs)
    time_ratio, memory_ratio = (2 * large[i] / (before[i] + after[i]) for i in (0, 2))
    print(
        f"ten times the rows: {time_ratio:.1f}x the time, {memory_ratio:.2f}x the memory",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.jobs", description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rows", type=int, default=256, help="with the real model")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scale", type=int, default=50_000, help="rows without a model; 0 skips")
    options = parser.parse_args()
    # This part runs first, because a child process inherits its parent's peak memory.
    if options.scale:
        scaling(options.scale)
    if options.rounds:
        with tempfile.TemporaryDirectory() as folder:
            model = resolve(ModelName.parse(options.model))
            beside_the_engine(model, options.rows, options.rounds, Path(folder))


if __name__ == "__main__":
    main()
