"""Measure extraction's accuracy and speed: `python -m benchmarks.extract FOLDER [PART ...]`.

The folder holds restaurants8k/train.json. Jobs with a real model run through the `makeway` command,
with default options.
"""

import argparse
import json
import multiprocessing
import time
from statistics import mean, median
from typing import Any

from benchmarks.extract import bookings, planted
from benchmarks.extract.bookings import Rows
from benchmarks.extract.scripted import read_agreement
from benchmarks.labels.jobs import Labeller, labeller
from benchmarks.parts import chosen_parts

_BATCH = ("batch", "--prompt", "Extract the booking's details: {text}")


def run(
    home: Labeller,
    command: tuple[str, ...],
    rows: Rows,
    schema: Any,
    *flags: object,
) -> tuple[Rows, float]:
    """Run a job. Return its output rows, and the seconds that the whole command took."""
    (schema_file := home.folder / "rows.schema.json").write_text(json.dumps(schema))
    source = home.saved("rows", [{"text": row["text"]} for row in rows])
    output = home.folder / "out.jsonl"
    begun = time.perf_counter()
    home.command(
        *command,
        source,
        "--schema",
        schema_file,
        "-m",
        home.model,
        *flags,
        "-o",
        output,
        "--overwrite",
        "--fresh",
    )
    seconds = time.perf_counter() - begun
    return list(map(json.loads, output.read_bytes().splitlines())), seconds


def _described(answered: Rows, rows: Rows) -> str:
    score = bookings.score_of(answered, rows)
    return (
        f"F1 {score.f1:.3f}, precision {score.precision:.2f}, recall {score.recall:.2f}, "
        f"{score.outside} of {score.given} values outside the text"
    )


def speed(options: argparse.Namespace) -> None:
    """Compare `extract` with `batch`, without examples. Each goes first in every other round."""
    rows, ways = bookings.messages(options.folder)[: options.rows], [("extract",), _BATCH]
    rates: dict[tuple[str, ...], list[float]] = {way: [] for way in ways}
    with labeller(options.model) as home:
        for number in range(options.rounds):
            for way in ways[:: -1 if number % 2 else 1]:
                answered, seconds = run(home, way, rows, bookings.SCHEMA)
                rates[way].append(len(rows) / seconds)
                print(f"{way[0]}: {rates[way][-1]:.1f} rows/s, {_described(answered, rows)}")
    print(f"extract is {median(rates[ways[0]]) / median(rates[ways[1]]):.2f}x as fast as batch")


def examples(options: argparse.Namespace) -> None:
    """Score `extract` with several sets of 12 examples, and with one set of 500.

    No example is among the rows that are scored.
    """
    messages = bookings.messages(options.folder)
    rows, others, scores = messages[: options.rows], messages[options.rows :], []
    draws = [*(others[12 * n : 12 * n + 12] for n in range(options.rounds)), others[:500]]
    with labeller(options.model) as home:
        for solved in draws:
            flags = "--examples", home.saved("examples", solved)
            answered, seconds = run(home, ("extract",), rows, bookings.SCHEMA, *flags)
            rate = len(rows) / seconds
            scores.append(bookings.score_of(answered, rows).f1)
            print(f"{len(solved)} examples: {_described(answered, rows)}, {rate:.1f} rows/s")
    print(f"mean F1 with 12 examples: {mean(scores[:-1]):.3f}")


def documents(options: argparse.Namespace) -> None:
    """Count the planted facts that `extract` finds with the right value and the right page."""
    texts, facts = zip(
        *(planted.agreement(seed, 100) for seed in range(options.documents)), strict=True
    )
    with labeller(options.model) as home:
        answered, seconds = run(
            home, ("extract",), [{"text": text} for text in texts], planted.SCHEMA
        )
    found = 0
    for row, true_facts in zip(answered, facts, strict=True):
        missed = {n: row[n] for n, fact in true_facts.items() if (row[n], row[f"{n}_page"]) != fact}
        found += len(true_facts) - len(missed)
        print(f"wrong: {missed}")
    print(f"{found} of {sum(map(len, facts))} facts found, {seconds / len(texts):.0f} s each")


def beside(options: argparse.Namespace) -> None:
    """Time a job of 32 short rows alone, and then beside a job of long documents."""
    rows = bookings.messages(options.folder)[:32]
    with labeller(options.model) as home:
        _, alone = run(home, ("extract",), rows, bookings.SCHEMA)
        source = home.saved("long", [{"text": planted.agreement(n, 100)[0]} for n in range(8)])
        (schema := home.folder / "long.schema.json").write_text(json.dumps(planted.SCHEMA))
        arguments = (
            "extract",
            source,
            "--schema",
            schema,
            "-m",
            home.model,
            "-o",
            home.folder / "long.csv",
        )
        with home.started(*arguments) as long:
            time.sleep(5)
            _, shared = run(home, ("extract",), rows, bookings.SCHEMA)
            is_running = long.poll() is None
            long.kill()
    print(f"alone {alone:.1f} s, and {shared:.1f} s beside a long job. Still running: {is_running}")


def scale(options: argparse.Namespace) -> None:
    """Measure time and memory as one document grows, with a scripted model.

    Each size runs in a new process, so that each has a separate peak of memory.
    """
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for pages in (100, 300, 1000):
            seconds, memory, are_found = pool.apply(read_agreement, [pages])
            print(
                f"{pages:,} pages: {seconds:.1f} s, {memory / 1e6:.0f} MB, all found: {are_found}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.extract", description=__doc__)
    parser.add_argument("--rows", type=int, default=300)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--documents", type=int, default=3)
    for part, options in chosen_parts(parser, (scale, speed, examples, documents, beside)):
        part(options)


if __name__ == "__main__":
    main()
