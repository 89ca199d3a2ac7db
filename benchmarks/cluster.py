"""Compare a job's speed on two Ray replicas with its speed on one.

Then run a job on replicas that have no model, to find the most rows a second that the routing
process can handle.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

from benchmarks.prompts import Prompts
from benchmarks.scripted_replica import TOKENS, ScriptedEngine
from benchmarks.servers import started
from makeway.backends.ray.connect import connected
from makeway.jobs.store.jobs import JobStore
from makeway.models.names import ModelName
from makeway.models.resolve import resolve
from makeway.protocol.settings import EngineSettings
from tests.support.jobs import running, submitted
from tests.support.network import require_isolation

MAKEWAY = [sys.executable, "-m", "makeway"]


def job_rate(model: Path, replicas: int, rows: int, seed: int) -> float:
    """Return a job's rows a second on a new server with this many replicas.

    A Ray cluster uses some CPU even when it is idle, so only one server runs at a time.
    """
    command = [*MAKEWAY, "serve", str(model), "--replicas", str(replicas), "--threads", "1"]
    prompts = Prompts(seed, None)
    with started(command) as server, tempfile.TemporaryDirectory() as folder:
        Path(folder, "in.txt").write_text("\n".join(prompts.prose(8) for _ in range(rows)))
        job = ["batch", "in.txt", "-o", "out.csv", "--prompt", "{text} Is that a story?"]
        job += ["--choice", "yes", "--choice", "no", "--server", f"http://127.0.0.1:{server.port}"]
        begun = time.perf_counter()
        subprocess.run([*MAKEWAY, *job], cwd=folder, check=True, capture_output=True)
        return rows / (time.perf_counter() - begun)


def saturation(replicas: int, rows: int) -> None:
    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)  # Replicas import the scripted engine.
    with connected(None, replicas), tempfile.TemporaryDirectory() as folder:
        from makeway.backends.ray.deploy import deploy

        settings = EngineSettings(threads=1)
        with closing(deploy("bench", "m", replicas, settings, lambda _: ScriptedEngine)) as router:
            store = JobStore(Path(folder))
            texts = [f"{row} {Prompts(row, None).prose(8)}" for row in range(rows)]
            job = submitted(store, "rows", texts)
            begun, cpu = time.perf_counter(), time.process_time()
            with running(store, router):
                while store.get(job.id).done < rows:
                    if time.perf_counter() - begun > 60 + rows / 10:
                        raise TimeoutError(store.get(job.id))
                    time.sleep(0.1)
            seconds, cpu = time.perf_counter() - begun, time.process_time() - cpu
    print(
        f"{replicas} scripted replicas, {TOKENS} tokens a row: {rows / seconds:.0f} rows/s, "
        f"with the routing server at {cpu / seconds:.0%} of a core"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cluster", description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rows", type=int, default=96)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    require_isolation()
    model, rates = resolve(ModelName.parse(options.model)), {1: [], 2: []}
    for number in range(options.rounds):
        for replicas in (1, 2)[:: -1 if number % 2 else 1]:
            rates[replicas].append(job_rate(model, replicas, options.rows, number))
            print(f"  {replicas}: {rates[replicas][-1]:.2f} rows/s", file=sys.stderr)
    if options.rounds:
        one, two = map(median, rates.values())
        print(f"one replica {one:.2f} rows/s, two {two:.2f} rows/s, ratio {two / one:.2f}")
    saturation(2, 10_000)


if __name__ == "__main__":
    main()
