"""Put what was typed into a PDF's form into the page's text, each value next to its caption."""

import ctypes
from collections.abc import Callable, Iterator
from functools import partial
from math import hypot
from typing import Any, NamedTuple

import pypdfium2.raw as pdfium

_TICKED = (pdfium.FPDF_FORMFIELD_CHECKBOX, pdfium.FPDF_FORMFIELD_RADIOBUTTON)
_UNSEEN = pdfium.FPDF_ANNOT_FLAG_HIDDEN | pdfium.FPDF_ANNOT_FLAG_NOVIEW
_FARTHEST_LEFT, _FARTHEST_ELSEWHERE = 300, 30
"""The most points between a field and its caption: to the left, and on any other side."""


class _Box(NamedTuple):
    left: float
    bottom: float
    right: float
    top: float


class Entry(NamedTuple):
    name: str
    value: str
    box: _Box
    is_tick: bool = False


def entries_of(page: Any) -> Iterator[Entry]:
    """Yield the filled fields, the check boxes, and the text that was typed onto the page."""
    for index in range(pdfium.FPDFPage_GetAnnotCount(page)):
        annotation = pdfium.FPDFPage_GetAnnot(page, index)
        try:
            entry = _entry(annotation, page.formenv)
        finally:
            pdfium.FPDFPage_CloseAnnot(annotation)
        if entry and entry.value.strip():
            yield entry


def _entry(annotation: Any, form: Any) -> Entry | None:
    subtype = pdfium.FPDFAnnot_GetSubtype(annotation)
    if subtype not in (pdfium.FPDF_ANNOT_FREETEXT, pdfium.FPDF_ANNOT_WIDGET):
        return None
    if pdfium.FPDFAnnot_GetFlags(annotation) & _UNSEEN:
        return None
    place = pdfium.FS_RECTF()
    pdfium.FPDFAnnot_GetRect(annotation, place)
    left, right = sorted([place.left, place.right])
    bottom, top = sorted([place.bottom, place.top])
    box = _Box(left, bottom, right, top)
    value_of = partial(pdfium.FPDFAnnot_GetStringValue, annotation)
    if subtype == pdfium.FPDF_ANNOT_FREETEXT:
        return Entry("", _string(partial(value_of, b"Contents")), box)
    if not form or (kind := pdfium.FPDFAnnot_GetFormFieldType(form, annotation)) < 0:
        return Entry(_string(partial(value_of, b"T")), _string(partial(value_of, b"V")), box)
    name = _string(partial(pdfium.FPDFAnnot_GetFormFieldName, form, annotation))
    if kind in _TICKED:
        tick = "[x]" if pdfium.FPDFAnnot_IsChecked(form, annotation) else "[ ]"
        return Entry(name, tick, box, is_tick=True)
    chosen = [
        _string(partial(pdfium.FPDFAnnot_GetOptionLabel, form, annotation, at))
        for at in range(pdfium.FPDFAnnot_GetOptionCount(form, annotation))
        if pdfium.FPDFAnnot_IsOptionSelected(form, annotation, at)
    ]
    value = _string(partial(pdfium.FPDFAnnot_GetFormFieldValue, form, annotation))
    return Entry(name, ", ".join(chosen) or value, box)


def _string(fill: Callable[[Any, int], int]) -> str:
    """Return a string from PDFium, which first gives its size and then writes it as UTF-16."""
    size = fill(None, 0)
    buffer = ctypes.create_string_buffer(size)
    fill(ctypes.cast(buffer, ctypes.POINTER(pdfium.FPDF_WCHAR)), size)
    return buffer.raw[:-2].decode("utf-16-le", "replace")


def text_with(entries: list[Entry], text_page: Any) -> str:
    """Return the page's text, with each entry's value beside its caption.

    An entry without a caption nearby follows the page's text, under its field's name.
    """
    count = text_page.count_chars()
    characters = [chr(pdfium.FPDFText_GetUnicode(text_page, at)) for at in range(count)]
    boxes = {
        at: _Box(*text_page.get_charbox(at, loose=True))
        for at, character in enumerate(characters)
        if not character.isspace() and character != "_"
    }
    before, after, rest = [""] * count, [""] * count, ""
    for entry in sorted(entries, key=lambda each: (-round(each.box.top / 4), each.box.left)):
        at, is_on_the_right = _caption(entry, boxes)
        if at is None:
            rest += f"\n{entry.name}: {entry.value}" if entry.name else f"\n{entry.value}"
        elif is_on_the_right:
            before[at] += f"{entry.value} "
        else:
            after[at] += f" {entry.value}"
    return "".join(map("".join, zip(before, characters, after, strict=True))) + rest


def _caption(entry: Entry, boxes: dict[int, _Box]) -> tuple[int | None, bool]:
    """Return the index of the character to put the entry beside, and whether it is on the right.

    The index is `None` if no text is near enough.
    """
    field = entry.box
    in_line = {
        at: b for at, b in boxes.items() if field.bottom <= (b.bottom + b.top) / 2 <= field.top
    }
    left = [(abs(field.left - b.right), at) for at, b in in_line.items() if b.left < field.left]
    right = [(abs(b.left - field.right), at) for at, b in in_line.items() if b.left >= field.left]
    nearest_left = min(left, default=(2 * _FARTHEST_LEFT, 0))
    if entry.is_tick and right and min(right)[0] < min(nearest_left[0], _FARTHEST_ELSEWHERE):
        return min(right)[1], True
    above = [
        (hypot(max(0, b.bottom - field.top), max(0, field.left - b.left)), -at)
        for at, b in boxes.items()
        if field.left - 2 <= b.right <= field.right
        and (b.bottom + b.top) / 2 > (field.bottom + field.top) / 2
    ]
    if (
        nearest_left[0] <= _FARTHEST_ELSEWHERE
        or not above
        or min(above)[0] > _FARTHEST_ELSEWHERE / 3
    ):
        return (nearest_left[1] if nearest_left[0] <= _FARTHEST_LEFT else None), False
    return max(-at for gap, at in above if gap <= min(above)[0] + 2), False
