"""Read a table from standard input, or write one to standard output, where the file's name is `-`.

An input is read several times, and an output must appear whole, so both pass through a temporary
file.
"""

import codecs
import re
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from makeway.errors import RequestError
from makeway.tables.assumptions import ReadOptions
from makeway.tables.cells import plain_name
from makeway.tables.compression import kind_of
from makeway.tables.output import OutputFile
from makeway.tables.read import MAX_BYTES, read_table
from makeway.tables.write import check_output

PIPE = Path("-")
_KINDS_BY_OPENING = {
    rb'\{\s*["}]': ".jsonl",
    rb'\[\s*[\]{"]': ".json",
    rb"PAR1": ".parquet",
    rb"PK\x03\x04": ".xlsx",
}
_OUTPUT_KINDS = {".json": ".jsonl", ".jsonl": ".jsonl", ".ndjson": ".jsonl", ".tsv": ".tsv"}
_CHUNK = 2**20


@contextmanager
def input_file(path: Path, wanted: Collection[str] = ()) -> Iterator[Path]:
    """Yield the path itself, or for `-`, a copy of standard input that is named for its format.

    `wanted` has the plain names of columns that the table should have, if any are known.
    """
    if path != PIPE:
        yield path
        return
    if sys.stdin.isatty():
        raise RequestError("The input is -, but nothing is piped in.")
    with tempfile.TemporaryDirectory() as folder:
        if not (chunk := sys.stdin.buffer.read(_CHUNK)):
            raise RequestError("The piped input is empty. Did the command before this one fail?")
        copy = Path(folder, f"stdin{_kind_by(chunk, wanted)}")
        with copy.open("wb") as file:
            while chunk and file.tell() <= MAX_BYTES:  # The reader refuses a file that is larger.
                file.write(chunk)
                chunk = sys.stdin.buffer.read(_CHUNK)
        is_table = not copy.suffix and read_table(copy, set(), ReadOptions()).delimited
        yield copy.rename(copy.with_suffix(".csv")) if is_table else copy


def _kind_by(opening: bytes, wanted: Collection[str]) -> str:
    """Return the extension that suits the input's first bytes, or "" to let the reader decide.

    Text counts as CSV or TSV unless there are `wanted` columns and its first line names none.
    """
    start = opening.removeprefix(codecs.BOM_UTF8).lstrip()
    if not start:
        return ".jsonl"
    for mark, kind in _KINDS_BY_OPENING.items():
        if re.match(mark, start):
            return kind
    first_line = start.partition(b"\n")[0].decode(errors="replace")
    names = {plain_name(name.strip('" \r')) for name in re.split("[,;|\t]", first_line)}
    if wanted and names.isdisjoint(wanted):
        return ""
    return ".tsv" if "\t" in first_line else ".csv"


class StandardOutput:
    """An `OutputFile` for `-`. A JSON input gives JSONL, TSV gives TSV, and the others give CSV."""

    path = None

    def __init__(self, source: Path) -> None:
        self.kind = _OUTPUT_KINDS.get(kind_of(source), ".csv")

    def reserved(self) -> AbstractContextManager[None]:
        return nullcontext()

    @contextmanager
    def writing(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory() as folder:
            draft = Path(folder, "stdout")
            yield draft
            if not draft.stat().st_size:  # The next command would take an empty pipe for a failure.
                draft.write_bytes(b"\n")
            with draft.open("rb") as file:
                if file.read(3) != codecs.BOM_UTF8:  # Only spreadsheets want that mark.
                    file.seek(0)
                shutil.copyfileobj(file, sys.stdout.buffer)
                sys.stdout.buffer.flush()


def output_file(path: Path, *, overwrite: bool, source: Path) -> OutputFile | StandardOutput:
    if path == PIPE:
        return StandardOutput(source)
    check_output(path)
    return OutputFile(path, overwrite=overwrite, source=source)
