"""Turn a text's true values into the answer that the model should have written, with quotes."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from makeway.errors import RequestError
from makeway.extraction.conversion import reading_of
from makeway.extraction.dates import dates_in, times_in
from makeway.extraction.fields import NUMBERS, Field
from makeway.extraction.grammar import LONGEST_SUPPORT, serialized
from makeway.extraction.runs import Runs, Span, as_quoted
from makeway.protocol import Json

_LONGEST_WHOLE = 1200
"""The most characters of an example that is shown whole."""
_AROUND_A_QUOTE = 150
"""Of a longer example, the model is shown this many characters on each side of each quote."""
_NUMBER_OR_WORDS = re.compile(r"(?=(\b\d(?:[\d.,'’]|\s(?=\d{3}\b))*(?<=\d)|\b[^\W\d]+(?:-\w+)?))")
_SENTENCE = re.compile(r"\S.*?(?:[.!?](?=\s)|$)", re.MULTILINE)


class NotInTextError(RequestError):
    """An example has a value that its text doesn't state."""


def answer_for(fields: list[Field], text: str, values: Json, quotes: Json) -> str:
    """Return the answer as JSON. `quotes` has the shape of `values`, and may lack any part."""
    root = Field("", "object", parts=fields)
    return serialized(_Example(text).written(root, values, quotes))


class _Example:
    def __init__(self, text: str) -> None:
        self._text = text
        self._runs = Runs(text)

    def written(self, field: Field, value: Any, quote: Any) -> Any:
        if field.kind == "list":
            return self._items(field, [] if value is None else value, quote)
        if value is None and field.kind != "object":
            # A quote without a value is a quote that could not be converted.
            return self._given(quote) if field.is_converted else None
        if field.kind == "object":
            if not isinstance(value, dict | None):
                raise RequestError(f"{field.name!r} must be a JSON object, not {value!r:.60}.")
            values = value or {}
            quotes = quote if isinstance(quote, dict) else {}
            return {
                p.name: self.written(p, values.get(p.name), quotes.get(p.name)) for p in field.parts
            }
        if field.kind == "label":
            if value not in field.labels:
                raise RequestError(f"{value!r:.60} is none of the labels of {field.name!r}.")
            return {"value": value, "quote": self._given(quote) or self._support(field, value)}
        return self._quote_of(field, value, self._given(quote))

    def _items(self, field: Field, values: Any, quotes: Any) -> list[Any]:
        if not isinstance(values, list):
            raise RequestError(f"{field.name!r} must be a JSON list, not {values!r:.60}.")
        if not (isinstance(quotes, list) and len(quotes) == len(values)):
            quotes = [None] * len(values)
        return [self.written(field.parts[0], v, q) for v, q in zip(values, quotes, strict=True)]

    def _given(self, quote: Any) -> str | None:
        """Return the quote as the model would write it, or `None` if the text doesn't have it."""
        spelling = "" if quote is None else as_quoted(str(quote))
        return spelling if self._runs.places(spelling) else None

    def _quote_of(self, field: Field, value: Any, quote: str | None) -> str:
        """Return words of the text that state the value.

        A given quote is used only if it means the value, since the user may have corrected the
        value.
        """
        spans = self._runs.places(quote or "")[:1]
        if spans and field.is_converted and self._means(field, spans[0], value):
            return str(quote)
        words = as_quoted(str(value))
        if self._runs.places(words):
            return words
        for span in self._candidates(field, words):
            if not field.is_converted or self._means(field, span, value):
                return as_quoted(self._text[span.start : span.end])
        raise NotInTextError(f"its text doesn't have the {field.name} {words!r:.60}.")

    def _candidates(self, field: Field, words: str) -> Iterator[Span]:
        whole = Span(0, len(self._text))
        if field.kind in NUMBERS:
            yield from (Span(*each.span(1)) for each in _NUMBER_OR_WORDS.finditer(self._text))
        elif field.is_converted:
            readings = (times_in if field.kind == "time" else dates_in)(self._text, whole)
            yield from (each.span for each in readings)
        else:
            for match in _in_any_case(words).finditer(self._text):
                yield from self._runs.places(as_quoted(match[0]))

    def _means(self, field: Field, span: Span, value: Any) -> bool:
        if not (reading := reading_of(field, self._text, span)):
            return False
        if field.kind in NUMBERS:
            with suppress(TypeError, ValueError):
                return float(value) in reading.values.values()
        wanted = reading_of(field, str(value), Span(0, len(str(value))))
        return bool(wanted and set(wanted.values.values()) & set(reading.values.values()))

    def _support(self, field: Field, label: Any) -> str:
        """Return the sentence that shares most words with the label and its field."""
        words = set(re.findall(r"[^\W_]{3,}", f"{label} {field.name}".casefold()))
        sentences = (as_quoted(sentence) for sentence in _SENTENCE.findall(self._text))
        best = max(
            sentences, key=lambda sentence: sum(word in sentence.casefold() for word in words)
        )
        return best if len(best) <= LONGEST_SUPPORT else best[:LONGEST_SUPPORT].rsplit(" ", 1)[0]


def excerpt_of(text: str, answer: str) -> str:
    """Return a short text whole, and of a long text the passages around the answer's quotes."""
    if len(text) <= _LONGEST_WHOLE:
        return text
    matches = (_in_any_case(quote).search(text) for quote in _strings_in(json.loads(answer)))
    passages: list[Span] = []
    for start, end in sorted(match.span() for match in matches if match) or [(0, 0)]:
        span = Span(max(0, start - _AROUND_A_QUOTE), end + _AROUND_A_QUOTE)
        if passages and passages[-1].overlaps(span):
            span = Span(passages[-1].start, max(passages.pop().end, span.end))
        passages.append(span)
    return "\n...\n".join(text[start:end] for start, end in passages)


def _strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _strings_in(each)


def _in_any_case(words: str) -> re.Pattern[str]:
    return re.compile(r"\s+".join(map(re.escape, words.split())), re.IGNORECASE)
