"""Find the images of a job's rows, and read them as the rows are sent to the server.

They are stored with the row, so a stored job needs no file, and the server opens none.
"""

import base64
import io
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Protocol

from makeway.errors import RequestError
from makeway.jobs.rows import Images
from makeway.jobs.tasks.generate import GenerateTask
from makeway.protocol.image import MAX_IMAGE_BYTES, MAX_IMAGES
from makeway.tables.cells import MAX_ROW_CHARACTERS, Cell, as_text, is_blank, unreadable
from makeway.tables.read_documents import PICTURES

_DPI, _LONGEST_SIDE = 150, 2048
_MOST_BYTES = min(MAX_IMAGE_BYTES, 4 * MAX_ROW_CHARACTERS)
"""For a row, so that it fits a request in base64."""


class ImageSource(Protocol):
    def stamp(self, cells: list[Cell]) -> list[Any]:
        """Return values that change with the row's images, without reading the images."""

    def read(self, position: int, cells: list[Cell]) -> Images: ...


class ImageFiles:
    """The images in the files that a table's rows name."""

    def __init__(self, table: Path | str, task: GenerateTask) -> None:
        """Relative paths start at the table's folder. A table that is no file has only a name."""
        self._folder = (
            Path() if isinstance(table, str) else table if table.is_dir() else table.parent
        )
        self._column, self._are_documents = task.layout.image_column or 0, task.layout.has_documents
        self._shows_only_scans = not task.needs_vision

    def stamp(self, cells: list[Cell]) -> list[Any]:
        with suppress(OSError, ValueError):
            if path := self._path(cells):
                return [(status := path.stat()).st_size, status.st_mtime_ns]
        return []

    def read(self, position: int, cells: list[Cell]) -> Images:
        from makeway.prompt.image_files import read_image  # Pillow is slow to import.

        try:
            if not (path := self._path(cells)):
                return None
            is_pdf = path.suffix.lower() == ".pdf" and path.is_file()
            files, has_text = self._pages(path) if is_pdf else ([read_image(path).data], False)
            if sum(map(len, files)) > _MOST_BYTES:
                raise RequestError(f"A row's images may have {_MOST_BYTES // 10**6} MB: {path}.")
        except (RequestError, OSError, ValueError) as error:
            return unreadable(str(error))
        encoded = [base64.b64encode(each).decode() for each in files]
        return {"images": encoded, "optional": has_text} if files else None

    def _path(self, cells: list[Cell]) -> Path | None:
        name = as_text(cells[self._column])
        if self._are_documents:
            return self._folder / name if name.lower().endswith((".pdf", *PICTURES)) else None
        if is_blank(name):
            return None
        path = Path(name.strip()).expanduser()
        return self._folder / path if (self._folder / path).exists() else path

    def _pages(self, path: Path) -> tuple[list[bytes], bool]:
        from makeway.tables.extras import require_extra

        require_extra(".pdf")
        import pypdfium2

        files: list[bytes] = []
        has_text = False
        try:
            with closing(pypdfium2.PdfDocument(path)) as document:
                for page in document:
                    if self._shows_only_scans:
                        is_written = bool(page.get_textpage().get_text_bounded().strip())
                        has_text |= is_written
                        if is_written or not any(page.get_objects()):
                            continue
                    if len(files) == MAX_IMAGES:
                        raise RequestError(f"{path.name} has over {MAX_IMAGES} pages to show.")
                    scale = min(_DPI / 72, _LONGEST_SIDE / max(page.get_size()))
                    page.render(scale).to_pil().save(file := io.BytesIO(), "JPEG", quality=90)
                    files.append(file.getvalue())
        except pypdfium2.PdfiumError as error:
            raise RequestError(f"Can't read {path.name}: {str(error).rstrip('.')}.") from None
        return files, has_text
