"""Notice that a model's file is overwritten, before two models' answers pass for one's."""

import os
from contextlib import ExitStack
from pathlib import Path

from makeway.errors import ModelChangedError
from makeway.models.gguf_files import part_paths

Stamps = dict[Path, tuple[int, int]]
"""The size and the time of the latest write, of each part."""


def stamps_of(model: Path) -> Stamps:
    return {part: _stamp(part.stat()) for part in part_paths(model)}


class FileWatch:
    """Keeps the files open, since one that is replaced by a rename stays whole for its readers."""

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
        """After this, nothing is checked."""
        self._files = {}
        self._open.close()


def _stamp(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns
