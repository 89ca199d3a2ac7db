"""Turn what a user typed or selected for an extracted field into a correction."""

import json
import re
from collections.abc import Callable
from typing import Any

from makeway.errors import RequestError
from makeway.extraction.fields import NUMBERS, Field
from makeway.extraction.runs import Runs, Span, as_quoted
from makeway.jobs.rows import Answered, Correction
from makeway.jobs.tasks.extracting.task import ExtractTask

_PLAIN_DECIMAL = re.compile(r"-?(0|[1-9]\d{0,17})\.\d+")
_TYPES: dict[str, tuple[type, ...]] = {"integer": (int,), "number": (int, float)}


def quoted_correction(
    task: ExtractTask,
    name: str,
    row: Answered,
    typed: tuple[str, int | None],
    finished: Callable[[list[Answered]], list[Answered]],
) -> Correction:
    """Return the correction for an extracted field.

    `typed` has the user's words, and their offset if they were selected in the text. `finished`
    converts quotes to values. A value that the row's text lacks is kept too, but has no quote.
    """
    (position, cells, _), (words, start) = row, typed
    field = next(each for each in task.fields if each.name == name)
    if field.parts:
        return Correction(_nested_value(field, words.strip()))
    if not words.strip():
        return Correction(None)
    place = _place_of(words, task.asked(cells), start)
    if not place:
        words = words.strip()
        if field.kind == "number" and _PLAIN_DECIMAL.fullmatch(words):
            return Correction(float(words))  # The page shows numbers so, whatever the locale.
        cells = [words if at == task.used_columns[0] else cell for at, cell in enumerate(cells)]
    found = task.result_quoting(name, *(place or Span(0, len(words))))
    ((_, _, result),) = finished([(position, cells, found)])
    if (correction := task.as_correction(result, name)).value is None:
        raise RequestError(" ".join(task.notes_on(result, name)))
    return correction if place else Correction(correction.value)


def _place_of(words: str, text: str, start: int | None) -> Span | None:
    """Find the words in the text. Typed words must stand whole, so that 2 is not found in 2025."""
    if start is not None and text.startswith(words, start):
        begin = start + len(words) - len(words.lstrip())
        return Span(begin, begin + len(words.strip()))
    return next(iter(Runs(text).places(as_quoted(words.strip()))), None)


def _nested_value(field: Field, text: str) -> Any:
    try:
        value = json.loads(text or ("[]" if field.kind == "list" else "null"))
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError):
        example = '["a", "b"]' if field.kind == "list" else '{"name": "a"}'
        raise RequestError(f"Write the {field.kind} in JSON, as in {example}.") from None
    if not _fits(field, value):
        raise RequestError(f"That doesn't have the types that the schema gives {field.name!r}.")
    return value


def _fits(field: Field, value: Any) -> bool:
    """Whether a value has the field's types. Any part may be null, as in an extracted value."""
    if value is None:
        return True
    if field.kind == "list":
        return isinstance(value, list) and all(_fits(field.parts[0], each) for each in value)
    if field.kind == "object":
        parts = {part.name: part for part in field.parts}
        return isinstance(value, dict) and all(
            name in parts and _fits(parts[name], each) for name, each in value.items()
        )
    if field.kind == "label":
        return value in field.labels
    return type(value) in (_TYPES[field.kind] if field.kind in NUMBERS else (str,))
