"""Extract a PDF's text, and draw its pages. Only the child process may import this module."""

import io
import re
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import pypdfium2

from makeway.documents.pdf_forms import entries_of, text_with
from makeway.errors import RequestError

_DPI, _LONGEST_SIDE = 150, 2048
_BROKEN_WORD = re.compile(r"(\b\w{1,40})?(?:[\x02\ufffe]\n?|\xad\n?)(\w*)")
"""A word that PDFium marks as hyphenated at a line's end. The hyphen may belong to the word."""
_COMPOUND = re.compile(r"\b(?=(\w{1,40}-\w{1,40}))")


def texts(path: Path) -> Iterator[str]:
    """Yield the text of each page. A form feed begins each page after the first."""
    compounds: set[str] = set()

    def joined(match: re.Match[str]) -> str:
        """Rejoin a word that a line's end broke.

        The hyphen stays before a capital or a digit, and in a word that has it elsewhere too.
        """
        first, second = match[1] or "", match[2]
        is_one_word = first[-1:].isalpha() and (second[:1].islower() or (first + second).isupper())
        keeps_hyphen = not is_one_word or f"{first}-{second}".casefold() in compounds
        return f"{first}-{second}" if keeps_hyphen and "\xad" not in match[0] else first + second

    for index, page in enumerate(_pages(path)):
        text = _text(page).replace("\r\n", "\n").replace("\r", "\n").replace("\f", "\n")
        compounds.update(_COMPOUND.findall(text.casefold()))
        page_break = "\n\f" if index else ""
        yield page_break + _BROKEN_WORD.sub(joined, text)


def drawings(path: Path, *, only_scans: bool) -> Iterator[bytes | None]:
    """Yield each page as a JPEG file.

    With `only_scans`, a page that has text yields `None`, and an empty page is skipped.
    """
    for page in _pages(path):
        if only_scans and page.get_textpage().get_text_bounded().strip():
            yield None
        elif not only_scans or any(page.get_objects()):
            scale = min(_DPI / 72, _LONGEST_SIDE / max(page.get_size()))
            file = io.BytesIO()
            page.render(scale).to_pil().save(file, "JPEG", quality=90)
            yield file.getvalue()


def _pages(path: Path) -> Iterator[Any]:
    with closing(pypdfium2.PdfDocument(path)) as document:
        if document.get_formtype() == pypdfium2.raw.FORMTYPE_XFA_FULL:
            raise RequestError(f"{path.name} is a dynamic XFA form. Print it to a new PDF first.")
        document.init_forms()
        for page in document:
            with closing(page):
                yield page


def _text(page: Any) -> str:
    text_page, entries = page.get_textpage(), list(entries_of(page))
    return text_with(entries, text_page) if entries else str(text_page.get_text_bounded())
