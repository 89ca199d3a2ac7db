"""Read a cell as a list of labels, in any of the ways that people and programs write lists."""

import ast
import json
import re
import warnings
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from makeway.jobs.checks.tally import LabelNames
from makeway.tables.cells import Cell, is_blank, label_text

_SEPARATOR = re.compile(r"([,;|\n])")
_LONGEST_LITERAL = 100_000
"""Python's parser needs much memory, so longer text is not read as a list in its notation."""


def items_of(cell: Cell, labels: list[Any]) -> list[Cell]:
    """Return the cell's labels, each once, in the cell's order and as `labels` has them.

    The cell is a list, a list as JSON or Python writes it, or labels between commas, semicolons,
    bars or line breaks. An item that is none of `labels` is kept, so the caller can report it.
    """
    return _reader(json.dumps(labels)).items(cell)


@lru_cache(32)
def _reader(labels: str) -> "ListReader":
    return ListReader(json.loads(labels))


class ListReader:
    def __init__(self, labels: list[Any]) -> None:
        self.names = LabelNames(labels)
        self._labels = dict(zip(self.names.exact, labels, strict=True))
        self._most_parts = max((len(_SEPARATOR.split(label)) for label in self._labels), default=1)

    def items(self, cell: Cell) -> list[Cell]:
        found: dict[str, Cell] = {}
        for item in self._written(cell):
            if (name := self.names.find(item)) is not None:
                found[name] = self._labels[name]
            elif not is_blank(item):
                found[label_text(item).strip()] = item.strip() if isinstance(item, str) else item
        return list(found.values())

    def _written(self, cell: Cell) -> list[Cell]:
        if is_blank(cell):
            return []
        if isinstance(cell, str) and self._is_label(cell):
            return [cell]
        if (listed := as_list(cell)) is not None:
            return listed
        if not isinstance(cell, str):
            return [cell]
        text = cell.strip()
        is_bracketed = text[0] + text[-1] == "[]" and "]" not in text[:-1]
        return list(self._separated(text[1:-1] if is_bracketed else text))

    def _is_label(self, text: str) -> bool:
        """Whether the text is one label. "1,0" is two labels, not 1 with a decimal comma."""
        name = self.names.find(text)
        return name is not None and name.count(",") == text.count(",")

    def _separated(self, text: str) -> Iterator[str]:
        """Split a text into items. A label may contain separators, so the longest label wins."""
        parts, start = _SEPARATOR.split(text), 0
        while start < len(parts):
            ends = range(min(len(parts), start + self._most_parts), start, -2)
            end = next((e for e in ends if self._is_label("".join(parts[start:e]))), start + 1)
            item = "".join(parts[start:end]).strip()
            is_quoted = len(item) > 1 and item[0] == item[-1] and item[0] in "'\""
            yield item[1:-1] if is_quoted and self.names.find(item) is None else item
            start = end + 1


def as_list(cell: Cell) -> list[Cell] | None:
    """Return the list that the cell holds, or `None`.

    The list may be text in JSON, or in Python's notation, which pandas writes to CSV files.
    """
    if isinstance(cell, list):
        return cell
    if not (isinstance(cell, str) and (text := cell.strip()).startswith("[") and text[-1] == "]"):
        return None
    try:
        return list(json.loads(text))
    except (ValueError, RecursionError):
        return _python_list(text) if len(text) <= _LONGEST_LITERAL else None


def _python_list(text: str) -> list[Cell] | None:
    # A numpy array is written without commas, and Python would join its strings into one.
    text = re.sub(r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")(\s+(?=['"]))?""", _with_comma, text)
    try:
        with warnings.catch_warnings(action="ignore"):
            value = json.loads(json.dumps(ast.literal_eval(text)))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
    return value if isinstance(value, list) else None


def _with_comma(string: re.Match[str]) -> str:
    return string[1] + ("," if string[2] else "")
