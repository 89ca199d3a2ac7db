"""Turn the model's reply about a piece into findings, which say where each quote stands.

The findings have the shape of the schema. An object is a dictionary, a list is a list of its items,
and any other field is a list of `Finding`s: one from a single piece, and several after merging.
"""

import json
import math
import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

from makeway.extraction.fields import Field
from makeway.extraction.grammar import spelt
from makeway.extraction.runs import Runs, Span
from makeway.protocol import Json
from makeway.protocol.answer import Answer

_NEARBY = 40
"""A field's name counts as the caption of a quote if it stands within so many characters."""
_DOUBTFUL = 0.5


class Finding(NamedTuple):
    """A quote's place in the whole text. An empty place means that the field is not stated."""

    start: int
    end: int
    confidence: float
    label: Any = None

    @property
    def span(self) -> Span:
        return Span(self.start, self.end)


@dataclass
class _Quote:
    """A value as the model wrote it, until it has a place."""

    field: Field
    places: list[Span]
    confidence: float
    label: Any
    findings: list[Finding]


def findings_of(fields: list[Field], runs: Runs, answer: Answer) -> Json:
    reader, quotes = _Reader(runs, answer), list[_Quote]()
    findings = reader.members(fields, json.loads(answer.text), quotes)
    reader.place(quotes)
    for quote in [each for each in quotes if _is_borrowed(each, quotes)]:
        quote.findings[:] = unstated(quote.field, 1 - quote.confidence)
    return findings


def _is_borrowed(quote: _Quote, others: list[_Quote]) -> bool:
    """Whether the model doubtfully filled a field with the sure quote of another field."""
    if quote.confidence >= _DOUBTFUL or not quote.field.may_be_null or quote.field.kind == "label":
        return False
    surer = (each for each in others if each.confidence >= _DOUBTFUL and each.field.kind != "label")
    return any(each.findings[0].span.overlaps(quote.findings[0].span) for each in surer)


class _Reader:
    """Walks through the reply's JSON and its text together, to find the tokens of each value."""

    def __init__(self, runs: Runs, answer: Answer) -> None:
        self._runs, self._written, self._cursor = runs, answer.text.encode(), 0
        self._token_ends = list(accumulate(len(each.utf8) for each in answer.logprobs))
        self._logprobs = [each.logprob or 0.0 for each in answer.logprobs]
        self._taken: set[int] = set()
        """The offsets of the characters that other values have quoted."""

    def members(self, fields: list[Field], values: Json | None, quotes: list[_Quote]) -> Json:
        """Add the values that still need a place to `quotes`."""
        if values is None:
            confidence = self._confidence_of(None)
            return {field.name: unstated(field, confidence) for field in fields}
        members = {}
        for field in fields:
            self._pass(field.name)
            members[field.name] = self._value(field, values[field.name], quotes)
        return members

    def _value(self, field: Field, value: Any, quotes: list[_Quote]) -> Any:
        if field.kind == "object":
            return self.members(field.parts, value, quotes)
        if field.kind == "list":
            return list(self._items(field.parts[0], value))
        if value is None:
            return unstated(field, self._confidence_of(None))
        if field.kind == "label":
            self._pass("value")
            label, confidence = value["value"], self._confidence_of(value["value"])
            self._pass("quote")
            self._pass(value := value["quote"])
        else:
            label, confidence = None, self._confidence_of(value)
        quotes.append(_Quote(field, self._runs.places(value), confidence, label, []))
        return quotes[-1].findings

    def _items(self, field: Field, values: list[Any]) -> Iterator[Any]:
        """An item that the model wrote more often than the text has it is left out."""
        written = Counter[str]()
        for value in values:
            item = self._value(field, value, quotes := list[_Quote]())
            written[key := json.dumps(value)] += 1
            if not quotes or written[key] <= min(len(quote.places) for quote in quotes):
                self.place(quotes, in_item=True)
                yield from [item] if any(stated(field, item)) else ()

    def place(self, quotes: list[_Quote], *, in_item: bool = False) -> None:
        """Choose among the places of each quote. An item's values stand near its rarest value."""
        anchor: Span | None = None
        for quote in sorted(
            quotes, key=lambda each: sum(map(self._is_free, each.places)) or math.inf
        ):
            if not quote.places:
                raise ValueError("The model's reply has a quote that is not in the text.")
            span = min(quote.places, key=lambda each: self._rank(quote.field, each, anchor))
            quote.findings.append(Finding(*span, quote.confidence, quote.label))
            if quote.field.kind != "label":
                self._taken.update(range(*span))
            anchor = anchor or (span if in_item else None)

    def _is_free(self, span: Span) -> bool:
        return span.start not in self._taken

    def _rank(self, field: Field, span: Span, anchor: Span | None) -> tuple[int, ...]:
        text = self._runs.text
        if anchor:
            between = text[min(span.end, anchor.end) : max(span.start, anchor.start)]
            return not self._is_free(span), between.count("\n"), len(between)
        words = re.findall(r"[^\W_]{3,}", field.name.casefold())
        before = text[max(0, span.start - _NEARBY) : span.start].casefold()
        after = text[span.end : span.end + _NEARBY // 4].casefold()
        captions = (-sum(word in side for word in words) for side in (before, after))
        has_a_minus = text[max(0, span.start - 2) : span.start].rstrip("$£€").endswith("-")
        return not self._is_free(span), *captions, has_a_minus

    def _pass(self, value: Any) -> int:
        """Move past the next value in the reply, and return the offset at which it begins."""
        spelling = spelt(value).encode()
        start = self._written.index(spelling, self._cursor)
        self._cursor = start + len(spelling)
        return start

    def _confidence_of(self, value: Any) -> float:
        first = bisect_right(self._token_ends, self._pass(value))
        last = bisect_left(self._token_ends, self._cursor)
        return float(f"{math.exp(sum(self._logprobs[first : last + 1])):.4g}")


def unstated(field: Field, confidence: float) -> Any:
    if field.kind == "object":
        return {part.name: unstated(part, confidence) for part in field.parts}
    return [] if field.kind == "list" else [Finding(0, 0, confidence)]


def stated(field: Field, findings: Any, path: str = "") -> Iterator[tuple[str, Field, Finding]]:
    """Give every finding that has a quote, with its field and the field's path."""
    if field.kind == "object":
        for part in field.parts:
            yield from stated(part, findings[part.name], f"{path}.{part.name}")
    elif field.kind == "list":
        for item in findings:
            yield from stated(field.parts[0], item, path)
    else:
        own = (Finding(*each) for each in findings)
        yield from ((path, field, each) for each in own if each.end)
