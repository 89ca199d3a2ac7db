"""Compare `makeway match` with TF-IDF alone, and time it on large tables."""

import argparse
import csv
import math
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import httpx2
import numpy as np
import psutil
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import roc_auc_score

import makeway
from benchmarks.match.generated import people
from benchmarks.match.sets import SETS, Record, Tables, f1, febrl, without_a_fifth
from benchmarks.servers import Server, started
from makeway.models.starter import EMBEDDING_STARTER

_MOST_JUDGED, _DOUBTFUL = 60, (0.1, 0.9)
_QUESTION = "Do A and B mean the same person or thing?"


def text_of(record: Record, on: list[str], prefix: str = "") -> str:
    return " ".join(record[prefix + name] for name in on)


def tf_idf_at_its_best(tables: Tables) -> float:
    """Return the F1 of TF-IDF on character 3- and 4-grams, at the threshold that scores best."""
    rows, master = ([text_of(record, tables.on) for record in side] for side in tables[:2])
    grams = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 4)).fit(rows + master)
    cosines = (grams.transform(rows) @ grams.transform(master).T).toarray()
    best = [
        (tables.master[index]["entity"], cosines[row, index])
        for row, index in enumerate(cosines.argmax(1))
    ]
    return max(
        f1(tables, [entity if cosine >= least else None for entity, cosine in best])
        for least in np.arange(0, 1, 0.01)
    )


def judged(url: str, joined: list[Record], on: list[str]) -> str:
    """Say how well the confidence and a chat model each tell which doubtful matches are right."""
    doubtful = [r for r in joined if _DOUBTFUL[0] < (r["match_confidence"] or 0) < _DOUBTFUL[1]]
    stride = math.ceil(len(doubtful) / _MOST_JUDGED) or 1
    pairs = doubtful[::stride]
    are_right = [row["entity"] == row["match_entity"] for row in pairs]
    if len(set(are_right)) < 2:
        return "too few doubtful pairs"
    chances = []
    for row in pairs:
        state = f"A: {text_of(row, on)}\nB: {text_of(row, on, 'match_')}"
        body = {"state": state, "questions": {"same": {"type": "noul", "instructions": _QUESTION}}}
        reply = httpx2.post(f"{url}/v1/systemone", json=body, timeout=600, trust_env=False)
        chances.append(reply.json()["answers"]["same"]["noul"])
    ours, models = (
        roc_auc_score(are_right, scores)
        for scores in ([r["match_confidence"] for r in pairs], chances)
    )
    return f"AUROC on {len(pairs)} doubtful pairs: confidence {ours:.2f}, model {models:.2f}"


def time_large_tables(server: Server, url: str, count: int) -> None:
    rows, master = people(febrl("a"), count * 5 // 4)
    tables = Tables(rows[:count], master[-count:], list(rows[0])[:-1])
    with tempfile.TemporaryDirectory() as folder:
        for name, records in (("rows", tables.rows), ("master", tables.master)):
            with Path(folder, f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
                csv.writer(file).writerows([records[0].keys(), *map(dict.values, records)])
        command = [
            sys.executable,
            "-m",
            "makeway",
            "match",
            "rows.csv",
            "master.csv",
            "-o",
            "o.csv",
        ]
        command += ["--server", url, *(f"--on={name}" for name in tables.on)]
        begun, peak = time.perf_counter(), 0
        with psutil.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as process:
            while process.poll() is None:
                with suppress(psutil.Error):
                    peak = max(peak, server.memory + process.memory_info().rss)
                time.sleep(0.1)
        seconds = time.perf_counter() - begun
        with Path(folder, "o.csv").open(encoding="utf-8-sig", newline="") as file:
            score = f1(tables, [row["match_entity"] or None for row in csv.DictReader(file)])
    print(
        f"{count:,} against {count:,}: {seconds:.0f} s, {peak / 1e9:.2f} GB in all, F1 {score:.3f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.match", description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000, help="for the timing; 0 skips it")
    parser.add_argument("--judge", metavar="MODEL", help="also ask this model about doubtful pairs")
    options = parser.parse_args()
    models = filter(None, [EMBEDDING_STARTER, options.judge])
    with started([sys.executable, "-m", "makeway", "serve", *models]) as server:
        url = f"http://127.0.0.1:{server.port}"
        if options.rows:
            time_large_tables(server, url, options.rows)
        for name, read in SETS.items():
            tables = without_a_fifth(read())
            joined = makeway.match(
                tables.rows, tables.master, tables.on, server=url, min_confidence=0
            )
            found = [
                row["match_entity"] if (row["match_confidence"] or 0) >= 0.5 else None
                for row in joined
            ]
            sizes = f"{len(tables.rows):,} against {len(tables.master):,}"
            peer = tf_idf_at_its_best(tables)
            line = f"{name}, {sizes}: F1 {f1(tables, found):.3f}, TF-IDF {peer:.3f}"
            print(
                line + (f"; {judged(url, joined, tables.on)}" if options.judge else ""), flush=True
            )


if __name__ == "__main__":
    main()
