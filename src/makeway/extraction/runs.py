"""Split a text into the atoms at whose borders a quote may begin and end, and find quotes again.

An atom is a word, a number with its separators, a gap, or a single other character. A run is a
sequence of neighbouring atoms. The model writes every gap as one space, so a line break in a PDF
doesn't end a quote.
"""

from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import regex

from makeway.protocol.text import well_formed

_LONGEST_WORD = 40
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
"""The scripts that have no spaces between words, or that join particles to words."""
_ATOM = regex.compile(
    r"(?V1)(?P<gap>[\s\x00-\x1f]+)"
    r"|(?<=\d[-/]\d{1,2}[-/])\d{2,4}(?!\d)"  # A date ends here, even if a comma and digits follow.
    rf"|\d{{1,{_LONGEST_WORD}}}(?:[.,:'’](?!\d+[-/]\d+[-/])\d{{1,20}}){{0,5}}"
    rf"|[\p{{L}}\p{{M}}--{_UNSPACED}]{{1,{_LONGEST_WORD}}}"
    r"|.\p{M}{0,4}"
)


class Span(NamedTuple):
    start: int
    end: int

    def overlaps(self, other: "Span") -> bool:
        return self.start < other.end and other.start < self.end


class Runs:
    """The atoms of a text, or of the part of the text that lies `within` a span."""

    def __init__(self, text: str, within: Span | None = None) -> None:
        self.text = text
        self.within = within or Span(0, len(text))
        found = list(_ATOM.finditer(text, *self.within))
        self.atoms = [" " if each["gap"] else well_formed(each[0]) for each in found]
        self._offsets = [*(each.start() for each in found), self.within.end]
        self._spelling = "".join(self.atoms)

    @cached_property
    def _borders(self) -> dict[int, int]:
        """Each border between atoms: its offset in the text, by its offset in the joined atoms."""
        in_spelling = accumulate(map(len, self.atoms), initial=0)
        return dict(zip(in_spelling, self._offsets, strict=True))

    def places(self, quote: str) -> list[Span]:
        """Return every place in the text that has the quote as a run."""
        places, borders, offset = [], self._borders, -1
        while quote and (offset := self._spelling.find(quote, offset + 1)) >= 0:
            if offset in borders and offset + len(quote) in borders:
                places.append(Span(borders[offset], borders[offset + len(quote)]))
        return places


def as_quoted(text: str) -> str:
    """Return a part of a text as the model would have to write it."""
    return "".join(Runs(text).atoms).strip()
