"""Generate prompts from a seed, or read them from a file."""

import json
import random
from itertools import cycle, islice
from pathlib import Path
from pydoc_data.topics import topics

_PEOPLE = ["a baker", "the pilot", "my neighbour", "an engineer", "the mayor", "a student"]
_DEEDS = ["repaired", "painted", "sold", "measured", "borrowed", "described", "lost", "found"]
_THINGS = ["an old bridge", "the red boat", "a wooden clock", "two lamps", "the garden gate"]
_TIMES = ["before dawn", "last winter", "during the storm", "on market day", "after the war"]
_STRIDE = 17
"""Each round starts this many prompts further into a file.

A round takes up to 16 prompts. The stride is a prime, so that two rounds seldom begin with the same
prompt.
"""
_PASSAGES = sorted(
    {
        " ".join(words)
        for topic in topics.values()
        for paragraph in topic.split("\n\n")
        if paragraph[:1].isalpha() and 110 <= len(words := paragraph.split()) <= 170
    }
)


class Prompts:
    def __init__(self, seed: int, file: Path | None) -> None:
        self._seed, self.random = seed, random.Random(seed)
        self._from_file = islice(cycle(_read(file)), _STRIDE * seed, None) if file else None

    def fork(self) -> "Prompts":
        """Return an independent generator, for use in another thread."""
        return Prompts(self.random.randrange(2**32), None)

    def question(self) -> str:
        if self._from_file:
            return next(self._from_file)
        return f"{self.prose(2)} Write a long story about that."

    def passage(self) -> str:
        """Return about 180 tokens of real prose, from the manual that comes with Python."""
        return _PASSAGES[self._seed % len(_PASSAGES)]

    def prose(self, sentences: int) -> str:
        """Return random sentences of about nine tokens each."""
        parts = (_PEOPLE, _DEEDS, _THINGS, _TIMES)
        return " ".join(
            " ".join(map(self.random.choice, parts)).capitalize() + "." for _ in range(sentences)
        )


def _read(file: Path) -> list[str]:
    """Read one prompt a line, as text or as JSON with `prompt`, `question`, `text` or `turns`."""
    prompts = []
    for number, line in enumerate(file.read_text(encoding="utf-8-sig").splitlines(), 1):
        if line.startswith("{"):
            row = json.loads(line)
            found = [row[key] for key in ("prompt", "question", "text") if key in row]
            if not (texts := found + row.get("turns", [])):
                raise SystemExit(f"{file}, line {number}: no prompt, question, text or turns.")
            prompts.append(texts[0])
        elif line.strip():
            prompts.append(line)
    if not prompts:
        raise SystemExit(f"{file} holds no prompts.")
    return prompts
