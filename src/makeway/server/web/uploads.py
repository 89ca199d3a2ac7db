"""Hold the files that are on their way from the web page to a job, or back.

Only a few files are kept for each owner, and none for long. Several tabs may use one upload, so
starting a job doesn't remove it.
"""

import hashlib
import os
import re
import shutil
import tempfile
import time
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import BinaryIO

from pydantic import BaseModel, Field

from makeway.errors import RequestError
from makeway.jobs.store.database import StoreError
from makeway.server.web.option_names import in_pages_words
from makeway.tables.read import WORKBOOKS
from makeway.tables.read_documents import DOCUMENTS

KEPT_FILES, KEPT_SECONDS = 8, 3600
MAX_UNPACKED_BYTES = 2**30
_SUFFIX = r"\.[a-z0-9]{1,10}(?:\.gz|\.bz2|\.xz)?"
_UPLOAD_ID = re.compile(rf"[0-9a-f]{{64}}({_SUFFIX})?")

_NOT_IN_A_NAME = re.compile(r'[\\/:*?"<>|\x00-\x1f]')
_LONGEST_STEM_BYTES = 200


class UploadedFile(BaseModel):
    upload: str
    name: str = Field(min_length=1, max_length=4096)


class UploadGone(RequestError):
    def __init__(self, name: str, param: str = "upload") -> None:
        super().__init__(f"The server no longer has {name}. Choose the file again.", param)


class Uploads:
    """One owner's uploads.

    An id is the content's digest, plus the extension that picks a reader.
    """

    def __init__(self, jobs_folder: Path, owner: str) -> None:
        self._folder = jobs_folder / "uploads"
        self._prefix = hashlib.sha256(owner.encode()).hexdigest()[:16] + "-"
        """Each owner's file names begin with this, so no id reaches another owner's file."""

    def add(self, content: BinaryIO, name: str) -> str:
        suffix = re.search(rf"{_SUFFIX}\Z", name.lower())
        with self.draft(name) as draft:
            with draft.open("r+b") as file:
                shutil.copyfileobj(content, file)
                file.seek(0)
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            if suffix and suffix[0] in WORKBOOKS:
                _check_unpacked_size(draft, name)
            upload = digest + (suffix[0] if suffix else "")
            draft.replace(self._path(upload, name))
        last_used = _last_used(self._folder.glob(f"{self._prefix}*"))
        for surplus in sorted(last_used, key=last_used.__getitem__)[:-KEPT_FILES]:
            with suppress(OSError):
                surplus.unlink()
        return upload

    @contextmanager
    def draft(self, name: str) -> Iterator[Path]:
        """Yield the path of a new, empty, private file, which is removed if the block fails."""
        try:
            for folder in (self._folder.parent, self._folder):
                folder.mkdir(mode=0o700, exist_ok=True)
            descriptor, path = tempfile.mkstemp(dir=self._folder, suffix=".partial")
            os.close(descriptor)
            try:
                yield Path(path)
            except BaseException:
                Path(path).unlink(missing_ok=True)
                raise
        except OSError as error:
            raise StoreError(f"Can't store {name}: {error.strerror or error}.") from None

    @contextmanager
    def reading(self, upload: str, name: str, param: str = "upload") -> Iterator[Path]:
        """Yield the path of an upload, or raise `UploadGone` for the request's field `param`.

        Errors from the block get the file's `name` in place of its path on the server.
        """
        path = self._path(upload, name)
        try:
            os.utime(path)
            with (
                _under_its_name(path, name)
                if path.suffix in DOCUMENTS
                else nullcontext(path) as path
            ):
                yield path
        except FileNotFoundError:
            raise UploadGone(name, param) from None
        except RequestError as error:
            raise RequestError(
                in_pages_words(error).replace(str(path), name), error.param
            ) from None

    def _path(self, upload: str, name: str) -> Path:
        if not _UPLOAD_ID.fullmatch(upload):
            raise UploadGone(name)
        return self._folder / (self._prefix + upload)


@contextmanager
def _under_its_name(document: Path, name: str) -> Iterator[Path]:
    """Yield a copy of a document under its original name, since its row shows the file's name."""
    stem = _NOT_IN_A_NAME.sub("_", name).encode(errors="replace").rpartition(b".")[0]
    short = stem[:_LONGEST_STEM_BYTES].decode(errors="ignore") or "document"
    with tempfile.TemporaryDirectory() as folder:
        yield shutil.copyfile(document, Path(folder, short + document.suffix))


def sweep(jobs_folder: Path) -> None:
    """Delete every owner's uploads and drafts that have not been used for long."""
    for path, moment in _last_used(jobs_folder.glob("uploads/*")).items():
        if moment < time.time() - KEPT_SECONDS:
            with suppress(OSError):
                path.unlink()


def _last_used(paths: Iterable[Path]) -> dict[Path, float]:
    moments = {}
    for path in paths:
        with suppress(FileNotFoundError):
            moments[path] = path.stat().st_mtime
    return moments


def _check_unpacked_size(workbook: Path, name: str) -> None:
    """Refuse a workbook that unpacks too far, since a small one could fill the server's memory."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(workbook) as parts:
        if sum(part.file_size for part in parts.infolist()) > MAX_UNPACKED_BYTES:
            limit = f"{MAX_UNPACKED_BYTES >> 20:,} MiB"
            raise RequestError(f"{name} unpacks to more than {limit}. Save it as CSV, or split it.")
