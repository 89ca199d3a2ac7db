"""Measure labelling's accuracy and speed: `python -m benchmarks.labels FOLDER [PART ...]`.

The folder holds banking77/train.csv, goemotions/train.tsv with labels.txt, and
restaurants8k/train.json. Jobs run through the `makeway` command, with default options except for
the option that a part measures.
"""

import argparse
import json
import threading
from pathlib import Path
from statistics import mean, median

import numpy as np
import psutil

import makeway
from benchmarks.labels.jobs import labeller
from benchmarks.labels.sets import EXAMPLES, Sets, drawn, labels_of, read, split, yes_or_no
from benchmarks.parts import chosen_parts
from benchmarks.revision import python_of
from makeway.learn.agreement import Certifier
from makeway.learn.classifier import Examples, chosen_labels
from makeway.learn.fields import OneOf
from makeway.models.names import ModelName
from makeway.models.resolve import resolve
from makeway.models.starter import EMBEDDING_STARTER
from tests.support.agreement import certified_run

MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
BOOLEAN = {"properties": {"output": {"type": "boolean"}}, "required": ["output"]}


def embedder(name: str = EMBEDDING_STARTER) -> tuple[str, Path]:
    """Return the flag that names an embedding model by its path.

    A name would not do, because the benchmark's temporary MAKEWAY_HOME holds no models.
    """
    return "--embedder", resolve(ModelName.parse(name))


def learning(sets: Sets, options: argparse.Namespace) -> None:
    """Label Banking77 from five examples of each intent, and then add corrections.

    Each of eight rounds adds the 50 least confident rows to the examples, with their true labels.
    """
    (examples, rows), labels = split(sets.banking, 5), labels_of(sets.banking)
    with labeller(options.model, python_of(options.against)) as peer:
        before = peer.label(drawn(rows, options.peer_rows), labels)
    peer_rate = len(before.rows) / before.seconds
    print(f"{options.against}, names only: {before.accuracy:.1%}, {peer_rate:.1f} rows/s")
    with labeller(options.model) as ours:
        for number in range(9):
            done = ours.label(rows, labels, "--confidence", *embedder(), examples=examples)
            answered = [row for row in done.rows if row["output_by"] != "user"]
            print(
                f"{50 * number} corrections: {done.accuracy:.1%} with a mean confidence of",
                f"{mean(row['confidence'] for row in answered):.1%}, {done.seconds:.1f} s,",
                f"{len(rows) / done.seconds / peer_rate:.1f}x. {done.report['method']}",
            )
            examples += sorted(answered, key=lambda row: row["confidence"])[:50]


def names(sets: Sets, options: argparse.Namespace) -> None:
    with labeller(options.model) as ours:
        done = ours.label(sets.banking, labels_of(sets.banking), *embedder())
    rate = len(done.rows) / done.seconds
    print(f"names only: {done.accuracy:.1%}, {rate:.0f} rows/s. {done.report['method']}")


def questions(sets: Sets, options: argparse.Namespace) -> None:
    figures = []
    with (
        labeller(options.model, python_of(options.against)) as peer,
        labeller(options.model) as ours,
    ):
        for question, rows in sets.questions(30).items():
            ways = (peer, ["yes", "no"]), (ours, ["yes", "no"]), (ours, BOOLEAN)
            prompt = f"{question} {{text}}"
            figures.append([who.label(rows, form, prompt=prompt).accuracy for who, form in ways])
            print(
                f"{question:50}", "peer {:.0%}, choices {:.0%}, boolean {:.0%}".format(*figures[-1])
            )
    print("mean: peer {:.1%}, choices {:.1%}, boolean {:.1%}".format(*np.mean(figures, axis=0)))


def methods(sets: Sets, options: argparse.Namespace) -> None:
    german = read(Path(__file__).with_name("german.csv"))
    tickets = [read(EXAMPLES / f"{name}.csv", "category") for name in ("solved", "tickets")]
    several = {"type": "array", "items": {"enum": sets.emotion_names}, "uniqueItems": True}
    emotions = drawn(sets.emotions, 700)
    sad = yes_or_no(sets.emotions, lambda t: "sadness" in t, 150)
    cases = {
        "Banking77, 5 each": (*split(sets.banking, 5), {}),
        "GoEmotions, 10 each": (*split(sets.single_emotions, 10), {}),
        "GoEmotions as lists, 500": (emotions[:500], emotions[500:], {"form": several}),
        "Is the writer sad? 50 each": (*split(sad, 50), {"prompt": "Is the writer sad? {text}"}),
        "tickets": (*tickets, {}),
        "German, 3 each": (*split(german, 3), {}),
        "German, 3 each, multilingual": (*split(german, 3), {"embedder": MULTILINGUAL}),
        "German, names": ([], german, {}),
        "German, names, multilingual": ([], german, {"embedder": MULTILINGUAL}),
    }
    with labeller(options.model) as ours:
        for name, (examples, rows, other) in cases.items():
            form = other.get("form") or labels_of([*examples, *rows])
            given = {"examples": examples} | {k: v for k, v in other.items() if k == "prompt"}
            vectors = embedder(other.get("embedder", EMBEDDING_STARTER))
            auto, *alone = (
                ours.label(drawn(rows, 300), form, "--method", method, *vectors, **given)
                for method in ("auto", "classifier", "model")
            )
            figures = (outcome.accuracy for outcome in (auto, *alone))
            print(f"{name:30}", "auto {:.1%}, classifier {:.1%}, model {:.1%}".format(*figures))
            print("   ", auto.report["method"])


