"""Notice when a loaded model's file is overwritten, so that two models' answers are never mixed."""

import os
from contextlib import ExitStack
from pathlib import Path

from makeway.errors import ModelChangedError
from makeway.models.gguf_files import part_paths

Stamps = dict[Path, tuple[int, int]]
"""The size and the time of the latest write, for each part of a model."""


def stamps_of(model: Path) -> Stamps:
    return {part: _stamp(part.stat()) for part in part_paths(model)}


class FileWatch:
    """Checks a model's files through handles that stay open.

    A file that is replaced by a rename stays whole for its readers, so that counts as no change.
    """

    def __init__(self, stamps: Stamps) -> None:
        self._stamps = stamps
        with ExitStack() as opening:
            self._files = {path: opening.enter_context(path.open("rb")) for path in stamps}
            self._open = opening.pop_all()

    def check(self) -> None:
        for path, file in self._files.items():
            if _stamp(os.fstat(file.fileno())) != self._stamps[path]:
                raise ModelChangedError(f"{path.name} was overwritten, and must be loaded again.")

    def close(self) -> None:
        """Close the files. Later calls of `check` do nothing."""
        self._files = {}
        self._open.close()


def _stamp(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns
