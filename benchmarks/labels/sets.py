"""Read the labelled data sets, and draw tables and examples from them.

`german.csv` is model-written and model-labelled. The other sets are public, and are read from a
folder that the caller names.
"""

import csv
import json
import random
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

Rows = list[dict[str, Any]]
"""Each row has a `text`, and the right answer for that text in `truth`."""
EXAMPLES = Path(__file__).parents[2] / "examples"


def read(path: Path, truth: str = "truth") -> Rows:
    with path.open(encoding="utf-8", newline="") as file:
        return [{"text": row["text"], "truth": row[truth]} for row in csv.DictReader(file)]


def labels_of(rows: Rows) -> list[str]:
    return list(dict.fromkeys(row["truth"] for row in rows))


def drawn(rows: Rows, count: int) -> Rows:
    return random.Random(0).sample(rows, min(count, len(rows)))


def split(rows: Rows, each: int) -> tuple[Rows, Rows]:
    """Return up to `each` random examples of every label, and the rows that remain."""
    by_label = defaultdict(list)
    for row in drawn(rows, len(rows)):
        by_label[row["truth"]].append(row)
    examples = [row for group in by_label.values() for row in group[:each]]
    taken = {row["text"] for row in examples}
    return examples, [row for row in rows if row["text"] not in taken]


def yes_or_no(rows: Rows, is_yes: Callable[[Any], bool], each: int) -> Rows:
    answered = [
        {"text": row["text"], "truth": "yes" if is_yes(row["truth"]) else "no"} for row in rows
    ]
    return split([row for row in answered if row["text"].strip()], each)[0]


class Sets:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @cached_property
    def banking(self) -> Rows:
        return read(self._folder / "banking77" / "train.csv", "category")

    @cached_property
    def emotion_names(self) -> list[str]:
        return (self._folder / "goemotions" / "labels.txt").read_text(encoding="utf-8").split()

    @cached_property
    def emotions(self) -> Rows:
        lines = (self._folder / "goemotions" / "train.tsv").read_text(encoding="utf-8").split("\n")
        cells = (line.split("\t") for line in lines if line)
        return [
            {"text": text, "truth": [self.emotion_names[int(n)] for n in numbers.split(",")]}
            for text, numbers, _ in cells
        ]

    @cached_property
    def single_emotions(self) -> Rows:
        return [row | {"truth": row["truth"][0]} for row in self.emotions if len(row["truth"]) == 1]

    @cached_property
    def bookings(self) -> Rows:
        rows = json.loads((self._folder / "restaurants8k" / "train.json").read_bytes())
        slots = ([label["slot"] for label in row.get("labels", ())] for row in rows)
        texts = (row["userInput"].get("text", "") for row in rows)
        return [{"text": text, "truth": names} for text, names in zip(texts, slots, strict=True)]

    def questions(self, each: int) -> dict[str, Rows]:
        """Return yes/no questions, each with its rows.

        None of these questions was used to choose the wording of makeway's prompts.
        """

        def intent(*words: str) -> Rows:
            return yes_or_no(self.banking, lambda truth: any(w in truth for w in words), each)

        def having(rows: Rows, name: str) -> Rows:
            return yes_or_no(rows, lambda truth: name in truth, each)

        return {
            "Is this message about topping up an account?": intent("top_up", "topping"),
            "Is this about verifying someone's identity?": intent("identity"),
            "Is the customer asking about a refund?": intent("efund"),
            "Is this about withdrawing cash?": intent("cash_withdrawal", "atm", "amount_of_cash"),
            "Is the writer sad?": having(self.emotions, "sadness"),
            "Does the writer find something funny?": having(self.emotions, "amusement"),
            "Is this comment an apology?": having(self.emotions, "remorse"),
            "Does this comment express fear?": having(self.emotions, "fear"),
            "Does the message say how many people are coming?": having(self.bookings, "people"),
            "Does the message give a person's name?": having(self.bookings, "last_name"),
        }
