"""Write rows as CSV, TSV, xlsx, JSONL or Parquet, so that text stays text."""

import codecs
import csv
import json
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from makeway.errors import RequestError
from makeway.tables.cells import (
    ABSENT,
    SHEET_COLUMNS,
    SHEET_ROWS,
    Cell,
    as_text,
    as_value,
    plain_name,
    without_nan,
)
from makeway.tables.compression import COMPRESSIONS, compression_of, kind_of, open_bytes
from makeway.tables.extras import require_extra

_TEXT_KINDS = (".csv", ".tsv", ".jsonl")
KINDS = (*_TEXT_KINDS, ".xlsx", ".parquet")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?")


def check_output(path: Path, rows: int = 0, columns: int = 0) -> None:
    if kind_of(path) not in (_TEXT_KINDS if compression_of(path) else KINDS):
        raise RequestError(
            f"The output's name must end in one of {', '.join(KINDS)}. "
            f"The first three may be followed by {', '.join(COMPRESSIONS)}."
        )
    require_extra(kind_of(path))
    if path.suffix.lower() == ".xlsx" and rows > SHEET_ROWS:
        raise RequestError(f"A sheet holds {SHEET_ROWS:,} rows, not {rows:,}. Write CSV or JSONL.")
    if path.suffix.lower() == ".xlsx" and columns > SHEET_COLUMNS:
        raise RequestError(
            f"A sheet holds {SHEET_COLUMNS:,} columns, not {columns:,}. Write CSV or JSONL."
        )


def distinct(kept: list[str], added: list[str]) -> list[str]:
    """Return `kept` unchanged and then `added`, with `_2` and so on after a name that is taken."""
    names, taken, numbers = list(kept), set(map(plain_name, kept)), Counter[str]()
    for name in added:
        free = name
        while plain_name(free) in taken:
            numbers[plain_name(name)] += 1
            free = f"{name}_{numbers[plain_name(name)] + 1}"
        names.append(free)
        taken.add(plain_name(free))
    return names


def write_table(
    draft: Path,
    kind: str,
    columns: list[str],
    rows: Iterable[list[Cell]],
    *,
    own: int,
    from_csv: bool,
    arrow_schema: str | None = None,
    hidden_columns: Sequence[int] = (),
) -> None:
    """Write the rows to the file `draft`, in the format of the extension `kind`.

    The first `own` columns are the user's. If they came from CSV, they go back unchanged. In other
    CSV and TSV cells, text that a spreadsheet would run as a formula is escaped.
    """
    name = Path(f"output{kind}")
    check_output(name, columns=len(columns))
    if kind == ".xlsx":
        from makeway.tables.write_xlsx import write_xlsx  # Slow to import.

        write_xlsx(draft, columns, rows, hidden_columns)
    elif kind == ".parquet":
        from makeway.tables.write_parquet import write_parquet

        write_parquet(draft, _unique(columns), rows, arrow_schema)
    else:
        with open_bytes(draft, "wb", compression_of(name)) as file:
            if kind_of(name) == ".jsonl":
                _write_jsonl(file, _unique(columns), rows)
            else:
                separator = "\t" if kind_of(name) == ".tsv" else ","
                unchanged = own if from_csv else 0
                texts = (_inert(cells, unchanged) for cells in chain([columns], rows))
                _write_delimited(file, separator, texts, draft.parent)


def _unique(columns: list[str]) -> list[str]:
    """Number repeated names, which a sheet can have but a JSON object or Parquet file can't."""
    firsts = {column: at for at, column in reversed(list(enumerate(columns)))}
    repeats = [column for at, column in enumerate(columns) if firsts[column] != at]
    renamed = iter(distinct(columns, repeats)[len(columns) :])
    return [column if firsts[column] == at else next(renamed) for at, column in enumerate(columns)]


def _write_jsonl(file: BinaryIO, keys: list[str], rows: Iterable[list[Cell]]) -> None:
    for cells in rows:
        pairs = zip(keys, map(as_value, cells), strict=True)
        line = json.dumps({key: cell for key, cell in pairs if cell != ABSENT}, ensure_ascii=False)
        if "NaN" in line or "Infinity" in line:  # Stored jobs may hold these.
            line = json.dumps(json.loads(line, parse_constant=without_nan), ensure_ascii=False)
        file.write(line.encode(errors="backslashreplace") + b"\n")


def _inert(cells: list[Cell], unchanged: int) -> list[str]:
    """Return the cells as text, with an apostrophe before any that looks like a formula.

    The first `unchanged` cells get no apostrophe.
    """
    texts = [as_text(as_value(cell)) for cell in cells]
    for index in range(unchanged, len(cells)):
        text = texts[index]
        if isinstance(cells[index], str) and _FORMULA.match(text) and not _NUMBER.fullmatch(text):
            texts[index] = f"'{text}"
    return texts


def _write_delimited(
    file: BinaryIO, separator: str, rows: Iterable[list[str]], folder: Path
) -> None:
    all_ascii = True
    with tempfile.TemporaryFile(dir=folder) as body:
        writer = csv.writer(
            codecs.getwriter("utf-8")(body, "backslashreplace"), delimiter=separator
        )
        for texts in rows:
            all_ascii = all_ascii and all(map(str.isascii, texts))
            writer.writerow(texts)
        body.seek(0)
        # Without a byte order mark, Excel garbles accents. A file of pure ASCII needs none.
        file.write(b"" if all_ascii else codecs.BOM_UTF8)
        shutil.copyfileobj(body, file)
