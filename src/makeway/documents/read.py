"""Get a document's text or its pages, from any thread.

A file that can't be read raises a `RequestError` that names it. Children are reused, because
starting one takes as long as reading dozens of small documents.
"""

import atexit
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from makeway.documents.process import ReaderProcess

_MOST_CHILDREN = 2
"""With two, one slow document doesn't hold up all others, and memory stays bounded."""


def text_of(path: Path, *, most_characters: int) -> str:
    """Return the text of a PDF, Word, HTML or mail file."""
    with _pool.borrowed() as reader:
        text, _ = reader.ask("text", path, most_characters=most_characters)
    return str(text)


def pages_of(
    path: Path, *, only_scans: bool, most_pages: int, most_bytes: int
) -> tuple[list[str], bool]:
    """Return a PDF's pages as JPEG files in base64, and whether any was left out for its text.

    With `only_scans`, pages that have text or are empty are left out.
    """
    with _pool.borrowed() as reader:
        has_text, pages = reader.ask(
            "draw", path, only_scans=only_scans, most_pages=most_pages, most_bytes=most_bytes
        )
    return pages, has_text


def stop_idle_readers() -> None:
    _pool.stop_idle()


class _Pool:
    def __init__(self) -> None:
        self.start_afresh()

    def start_afresh(self) -> None:
        """Forget all children. A forked process calls this, as it must not use its parent's."""
        self._places = threading.Semaphore(_MOST_CHILDREN)
        self._idle: list[ReaderProcess] = []
        """The idle children. Taking one from a list is atomic, so no two threads get the same."""

    @contextmanager
    def borrowed(self) -> Iterator[ReaderProcess]:
        with self._places:
            while (reader := self._take_idle()) and not reader.is_reusable:
                reader.stop()
            reader = reader or ReaderProcess(when_idle=self._retire)
            try:
                yield reader
            finally:
                if reader.is_reusable:
                    self._idle.append(reader)
                else:
                    reader.stop()

    def stop_idle(self) -> None:
        while reader := self._take_idle():
            reader.stop()

    def _take_idle(self) -> ReaderProcess | None:
        with suppress(IndexError):
            return self._idle.pop()
        return None

    def _retire(self, reader: ReaderProcess) -> None:
        with suppress(ValueError):  # Another thread has just borrowed it.
            self._idle.remove(reader)
            reader.stop()


_pool = _Pool()
atexit.register(stop_idle_readers)
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_pool.start_afresh)
