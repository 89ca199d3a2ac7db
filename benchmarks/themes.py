"""Find 77 themes in Banking77, label its rows with them, and compare with its true intents."""

import argparse
import sys
import time
from pathlib import Path

from sklearn.metrics import normalized_mutual_info_score

import makeway
from benchmarks.labels.sets import Sets, drawn
from benchmarks.servers import started
from makeway.models.starter import EMBEDDING_STARTER, STARTER


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.themes", description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with banking77/train.csv")
    parser.add_argument("--model", default=STARTER)
    options = parser.parse_args()
    serve = [sys.executable, "-m", "makeway", "serve", options.model, EMBEDDING_STARTER]
    with started(serve) as server:
        url = f"http://127.0.0.1:{server.port}"
        for count in (10_003, 3_000, 1_000):
            rows, begun = drawn(Sets(options.data).banking, count), time.perf_counter()
            themes = makeway.themes(rows, count=77, server=url, fresh=True)
            seconds = time.perf_counter() - begun
            labelled = makeway.batch(rows, choices=themes, server=url)
            truths, labels = ([row[name] for row in labelled] for name in ("truth", "output"))
            score = normalized_mutual_info_score(truths, labels)
            print(f"{count:,} rows: themes in {seconds:.0f} s, NMI of the labels {score:.3f}")


if __name__ == "__main__":
    main()
