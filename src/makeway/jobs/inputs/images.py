"""Find the images of a job's rows, and read them as the rows are sent to the server.

The images are stored with their rows, so a stored job needs no file, and the server opens no file.
"""

import base64
import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from makeway.documents.read import pages_of
from makeway.errors import RequestError
from makeway.jobs.rows import Images
from makeway.jobs.tasks.generate import GenerateTask
from makeway.protocol.image import MAX_IMAGE_BYTES, MAX_IMAGES
from makeway.tables.cells import (
    MAX_ROW_CHARACTERS,
    Cell,
    as_text,
    has_ended_its_reader,
    is_blank,
    unreadable,
)
from makeway.tables.extras import require_extra
from makeway.tables.read_documents import PICTURES

_MOST_BYTES = min(MAX_IMAGE_BYTES, 4 * MAX_ROW_CHARACTERS)
"""The most bytes of one row's images, so that the row fits a request in base64."""


class ImageSource(Protocol):
    def stamp(self, cells: list[Cell]) -> list[Any]:
        """Return values that change with the row's images, without decoding the images."""

    def read(self, position: int, cells: list[Cell]) -> Images: ...


class ImageFiles:
    """The images in the files that a table's rows name."""

    def __init__(self, table: Path | str, task: GenerateTask) -> None:
        """Resolve relative paths from the table's folder. `table` is a string if it is no file."""
        if isinstance(table, str):
            self._folder = Path()
        else:
            self._folder = table if table.is_dir() else table.parent
        self._column = task.layout.image_column or 0
        self._are_documents = task.layout.has_documents
        self._shows_only_scans = not task.needs_vision

    def stamp(self, cells: list[Cell]) -> list[Any]:
        """Hash the file's content, since another file may have the same size and time."""
        with suppress(OSError, ValueError):
            if (path := self._path(cells)) and path.is_file():
                if not _is_pdf(path) and (size := path.stat().st_size) > MAX_IMAGE_BYTES:
                    return [size]  # This file fails its row, whatever it holds.
                with path.open("rb") as file:
                    return [hashlib.file_digest(file, "sha256").hexdigest()]
        return []

    def read(self, position: int, cells: list[Cell]) -> Images:
        if self._are_documents and self._shows_only_scans and any(map(has_ended_its_reader, cells)):
            return None  # The row fails for its text, and a search for scans would fail as slowly.
        try:
            if not (path := self._path(cells)):
                return None
            files, has_text = self._pages(path) if _is_pdf(path) else ([_picture(path)], False)
        except (RequestError, OSError, ValueError) as error:
            return unreadable(str(error))
        return {"images": files, "optional": has_text} if files else None

    def _path(self, cells: list[Cell]) -> Path | None:
        name = as_text(cells[self._column])
        if self._are_documents:
            return self._folder / name if name.lower().endswith((".pdf", *PICTURES)) else None
        if is_blank(name):
            return None
        path = Path(name.strip()).expanduser()
        return self._folder / path if (self._folder / path).exists() else path

    def _pages(self, path: Path) -> tuple[list[str], bool]:
        require_extra(".pdf")
        return pages_of(
            path, only_scans=self._shows_only_scans, most_pages=MAX_IMAGES, most_bytes=_MOST_BYTES
        )


def _is_pdf(path: Path) -> bool:
    return path.suffix.lower() == ".pdf" and path.is_file()


def _picture(path: Path) -> str:
    from makeway.prompt.image_files import read_image  # Pillow is slow to import.

    if len(data := read_image(path).data) > _MOST_BYTES:
        raise RequestError(f"A row's images may have {_MOST_BYTES // 10**6} MB: {path}.")
    return base64.b64encode(data).decode()
