"""Extract a PDF's text, and draw its pages. Only the child process may import this module."""

import io
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import pypdfium2

_DPI, _LONGEST_SIDE = 150, 2048


def texts(path: Path) -> Iterator[str]:
    """Give the text of each page."""
    for page in _pages(path):
        # PDFium marks a hyphen at a line's end, which may be the word's own.
        yield _text(page).replace("\r\n", "\n").replace("\x02", "-") + "\n\n"


def drawings(path: Path, *, only_scans: bool) -> Iterator[bytes | None]:
    """Give each page as a JPEG file.

    With `only_scans`, a page that has text gives `None`, and an empty page gives nothing.
    """
    for page in _pages(path):
        if only_scans and _text(page).strip():
            yield None
        elif not only_scans or any(page.get_objects()):
            scale = min(_DPI / 72, _LONGEST_SIDE / max(page.get_size()))
            page.render(scale).to_pil().save(file := io.BytesIO(), "JPEG", quality=90)
            yield file.getvalue()


def _pages(path: Path) -> Iterator[Any]:
    with closing(pypdfium2.PdfDocument(path)) as document:
        for page in document:
            with closing(page):
                yield page


def _text(page: Any) -> str:
    return str(page.get_textpage().get_text_bounded())
