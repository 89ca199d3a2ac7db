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
from makeway.extraction.grammar import serialized
from makeway.extraction.runs import Runs, Span
from makeway.protocol import Json
from makeway.protocol.answer import Answer

_NEARBY = 40
"""A field's name counts as a quote's caption if it stands within this many characters."""
_DOUBTFUL = 0.5
"""A quote with less confidence than this is doubtful."""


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
    """A value as the model wrote it, before one of its places in the text is chosen."""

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
    """Walks through the reply's JSON and its text together, to find each value's tokens."""

    def __init__(self, runs: Runs, answer: Answer) -> None:
        self._runs = runs
        self._written = answer.text.encode()
        self._cursor = 0
        self._token_ends = list(accumulate(len(each.utf8) for each in answer.logprobs))
        self._logprobs = [each.logprob or 0.0 for each in answer.logprobs]
        self._taken: set[int] = set()
        """The offsets of the characters that other values have quoted."""

    def members(self, fields: list[Field], values: Json | None, quotes: list[_Quote]) -> Json:
        """Return the findings of an object's fields. Add values that need a place to `quotes`."""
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
            label = value["value"]
            confidence = self._confidence_of(value["value"])
            self._pass("quote")
            value = value["quote"]
            self._pass(value)
        else:
            label, confidence = None, self._confidence_of(value)
        quotes.append(_Quote(field, self._runs.places(value), confidence, label, []))
        return quotes[-1].findings

    def _items(self, field: Field, values: list[Any]) -> Iterator[Any]:
        """Yield a list's items, but no item more often than the text has it."""
        written = Counter[str]()
        for value in values:
            quotes: list[_Quote] = []
            item = self._value(field, value, quotes)
            key = json.dumps(value)
            written[key] += 1
            if not quotes or written[key] <= min(len(quote.places) for quote in quotes):
                self.place(quotes, in_item=True)
                if any(stated(field, item)):
                    yield item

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
        """Return a sort key for a place. Free places come first.

        Then come the places nearest the `anchor`, or without an anchor those beside the field's
        name.
        """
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
        spelling = serialized(value).encode()
        start = self._written.index(spelling, self._cursor)
        self._cursor = start + len(spelling)
        return start

    def _confidence_of(self, value: Any) -> float:
        """Move past the next value, and return the joint probability of its tokens."""
        first = bisect_right(self._token_ends, self._pass(value))
        last = bisect_left(self._token_ends, self._cursor)
        return float(f"{math.exp(sum(self._logprobs[first : last + 1])):.4g}")


def unstated(field: Field, confidence: float) -> Any:
    """Return the findings of a field that the text doesn't state."""
    if field.kind == "object":
        return {part.name: unstated(part, confidence) for part in field.parts}
    return [] if field.kind == "list" else [Finding(0, 0, confidence)]


def stated(field: Field, findings: Any, path: str = "") -> Iterator[tuple[str, Field, Finding]]:
    """Yield every finding that has a quote, with the field's path and the field."""
    if field.kind == "object":
        for part in field.parts:
            yield from stated(part, findings[part.name], f"{path}.{part.name}")
    elif field.kind == "list":
        for item in findings:
            yield from stated(field.parts[0], item, path)
    else:
        leaves = (Finding(*finding) for finding in findings)
        yield from ((path, field, finding) for finding in leaves if finding.end)
