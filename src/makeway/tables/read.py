"""Open a table of any supported kind, with the reader that its extension calls for."""

import re
from pathlib import Path

from makeway.errors import RequestError
from makeway.tables.cells import Table, plain_name
from makeway.tables.read_json import read_json
from makeway.tables.read_text import SEPARATORS, read_delimited, read_lines

MAX_BYTES = 2 * 2**30
WORKBOOKS = (".xlsx", ".xlsm")
_OTHER_TABLES = (".xls", ".xlsb", ".ods", ".numbers", ".parquet", ".gz", ".zip", ".pdf", ".docx")


def read_table(path: Path, wanted: set[str], sheet: str | None = None) -> Table:
    """`wanted` are the plain names that the prompt uses. They show which row is the header."""
    if not path.is_file():
        raise RequestError(
            f"{path} {'is not a regular file' if path.exists() else 'does not exist'}."
        )
    if path.stat().st_size > MAX_BYTES:
        raise RequestError(f"{path} is larger than the limit of {MAX_BYTES >> 30} GiB. Split it.")
    kind = path.suffix.lower()
    if kind in WORKBOOKS:
        from makeway.tables.read_xlsx import read_xlsx  # Slow to import.

        return read_xlsx(path, wanted, sheet)
    if sheet is not None:
        raise RequestError(f"--sheet is for xlsx files, and {path} is none.")
    if kind in _OTHER_TABLES:
        raise RequestError(f"makeway can't read {kind} files. Save {path} as xlsx, CSV or JSONL.")
    if kind in (".json", ".jsonl", ".ndjson"):
        return read_json(path)
    # Excel saves tab-separated text as .txt.
    if kind in (".csv", ".tsv") or (wanted and "text" not in wanted) or _has_header(path, wanted):
        return read_delimited(path, wanted)
    return read_lines(path)


def _has_header(path: Path, wanted: set[str]) -> bool:
    names = re.split(f"[{SEPARATORS}]", next(read_lines(path).rows(), (0, [""]))[1][0])
    known = wanted | {"text"}
    return len(names) > 1 and any(plain_name(name.strip('" ')) in known for name in names)
