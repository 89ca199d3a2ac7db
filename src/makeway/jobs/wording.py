"""Write the words that makeway adds to a job's prompts.

A job stores its wording, and makes its requests from the stored words. So these words can change
without changing a job that has begun, and an answer is reused only for the same words.
"""

import hashlib
import json
import random
from dataclasses import astuple, dataclass, field
from typing import Any, TypeVar

from makeway.jobs.options import MOST_LABELS, BatchOptions, Options
from makeway.protocol.constraint import Constraint

Item = TypeVar("Item")
_MOST_LISTED = 100


@dataclass(frozen=True)
class Wording:
    instructions: list[str] = field(default_factory=list)
    """For each vote, the words on the answer's form that end the system message."""
    question: str = ""
    """The words after each row."""
    opening: str = ""
    closing: str = ""
    """The words that are forced around a choice. Left alone, a model would begin a sentence of its
    own, whose first letters would pick the label."""

    @property
    def digest(self) -> str:
        return hashlib.blake2b(json.dumps(astuple(self)).encode(), digest_size=16).hexdigest()

    def framed(self, answer: str) -> str:
        return f"{self.opening}{answer}{self.closing}"

    def unframed(self, text: str) -> str:
        return text.removeprefix(self.opening).removesuffix(self.closing)


def todays_wording(options: Options) -> Wording:
    """The lines of a batch file get no words here, since the API's routes word each line."""
    if not isinstance(options, BatchOptions) or options.prompt is None:
        return Wording()
    votes = range(options.votes)
    if options.schema is not None:
        from makeway.structure.instruction import instruction_for  # Slow to import.

        schemas = (with_enums_in_order(options.schema, vote) for vote in votes)
        return Wording([instruction_for(Constraint("json", each)) or "" for each in schemas])
    if not options.choices:
        return Wording()
    if len(options.choices) > MOST_LABELS:
        return Wording([""])
    instructions = [_instruction_for_choices(options.choices, vote) for vote in votes]
    return Wording(instructions, "\n\nWhich label fits best?", 'The best label is "', '".')


def _instruction_for_choices(choices: dict[str, str], vote: int) -> str:
    lines = ["Choose the one label that fits best."]
    if len(choices) <= _MOST_LISTED or any(choices.values()):
        lines.append("\nLabels:")
        for label, description in in_order(list(choices.items()), vote):
            # Small models understand card_arrival better once it is written as words.
            meaning = description or label.replace("_", " ")
            lines.append(f"- {label}" if meaning == label else f"- {label}: {meaning}")
    return "\n".join(lines)


def in_order(items: list[Item], vote: int) -> list[Item]:
    """Every second order is the one before reversed, so an item is early as often as late."""
    items = items[:]
    if vote > 1:
        draw = random.Random(vote // 2).random  # Unlike `shuffle`, the same in every Python.
        items.sort(key=lambda _: draw())
    return items[::-1] if vote % 2 else items


def with_enums_in_order(schema: Any, vote: int) -> Any:
    def reordered(key: str, value: Any) -> Any:
        if key == "enum" and isinstance(value, list):
            return in_order(value, vote)
        return value if key == "const" else with_enums_in_order(value, vote)

    if isinstance(schema, list):
        return [with_enums_in_order(each, vote) for each in schema]
    if isinstance(schema, dict):
        return {key: reordered(key, value) for key, value in schema.items()}
    return schema
