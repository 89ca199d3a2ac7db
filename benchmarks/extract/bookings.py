"""Draw booking messages from Restaurants-8k, and score the values that a job took from them."""

import json
import random
from pathlib import Path
from typing import Any, NamedTuple

Rows = list[dict[str, Any]]
FIELDS = {
    "date": "The day of the booking",
    "time": "The time of the booking",
    "people": "The number of people",
    "first_name": "The guest's first name",
    "last_name": "The guest's last name",
}
SCHEMA = {
    "type": "object",
    "properties": {
        name: {"type": ["string", "null"], "description": about} for name, about in FIELDS.items()
    },
    "required": list(FIELDS),
}
_SHORTEST = 41


class Score(NamedTuple):
    precision: float
    recall: float
    f1: float
    given: int
    outside: int
    """The number of extracted values that don't occur in their message."""


def messages(folder: Path) -> Rows:
    """Return the distinct messages of over 40 characters with their true values, shuffled."""
    rows = {}
    for message in json.loads((folder / "restaurants8k" / "train.json").read_bytes()):
        if len(text := message["userInput"].get("text", "")) >= _SHORTEST:
            spans = {label["slot"]: label["valueSpan"] for label in message.get("labels", ())}
            true = {name: text[s.get("startIndex", 0) : s["endIndex"]] for name, s in spans.items()}
            rows[text] = {"text": text} | dict.fromkeys(FIELDS) | true
    return random.Random(0).sample(list(rows.values()), len(rows))


def score_of(answered: Rows, truths: Rows) -> Score:
    """Score a job's output. A value is right only if it equals the true span exactly."""
    pairs = [
        (row[name], truth[name], truth["text"])
        for row, truth in zip(answered, truths, strict=True)
        for name in FIELDS
    ]
    given = [(value, true, text) for value, true, text in pairs if value is not None]
    right = sum(value == true for value, true, _ in given)
    wanted = sum(true is not None for _, true, _ in pairs)
    outside = sum(value not in text for value, _, text in given)
    f1 = 2 * right / (len(given) + wanted)
    return Score(right / max(1, len(given)), right / wanted, f1, len(given), outside)