def agreement(sets: Sets, options: argparse.Namespace) -> None:
    """Measure what share of the rows the model must answer to certify an agreement of 95%.

    The true labels stand in for the model's answers. Each seed changes which rows are drawn.
    """
    labels = labels_of(sets.banking)
    with makeway.Engine(EMBEDDING_STARTER) as engine:
        texts = [*(row["text"] for row in sets.banking), *(x.replace("_", " ") for x in labels)]
        vectors = engine.embed(texts).astype(np.float16)
    count, one_hot = len(sets.banking), np.eye(len(labels), dtype=bool)
    truth = one_hot[[labels.index(row["truth"]) for row in sets.banking]]
    shares = []
    fields_and_examples = (
        [OneOf(slice(0, len(labels)))],
        Examples(vectors[:0], one_hot[:0]),
        Examples(vectors[count:], one_hot),
    )
    for seed in range(options.seeds):
        row_vectors, copies = vectors[:count].copy(), np.ones(count, int)
        certifier = Certifier(
            row_vectors, copies, 0.95, truth.__getitem__, *fields_and_examples, bool, str, seed
        )
        classifier = certifier.run().classifier
        agrees = (chosen_labels(classifier.decide(classifier.logits(row_vectors))) == truth).all(
            axis=1
        )
        agrees[list(certifier.answers)] = True
        shares.append(len(certifier.answers) / count)
        print(f"seed {seed}: asked {shares[-1]:.1%}, and {agrees.mean():.1%} agree")
    print(f"median {median(shares):.1%}")


def guarantee(sets: Sets, options: argparse.Namespace) -> None:
    runs = list(map(certified_run, range(200)))
    certified = [run for run in runs if run.is_certified]
    held = sum(run.agreement >= 0.95 for run in certified)
    print(f"Of 200 runs, {len(certified)} gave a certificate, and {held} of those were true.")


def real_agreement(sets: Sets, options: argparse.Namespace) -> None:
    prompt = "Is this message about a card? {text}"
    with labeller(options.model) as ours:
        done = ours.label(sets.banking, ["yes", "no"], "--agree", 0.95, *embedder(), prompt=prompt)
    print(f"{done.seconds:.0f} s. {done.report['method']}")


def scale(sets: Sets, options: argparse.Namespace) -> None:
    """Measure time and memory with 100,000 rows, and then with 100,000 examples.

    An appended number makes each copy of a text distinct. The second job's examples are the first
    job's rows, so their vectors are already stored.
    """
    examples, rows = split(sets.banking, 5)
    large = [row | {"text": f"{row['text']} #{n}"} for n, row in enumerate((rows * 11)[:100_000])]
    with labeller(options.model) as ours:
        server = psutil.Process(json.loads((ours.folder / "server.json").read_bytes())["pid"])
        for name, table, taught in (("rows", large, examples), ("examples", examples, large)):
            sizes, ended = [], threading.Event()

            def watch(sizes: list[int] = sizes, ended: threading.Event = ended) -> None:
                while not ended.wait(0.1):
                    sizes.append(server.memory_info().rss)

            threading.Thread(target=watch, daemon=True).start()
            done = ours.label(table, labels_of(rows), *embedder(), examples=taught)
            ended.set()
            store = (ours.folder / "jobs" / "jobs.sqlite").stat().st_size
            print(
                f"100,000 {name}: {done.accuracy:.1%}, {done.seconds:.0f} s, the server took",
                f"{max(sizes) / 1e6:.0f} MB, and the store has {store / 1e6:.0f} MB",
            )


PARTS = [learning, names, questions, methods, agreement, guarantee, real_agreement, scale]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.labels", description=__doc__)
    parser.add_argument("--against", default="3bca908", metavar="REVISION")
    parser.add_argument("--peer-rows", type=int, default=2048)
    parser.add_argument("--seeds", type=int, default=9)
    for part, options in chosen_parts(parser, PARTS):
        part(Sets(options.folder), options)


if __name__ == "__main__":
    main()
