"""Ask for a label in several orders, and join the answers into one with its confidence.

Stored jobs depend on these words and sums: to change them, raise `table.INSTRUCTION`.
"""

import random
from typing import Any, TypeVar

from makeway.protocol.constraint import Labels, Schema

Item = TypeVar("Item")
Scores = dict[str, list[float]]
"""For each field, the probabilities of its labels."""

MOST_LABELS, MOST_VOTES = 1000, 16
QUESTION = "Which label fits best?"
OPENING, CLOSING = 'The best label is "', '".'
"""Forced around a choice. Left alone, a model would begin a sentence, and its first letters would
pick the label."""
BLANKS = (
    *("N/A", "", "...", "I have a question.", "Can you help me with this?"),
    *("There is a problem.", "This is some text."),
)
"""Stand in for a row, to show which labels the model prefers whatever it reads."""
_MOST_LISTED = 100
_OF_TYPES: Labels = {"boolean": [True, False], "null": [None]}
_BIAS_FLOOR, _BIAS_STRENGTH = 0.02, 0.75
"""Only part of the preference is taken out, because some of it is right: a blank is "other"."""


def in_order(items: list[Item], vote: int) -> list[Item]:
    """Every second order is the one before reversed, so an item is early as often as late."""
    items = items[:]
    if vote > 1:
        draw = random.Random(vote // 2).random  # Unlike `shuffle`, the same in every Python.
        items.sort(key=lambda _: draw())
    return items[::-1] if vote % 2 else items


def instruction(choices: list[str], meanings: dict[str, str]) -> str:
    lines = ["Choose the one label that fits best."]
    if len(choices) <= _MOST_LISTED or meanings:
        lines.append("\nLabels:")
        for choice in choices:
            # Small models understand card_arrival better once it is spelt as words.
            meaning = meanings.get(choice) or choice.replace("_", " ")
            lines.append(f"- {choice}" if meaning == choice else f"- {choice}: {meaning}")
    return "\n".join(lines)


def resolved(schema: Any, root: Schema) -> Schema:
    """What a local `$ref` points to, as pydantic and zod write enums and some roots."""
    if not isinstance(schema, dict):
        return {}
    if not str(schema.get("$ref")).startswith("#") or "properties" in schema:
        return schema
    target: Any = root
    for step in schema["$ref"].split("/")[1:]:
        target = target.get(step, {}) if isinstance(target, dict) else {}
    return target if isinstance(target, dict) else {}


def labels_of(root: Schema) -> Labels:
    """The enum and boolean fields of an object, also where they may be null."""

    def options(schema: Any, *, is_branch: bool = False) -> list[Any]:
        schema = resolved(schema, root)
        if len(wrapped := schema.get("allOf") or []) == 1:  # As pydantic 1 describes an enum.
            schema = resolved(wrapped[0], root) | schema
        if "enum" in schema or "const" in schema:
            return list(schema.get("enum") or [schema.get("const")])
        if (branches := schema.get("anyOf") or schema.get("oneOf")) and not is_branch:
            parts = [options(branch, is_branch=True) for branch in branches]
        else:
            kinds = (
                schema.get("type") if isinstance(schema.get("type"), list) else [schema.get("type")]
            )
            parts = [_OF_TYPES.get(str(kind), []) for kind in kinds]
        return [option for part in parts for option in part] if all(parts) else []

    fields = {
        name: list({repr(option): option for option in options(schema)}.values())
        for name, schema in resolved(root, root).get("properties", {}).items()
    }
    return {name: labels for name, labels in fields.items() if labels}


def with_enums_in_order(schema: Any, vote: int) -> Any:
    if isinstance(schema, list):
        return [with_enums_in_order(each, vote) for each in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: in_order(value, vote)
        if key == "enum" and isinstance(value, list)
        else value
        if key == "const"
        else with_enums_in_order(value, vote)
        for key, value in schema.items()
    }


def mean(votes: list[Scores]) -> Scores:
    """A field that some answers left out is averaged over the others."""
    means = {}
    for name in dict.fromkeys(name for vote in votes for name in vote):
        rows = [vote[name] for vote in votes if name in vote]
        means[name] = [sum(column) / len(rows) for column in zip(*rows, strict=True)]
    return means


def without_bias(scores: Scores, on_blanks: Scores) -> Scores:
    corrected = dict(scores)
    for name in scores.keys() & on_blanks.keys():
        pairs = zip(scores[name], on_blanks[name], strict=True)
        weights = [own / (bias + _BIAS_FLOOR) ** _BIAS_STRENGTH for own, bias in pairs]
        total = sum(weights)
        corrected[name] = [weight / total for weight in weights]
    return corrected


def index_of(label: Any, labels: list[Any]) -> int:
    """To Python, True is 1."""
    return list(map(repr, labels)).index(repr(label))


def confidence(label: Any, labels: list[Any], probabilities: list[float]) -> list[Any]:
    """The label's probability, and the runner-up."""
    chosen = index_of(label, labels)
    others = [index for index in range(len(labels)) if index != chosen]
    second = max(others, key=probabilities.__getitem__, default=None)
    return [round(probabilities[chosen], 4), None if second is None else labels[second]]
