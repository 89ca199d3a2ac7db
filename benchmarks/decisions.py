"""Time `/v1/systemone` with one question and with five, about states of several lengths."""

import argparse
import sys
import time
from statistics import median

import httpx2

from benchmarks.prompts import Prompts
from benchmarks.servers import started
from makeway.models.starter import STARTER

_TEAMS = dict.fromkeys(["billing", "shipping", "technical"])
_URGENCY = ["can wait", "this week", "today", "right now"]
QUESTIONS = [
    {"type": "choice", "instructions": "Which team should handle this?", "criteria": _TEAMS},
    {"type": "noul", "instructions": "Is the customer angry?"},
    {"type": "score", "instructions": "How urgent is this?", "criteria": _URGENCY},
    {"type": "noul", "instructions": "Does the customer ask for a refund?"},
    {"type": "noul", "instructions": "Is a product named?"},
]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.decisions", description=__doc__)
    parser.add_argument("--model", default=STARTER)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    with started([sys.executable, "-m", "makeway", "serve", options.model]) as server:
        http = httpx2.Client(
            base_url=f"http://127.0.0.1:{server.port}", timeout=600, trust_env=False
        )

        def seconds(state: str, count: int, *, is_new: bool = False) -> float:
            """Time a request that asks `count` questions about the state.

            Digits from the clock precede the state, so that the prefix cache never holds the state.
            With `is_new`, a new cache salt keeps the questions from being reused too.
            """
            questions, begun = dict(enumerate(QUESTIONS[:count])), time.perf_counter()
            body = {"state": f"{str(begun)[:-7:-1]} {state}", "questions": questions}
            if is_new:
                body["cache_salt"] = str(begun)
            http.post("/v1/systemone", json=body).raise_for_status()
            return time.perf_counter() - begun

        seconds("Hello", 5)
        for words in (30, 300, 1500):
            state = " ".join(
                " ".join(Prompts(n, None).passage() for n in range(40)).split()[:words]
            )
            tokens = len(http.post("/tokenize", json={"prompt": state}).json()["tokens"])
            times = [
                (seconds(state, 1), seconds(state, 5), seconds(state, 5, is_new=True))
                for _ in range(options.rounds)
            ]
            five, new = (median(timing[case] / timing[0] for timing in times) for case in (1, 2))
            one = 1000 * median(timing[0] for timing in times)
            print(f"{tokens:,} tokens: one {one:.0f} ms, five {five:.2f}x, five new {new:.2f}x")


if __name__ == "__main__":
    main()
