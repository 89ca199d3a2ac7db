"""Write a job's output file.

The file appears whole or not at all. Without `--overwrite`, it replaces only a file that makeway
wrote and that nobody has edited since.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from makeway.errors import MakewayError, RequestError
from makeway.home import home, publish, write_private
from makeway.tables.compression import compression_of, kind_of


class OutputFile:
    """An output's path. Hold `reserved` during the job, and write the file within `writing`."""

    def __init__(self, path: Path, *, overwrite: bool, source: Path | None = None) -> None:
        self._shown = path
        self.path = path.resolve()
        self._overwrite = overwrite
        self._source = source
        self._draft = self.path.with_name(f".{self.path.name}.partial")
        name = hashlib.sha256(os.fsencode(self.path)).hexdigest()[:32]
        self._record = home() / "outputs" / name
        """The file that holds the digests of what makeway wrote at this path."""
        self._record.parent.mkdir(exist_ok=True)
        self.kind = kind_of(path) + compression_of(path)

    @contextmanager
    def reserved(self) -> Iterator[None]:
        """Lock the output, and check that it can be written before hours are spent on the job."""
        try:
            held = FileLock(f"{self._record}.lock").acquire(timeout=0)
        except Timeout:
            raise MakewayError(f"Another makeway command is writing {self._shown}.") from None
        with held:
            self._check_replaceable()
            try:
                self._draft.touch()
                self._draft.unlink()
            except OSError as error:
                raise RequestError(
                    f"Can't write in {self.path.parent}: {error.strerror}."
                ) from None
            yield

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield a temporary path to write, and move that file into place when the block ends."""
        try:
            yield self._draft
            self._check_replaceable()
            if self.path.exists():
                self._check_not_open()
                self._draft.chmod(self.path.stat().st_mode)
            # Until the new file is in place, the old one must still count as makeway's.
            write_private(self._record, "\n".join([*self._digests(), _digest(self._draft)]))
            publish(self._draft, self.path)
            write_private(self._record, self._digests()[-1])
        except OSError as error:
            raise MakewayError(
                f"Can't write {self._shown}: {error.strerror or error}. If a program has it open, "
                "close that. The answers are kept: run the same command again."
            ) from None
        finally:
            if os.path.exists(self._draft):
                self._draft.unlink()

    def _check_replaceable(self) -> None:
        if self.path.exists() and not self.path.is_file():
            raise RequestError(f"{self._shown} is not a regular file. Choose another output.")
        if self._overwrite or not self.path.exists():
            return
        if self._source and self._source.exists() and self.path.samefile(self._source):
            problem = "is the input"
        elif not self._digests():
            problem = "exists, and makeway didn't write it"
        elif _digest(self.path) not in self._digests():
            problem = "was edited since makeway wrote it"
        else:
            return
        raise RequestError(f"{self._shown} {problem}. Choose another output, or add --overwrite.")

    def _check_not_open(self) -> None:
        """Raise `OSError` if a spreadsheet program has the file open.

        Only Windows refuses to replace an open file. Elsewhere, the program's next save would undo
        the replacement.
        """
        for marker in (f"~${self.path.name}", f".~lock.{self.path.name}#"):
            if self.path.with_name(marker).exists():
                raise OSError(f"{marker} shows that a spreadsheet has it open")
        self.path.open("ab").close()

    def _digests(self) -> list[str]:
        return self._record.read_text().split() if self._record.exists() else []


def report_file(
    path: str | os.PathLike[str] | None, *, overwrite: bool, source: Path | None = None
) -> OutputFile | None:
    if path is not None and Path(path).suffix.lower() != ".json":
        raise RequestError("The report's name must end in .json.")
    return None if path is None else OutputFile(Path(path), overwrite=overwrite, source=source)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
