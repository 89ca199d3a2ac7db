"""Remember what makeway wrote, so that a later command can recognize it in an input table.

Only digests and ids are kept, in `MAKEWAY_HOME/outputs`. They hold none of a table's text.
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from makeway.home import home, write_private
from makeway.tables.cells import Cell, as_text, is_blank

_ERROR = re.compile(r"error(_\d+)?")
_DIGEST_BYTES = 8


class ErrorColumn:
    """The digests of the messages that makeway wrote in an output's column of errors.

    The record is filed under `columns`: the names of all columns up to and including that column.
    """

    def __init__(self, columns: list[str]) -> None:
        self._paths: list[Path] = []
        self._new: set[bytes] = set()
        self.also_under(columns)

    def also_under(self, columns: list[str]) -> None:
        """File the record under a second list of column names too."""
        name = hashlib.sha256(json.dumps(columns).encode()).hexdigest()[:32]
        self._paths.append(home() / "outputs" / f"errors-{name}")

    def add(self, error: Cell) -> None:
        if not is_blank(error):
            self._new.add(_digest(error))

    def save(self) -> None:
        with suppress(OSError):  # Without the record, a later job adds a second error column.
            for path in self._paths:
                path.parent.mkdir(exist_ok=True)
                with path.open("ab") as record:
                    record.write(b"".join(self._new - _digests_in(path)))

    def has_written(self, errors: Callable[[], Iterable[Cell]]) -> bool:
        """Return whether the record exists, and has every one of these error messages."""
        if not self._paths[0].exists():
            return False
        known = _digests_in(self._paths[0])
        return all(is_blank(error) or _digest(error) in known for error in errors())


def _digests_in(path: Path) -> set[bytes]:
    data = path.read_bytes()
    return {data[at : at + _DIGEST_BYTES] for at in range(0, len(data), _DIGEST_BYTES)}


def own_error_column(columns: list[str], cells: Callable[[int], Iterable[Cell]]) -> int | None:
    """Return the index of the last column of errors that makeway itself wrote, if there is one."""
    for at in reversed(range(len(columns))):
        is_named_error = _ERROR.fullmatch(columns[at])
        if is_named_error and ErrorColumn(columns[: at + 1]).has_written(partial(cells, at)):
            return at
    return None


def note_job(output: Path, job_id: str, lineage: str) -> None:
    """Note which job's results this file holds. The note follows the content, and not the name."""
    with suppress(OSError):
        write_private(_job_record(output), f"{job_id} {lineage}")


def job_of(output: Path) -> list[str]:
    """Return the id and the lineage of the job that wrote this file, or nothing."""
    with suppress(OSError):
        return _job_record(output).read_text().split()
    return []


def _job_record(output: Path) -> Path:
    with output.open("rb") as file:
        return home() / "outputs" / f"job-{hashlib.file_digest(file, 'sha256').hexdigest()[:32]}"


def _digest(error: Cell) -> bytes:
    text = as_text(error).encode(errors="replace")
    return hashlib.blake2b(text, digest_size=_DIGEST_BYTES).digest()
