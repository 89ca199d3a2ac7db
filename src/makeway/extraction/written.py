"""Convert the numbers and dates that a model writes freely in the answer of a `batch` job.

A model often begins to copy "29 June 2007" or "$12,000". A strict grammar would force those digits
into a different value. So the model may write such values in any format, and code converts them.
"""

import re
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any, Literal, NamedTuple

from makeway.errors import ModelError
from makeway.extraction.conversion import WANTED, reading_of
from makeway.extraction.dates import dates_in
from makeway.extraction.fields import MOMENTS, NUMBERS, Field
from makeway.extraction.numbers import DIGITS
from makeway.extraction.readings import Reading
from makeway.extraction.runs import Span
from makeway.structure.scalars import NUMBER_KEYWORDS

Freedom = Literal["dates", "dates and numbers"]
"""The kinds of value that the grammar lets the model write in any format."""
Path = list[str | int]

_UNLIKE_JSON = re.compile(
    r"[$£¥€₹₩₽₺]\s?\d|\d\s?[€₽₺%]|\d[,'’]\d|\d[.\s]\d{3}\b"
    r"|(?i:\d\s?(?:k|m|bn|mio|mrd|thousand|million|billion|lakh|crore)\b)"
)
_CURRENCY_SIGN = re.compile(r"[$£¥€₹₩₽₺]")
_ANY_AMOUNT = re.compile(r"(?i)(total[ _]?)?(amount|total|price|sum|cost)")
"""The names of fields that any sum of money may suit, unlike `tip` or `discount`."""
_LONGEST = 80
_MOST_PLACES = 8
_MOST_DOUBTS = 32
_HOLD_VALUES = ("enum", "const", "default", "examples")
_HOLD_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_CONDITIONS = ("if", "not", "contains", "propertyNames", "dependentSchemas", "oneOf")


def has_numbers_unlike_json(text: str) -> bool:
    return bool(_UNLIKE_JSON.search(text))


def loosened(schema: Any, freedom: Freedom) -> Any:
    """Return the schema with any text allowed for the kinds of values that `freedom` names."""
    if isinstance(schema, list):
        return [loosened(each, freedom) for each in schema]
    if not isinstance(schema, dict) or "enum" in schema or "const" in schema:
        return schema
    result = {key: _loosened_part(key, part, freedom) for key, part in schema.items()}
    types = result["type"] if isinstance(result.get("type"), list) else [result.get("type")]
    if result.get("format") in MOMENTS:
        return {key: part for key, part in result.items() if key != "format"} | {
            "maxLength": _LONGEST
        }
    if freedom == "dates" or "string" in types or not set(types) & set(NUMBERS):
        return result
    # A bound would force the first digits of "12,000" into a different value too.
    unbounded = {key: part for key, part in result.items() if key not in NUMBER_KEYWORDS}
    return unbounded | {"type": [*types, "string"], "maxLength": _LONGEST}


def _loosened_part(key: str, part: Any, freedom: Freedom) -> Any:
    if key in _HOLD_NAMED_SCHEMAS and isinstance(part, dict):
        return {name: loosened(each, freedom) for name, each in part.items()}
    return part if key in _HOLD_VALUES or key in _CONDITIONS else loosened(part, freedom)


class Doubt(NamedTuple):
    """A value that the model may have got wrong.

    It is either a number whose digits are only a part of a number in the text, or a null although
    the text has an amount of money.
    """

    path: Path
    field: Field
    written: float | None
    meant: dict[str, Reading]
    """The text's numbers that the model may have meant, by the words that the text has for them."""


