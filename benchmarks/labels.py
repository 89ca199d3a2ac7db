"""How right and how fast labels are: `python -m benchmarks.labels FILE.csv`.

The file has a text and a true label in each row. Every round draws other labels and rows from it,
and runs them as jobs in each way of asking.
"""

import argparse
import csv
import random
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import mean, median

import makeway
from makeway.jobs.checks.tally import LabelNames, Tally
from makeway.jobs.runner import JobRunner
from makeway.jobs.store.answers import Answers
from makeway.jobs.store.jobs import JobStore
from makeway.models.starter import STARTER
from makeway.protocol.backend import ModelInfo
from makeway.protocol.constraint import WHOLE_ANSWER
from tests.support.jobs import running, submitted

PROMPTS = ["Classify this message: {text}", "{text}", "What is this about? {text}"]
WAYS = {
    "plain": {},
    "--confidence": {"confidence": True},
    "--votes 2": {"confidence": True, "votes": 2},
}


def run(
    store: JobStore, runner: JobRunner, info: ModelInfo, texts: list[str], options: dict
) -> list[dict]:
    job = submitted(store, "rows", texts, info=info, fresh=True, **options)
    runner.wake()
    deadline = time.monotonic() + 60 * len(texts)
    while store.get(job.id).status != "completed":
        if time.monotonic() > deadline:
            raise TimeoutError(store.get(job.id))
        time.sleep(0.05)
    return [result for _, _, result in Answers(store, job)]


def spread(values: list[float]) -> str:
    return f"{mean(values):.3f} ({min(values):.2f} to {max(values):.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.labels", description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", default=STARTER)
    parser.add_argument("--truth", default="category")
    parser.add_argument("--labels", type=int, default=8)
    parser.add_argument("--rows", type=int, default=12, help="for each label")
    parser.add_argument("--rounds", type=int, default=6)
    options, by_label = parser.parse_args(), defaultdict(list)
    with options.file.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            by_label[row[options.truth]].append(row["text"])
    figures = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder, makeway.Engine(options.model, ctx=4096) as engine:
        backend, store = engine._backend, JobStore(Path(folder))
        engine.generate("Warm up.", choice=["a", "b"])
        with running(store, backend) as runner:
            for number in range(options.rounds):
                rng = random.Random(number)
                labels = rng.sample(sorted(by_label), options.labels)
                rows = [(t, k) for k in labels for t in rng.sample(by_label[k], options.rows)]
                texts, prompt = [text for text, _ in rows], PROMPTS[number % len(PROMPTS)]
                asked = {"prompt": prompt, "choice": labels}
                for way in list(WAYS)[:: -1 if number % 2 else 1]:
                    begun = time.perf_counter()
                    results = run(store, runner, backend.info, texts, asked | WAYS[way])
                    seconds = time.perf_counter() - begun
                    tally = Tally(LabelNames(labels), has_truth=True)
                    for result, (_, true) in zip(results, rows, strict=True):
                        confidence = result.get("scores", {}).get(WHOLE_ANSWER, [None])[0]
                        tally.add(result["text"], true, confidence)
                    figures[way].append((tally.report(), seconds))
    for way, rounds in figures.items():
        accuracies = [report.accuracy for report, _ in rounds]
        aurocs = [report.auroc for report, _ in rounds if report.auroc is not None]
        ratios = [
            own / plain for (_, own), (_, plain) in zip(rounds, figures["plain"], strict=True)
        ]
        rate = len(rows) / median(seconds for _, seconds in rounds)
        print(
            f"{way:18} accuracy {spread(accuracies)}, time {median(ratios):.2f}x plain,",
            f"{rate:.1f} rows/s" + (f", AUROC {spread(aurocs)}" if aurocs else ""),
        )


if __name__ == "__main__":
    main()
