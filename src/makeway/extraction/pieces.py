"""Cut a long text into overlapping pieces, at the best border that lies near each cut.

Sizes are in bytes of UTF-8, because no tokenizer makes more than one token of a byte.
"""

import re
from collections.abc import Iterator

from makeway.extraction.runs import Span

LARGEST = 2400
SMALLEST = 400
_OVERLAP = 1 / 8
"""The least share of a piece that the next piece reads again."""
_BORDERS = [re.compile(each) for each in (r"\f|\n\s*\n", r"[.!?]\s|[。！？]", r"\n", r"\s", r"\W")]
"""The kinds of place at which a text can be cut, the best first."""


def size_of(text: str) -> int:
    return len(text.encode(errors="replace"))


def pieces_of(text: str, size: int, within: Span | None = None) -> Iterator[Span]:
    """Yield pieces of at most `size` bytes. A piece that would be blank is left out."""
    start, last = within or Span(0, len(text))
    while start < last:
        fitting = text[start : min(last, start + size)].encode(errors="replace")[:size]
        length = len(fitting.decode(errors="ignore"))
        end = last if start + length >= last else _border(text, start + length, length // 4)
        if not text[start:end].isspace():
            yield Span(start, end)
        if end == last:
            return
        overlap = int(_OVERLAP * length)
        start = _border(text, end - overlap, overlap // 2)


def _border(text: str, latest: int, reach: int) -> int:
    """Return the last border of the best kind within `reach` characters before `latest`."""
    for pattern in _BORDERS:
        if found := list(pattern.finditer(text, latest - reach, latest)):
            return found[-1].end()
    return latest