class WrittenValues:
    """The numbers and dates of one answer, and the text that the answer is about."""

    def __init__(self, text: str) -> None:
        self._text = text
        self.readings: list[tuple[Path, Reading]] = []
        self.doubts: list[Doubt] = []
        self._doubted = 0
        self._stated: dict[tuple[str, str], tuple[dict[Span, Reading], set[float]]] = {}
        """For each kind of field, the readings of the text's numbers, and all their values."""
        self.unread = 0
        """The count of dates and times that became null, because they could not be converted."""

    def converted(self, field: Field, value: Any, path: Path) -> Any:
        if field.kind == "object" and isinstance(value, dict):
            present = (part for part in field.parts if part.name in value)
            return value | {
                p.name: self.converted(p, value[p.name], [*path, p.name]) for p in present
            }
        if field.kind == "list" and isinstance(value, list):
            return [
                self.converted(field.parts[0], v, [*path, index]) for index, v in enumerate(value)
            ]
        is_null_amount = value is None and _ANY_AMOUNT.fullmatch(field.name)
        if field.kind in NUMBERS and (isinstance(value, int | float) or is_null_amount):
            self._doubt(field, value, path)
        if not (field.is_converted and isinstance(value, str)):
            return value
        if not (reading := self._reading(field, value)):
            return value if field.kind in NUMBERS else self._unread(field, value)
        self.readings.append((path, reading))
        return next(iter(reading.values.values()))

    def _reading(self, field: Field, words: str) -> Reading | None:
        """Read the model's words where the text has them, since the text may add a currency."""
        places = re.finditer(rf"(?<![\w.,]){re.escape(words)}(?!\w|[.,]\d)", self._text)
        spans = [Span(*each.span()) for each in islice(places, _MOST_PLACES if words else 0)]
        in_text = [(span, reading_of(field, self._text, span)) for span in spans]
        # Another place with the same words may have a sign or a scale that this value lacks.
        exact = (found for span, found in in_text if found and found.span == span)
        alone = reading_of(field, words, Span(0, len(words)))
        reading = next(exact, in_text[0][1] if in_text else alone)
        if not reading or field.kind in NUMBERS:
            return reading
        if field.kind != "date":  # The schema's formats need a zone.
            return replace(reading, values={w: _with_zone(v) for w, v in reading.values.items()})
        day = reading.values.get(None)
        sources = {repr(each.values): each for each in self._dates if day in each.values.values()}
        if len(sources) != 1:  # The text has the day in plain words too, or not at all.
            return reading
        (source,) = sources.values()
        models_order_first = sorted(source.values.items(), key=lambda each: each[1] != day)
        return replace(source, values=dict(models_order_first))

    def _unread(self, field: Field, words: str) -> None:
        """Count a date or time that can't be read, or raise if its field can't be null."""
        if not field.may_be_null:
            name = field.name or "its answer"
            raise ModelError(
                f"The model wrote {words!r} for {name}, which is not {WANTED[field.kind]}. "
                "Allow null in the schema if a row may lack that."
            )
        self.unread += any(map(str.isdigit, words))

    def _doubt(self, field: Field, number: float | None, path: Path) -> None:
        """Note the text's numbers that the model may have meant, if it wrote none of them."""
        if (kind := (field.kind, repr(field.rules))) not in self._stated:
            readings = ((span, reading_of(field, self._text, span)) for span in self._numbers)
            readable = {span: reading for span, reading in readings if reading}
            self._stated[kind] = (
                readable,
                {value for r in readable.values() for value in r.values.values()},
            )
        stated, values = self._stated[kind]
        if number in values or self._doubted == _MOST_DOUBTS:
            return
        self._doubted += 1
        digits = re.sub(r"\D", "", str(number)).rstrip("0")
        meant: dict[str, Reading] = {}
        for span, reading in stated.items():
            words = self._text[span.start : span.end]
            with_sign = _CURRENCY_SIGN.search(self._text, max(0, span.start - 1), span.start)
            is_money = with_sign or _CURRENCY_SIGN.search(self._text, span.end, span.end + 2)
            is_unlike_json = not words.isdigit() or reading.span != span
            is_bent = digits and is_unlike_json and digits in re.sub(r"\D", "", words)
            if is_money if number is None else is_bent:
                meant[words] = reading
                if with_sign:
                    meant[with_sign[0] + words] = reading
        if meant:
            self.doubts.append(Doubt(path, field, number, meant))

    @cached_property
    def _numbers(self) -> list[Span]:
        found = DIGITS.finditer(self._text) if has_numbers_unlike_json(self._text) else ()
        return [Span(*each.span()) for each in found]

    @cached_property
    def _dates(self) -> list[Reading]:
        return list(dates_in(self._text, Span(0, len(self._text))))


def _with_zone(moment: str) -> str:
    return moment if re.search(r"[-+]\d\d:\d\d$", moment) else f"{moment}Z"
