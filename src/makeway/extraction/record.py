"""Turn a row's findings into its values, each with its quote, its offset and its page."""

from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from makeway.documents import NOT_READ
from makeway.extraction.conversion import WANTED, reading_of
from makeway.extraction.fields import Field
from makeway.extraction.grammar import LONGEST_QUOTE
from makeway.extraction.readings import Conventions, Reading
from makeway.extraction.reply import Finding, stated
from makeway.extraction.runs import Span, as_quoted
from makeway.protocol import Json

PAGE_BREAK = "\f"
PARTS = ("value", "quote", "start", "page", "confidence")
_LONGEST_IN_A_NOTE = 60
_MOST_RIVALS_NAMED = 3
_MOST_PAGES_NAMED = 10
_NEARLY_FULL = 0.95


class Record:
    """Converts the findings of one row, and collects notes on them for the user."""

    def __init__(self, text: str, conventions: Conventions, *, is_paged: bool = False) -> None:
        self._text = text
        self._conventions = conventions
        self._is_paged = is_paged
        self.notes: list[str] = []
        """What a reader of the row should know, such as where its pieces disagree."""

    def readings(self, field: Field, findings: Any) -> Iterator[Reading]:
        """Yield the readings of a field's numbers and dates, which may show a convention."""
        for _, leaf, finding in stated(field, findings):
            if leaf.is_converted and (reading := self._reading(leaf, finding)):
                yield reading

    def parts(self, field: Field, findings: Any, name: str) -> Json:
        """Return each of `PARTS`. For an object or a list, every part has the value's shape."""
        if field.kind == "object":
            members = {
                p.name: self.parts(p, findings[p.name], f"{name}.{p.name}") for p in field.parts
            }
            if field.may_be_null and not any(stated(field, findings)):
                return dict.fromkeys(PARTS)
            return {part: {key: member[part] for key, member in members.items()} for part in PARTS}
        if field.kind == "list":
            return self._items(field, findings, name)
        return self._scalar(field, [Finding(*each) for each in findings], name)

    def _items(self, field: Field, findings: list[Any], name: str) -> Json:
        (item,) = field.parts
        items = [
            self.parts(item, found, f"{name}[{number}]") for number, found in enumerate(findings, 1)
        ]
        if field.rules.get("uniqueItems") or item.kind == "label":
            first_of_each = {repr(parts["value"]): parts for parts in reversed(items)}
            items = [parts for parts in items if first_of_each[repr(parts["value"])] is parts]
        if len(items) > field.rules.get("maxItems", len(items)):
            self.notes.append(f"{name}: the text has more items than the schema's maxItems.")
        return {part: [parts[part] for parts in items] for part in PARTS}

    def _scalar(self, field: Field, findings: list[Finding], name: str) -> Json:
        if not findings[0].end:
            if not field.may_be_null:
                self.notes.append(f"{name}: the schema requires a value, but no piece states one.")
            return dict.fromkeys(PARTS) | {"confidence": findings[0].confidence}
        # The locale's language may make a quote readable that was not when the pieces were merged.
        readings = {finding: self._reading(field, finding) for finding in findings}
        best, *rivals = sorted(findings, key=lambda finding: readings[finding] is None)
        reading = readings[best]
        span = reading.span if reading else best.span
        value = best.label if field.kind == "label" else self._value(field, reading, name)
        if len(as_quoted(self._quote(span))) > _NEARLY_FULL * LONGEST_QUOTE:
            self.notes.append(f"{name}: the text may go on past this longest possible quote.")
        if rivals:
            others = _listed(list(map(self._described, rivals)), _MOST_RIVALS_NAMED)
            self.notes.append(f"{name}: other pieces disagree, and give {others}.")
        quoted = (value, self._quote(span), span.start, self._page(span), best.confidence)
        return dict(zip(PARTS, quoted, strict=True))

    def _reading(self, field: Field, finding: Finding) -> Reading | None:
        return reading_of(field, self._text, finding.span, self._conventions.language)

    def _value(self, field: Field, reading: Reading | None, name: str) -> Any:
        if not reading:
            rules = f" that fits the schema's {', '.join(field.rules)}" if field.rules else ""
            self.notes.append(f"{name}: the quote is not {WANTED[field.kind]}{rules}.")
            return None
        value, assumed = self._conventions.settle(reading)
        if assumed:
            self.notes.append(f"{name}: read with {assumed}.")
        if field.kind.startswith("date") and value[:4] not in self._quote(reading.span):
            self.notes.append(f"{name}: the year was taken to be {value[:4]}.")
        return value

    def _described(self, rival: Finding) -> str:
        quote = as_quoted(self._quote(rival.span))
        ellipsis = "..." if len(quote) > _LONGEST_IN_A_NOTE else ""
        shown = f'"{quote[:_LONGEST_IN_A_NOTE]}{ellipsis}"'
        place = f"on page {page}" if (page := self._page(rival.span)) else f"at {rival.start}"
        return f"{shown} {place}" if rival.label is None else f"{rival.label} ({shown} {place})"

    def note_unread_pages(self) -> None:
        pages = self._text.split(PAGE_BREAK)
        blank = [str(number) for number, page in enumerate(pages, 1) if not page.strip()]
        if blank:
            named = _listed(blank, _MOST_PAGES_NAMED)
            self.notes.append(f"Pages without text were not read, and may be scans: {named}.")

    def note_unread_attachments(self) -> None:
        lines = (line for line in self._text.split("\n") if line.startswith(NOT_READ))
        if names := ", ".join(line.removeprefix(NOT_READ) for line in lines):
            self.notes.append(f"Attachments without text were not read: {names}.")

    def _quote(self, span: Span) -> str:
        return self._text[span.start : span.end]

    def _page(self, span: Span) -> int | None:
        return 1 + bisect_left(self._page_ends, span.start) if self._is_paged else None

    @cached_property
    def _page_ends(self) -> list[int]:
        return [at for at, character in enumerate(self._text) if character == PAGE_BREAK]


def _listed(names: list[str], most: int) -> str:
    return ", ".join(names[:most]) + (" and more" if len(names) > most else "")
