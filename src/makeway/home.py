"""Find the folder where makeway keeps its files, and write files there.

A file appears whole or not at all, even after a power cut.
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from platformdirs import user_data_path


def home() -> Path:
    """Return makeway's folder, creating it if need be. `MAKEWAY_HOME` overrides the default."""
    chosen = os.environ.get("MAKEWAY_HOME")
    folder = Path(chosen).expanduser() if chosen else user_data_path("makeway", appauthor=False)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder.absolute()


@contextmanager
def private_file(path: Path) -> Iterator[BinaryIO]:
    """Write a file that only its owner can read, and that appears whole or not at all."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, suffix=".partial")
    try:
        with open(descriptor, "wb") as file:
            yield file
        publish(Path(draft), path)
    finally:
        Path(draft).unlink(missing_ok=True)


def write_private(path: Path, text: str) -> None:
    with private_file(path) as file:
        file.write(text.encode())


def publish(draft: Path, path: Path) -> None:
    """Rename a finished file into place, so that even a power cut leaves no partial file."""
    with draft.open("r+b") as file:
        os.fsync(file.fileno())
    draft.replace(path)
    with suppress(OSError):  # Windows and some file systems can't sync a folder.
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
