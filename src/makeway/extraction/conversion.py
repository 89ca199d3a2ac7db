"""Turn a quote into the value that its field wants."""

import json
from functools import lru_cache
from typing import Any

from makeway.extraction.dates import read_date, read_date_and_time, read_time
from makeway.extraction.fields import NUMBERS, Field
from makeway.extraction.numbers import read_number
from makeway.extraction.readings import Reading
from makeway.extraction.runs import Span
from makeway.structure.scalars import validator_for

_READERS = {"date": read_date, "time": read_time, "date-time": read_date_and_time}
WANTED = {
    "number": "one number",
    "integer": "one whole number",
    "date": "one date with a year",
    "time": "one time of day",
    "date-time": "a date with a time",
    "string": "text",
}
"""What a quote must be for each kind of field, in words for the user."""


def reading_of(field: Field, text: str, span: Span, language: str | None = None) -> Reading | None:
    """Read a quote. Return `None` if it is no value of the field's kind, or breaks its rules."""
    if field.kind in NUMBERS:
        reading = read_number(text, span, language, is_whole=field.kind == "integer")
    elif field.kind in _READERS:
        reading = _READERS[field.kind](text, span, language)
    else:
        reading = Reading(span, {None: text[span.start : span.end]})
    if not (reading and field.rules):
        return reading
    is_valid = _validator(json.dumps(field.rules)).is_valid
    valid = [value for value in reading.values.values() if is_valid(value)]
    if len(valid) == len(reading.values):
        return reading
    return Reading(reading.span, {None: valid[0]}) if valid else None


@lru_cache(1024)
def _validator(rules: str) -> Any:
    return validator_for(json.loads(rules))
