"""Write rows as CSV, TSV, xlsx or JSONL, so that text stays text."""

import codecs
import csv
import json
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from makeway.errors import MakewayError, RequestError
from makeway.tables.cells import (
    ABSENT,
    Cell,
    as_moment,
    as_text,
    as_value,
    number_format,
    plain_name,
    without_nan,
)

KINDS = (".csv", ".tsv", ".xlsx", ".jsonl")
_SHEET_ROWS, _SHEET_COLUMNS, _SHEET_CELL = 1_048_575, 16_384, 32_767
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?")
_NOT_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def check_output(path: Path, rows: int = 0, columns: int = 0) -> None:
    if path.suffix.lower() not in KINDS:
        raise RequestError(f"The output's name must end in one of {', '.join(KINDS)}.")
    if path.suffix.lower() == ".xlsx" and rows > _SHEET_ROWS:
        raise RequestError(f"A sheet holds {_SHEET_ROWS:,} rows, not {rows:,}. Write CSV or JSONL.")
    if path.suffix.lower() == ".xlsx" and columns > _SHEET_COLUMNS:
        raise RequestError(
            f"A sheet holds {_SHEET_COLUMNS:,} columns, not {columns:,}. Write CSV or JSONL."
        )


def distinct(kept: list[str], added: list[str]) -> list[str]:
    """`kept` as they are, then `added`, numbered where a name is taken."""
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
) -> None:
    """The first `own` columns are the user's. If they came from CSV, they go back unchanged."""
    check_output(Path(f"output{kind}"), columns=len(columns))
    if kind == ".jsonl":
        _write_jsonl(draft, columns, rows)
    elif kind == ".xlsx":
        _write_xlsx(draft, columns, rows)
    else:
        _write_delimited(draft, "\t" if kind == ".tsv" else ",", columns, rows, own, from_csv)


def _write_jsonl(draft: Path, columns: list[str], rows: Iterable[list[Cell]]) -> None:
    # A sheet may have two columns of one name, but an object can't.
    firsts = {column: at for at, column in reversed(list(enumerate(columns)))}
    repeats = [column for at, column in enumerate(columns) if firsts[column] != at]
    renamed = iter(distinct(columns, repeats)[len(columns) :])
    keys = [column if firsts[column] == at else next(renamed) for at, column in enumerate(columns)]
    with draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        for cells in rows:
            pairs = zip(keys, map(as_value, cells), strict=True)
            line = json.dumps(
                {key: cell for key, cell in pairs if cell != ABSENT}, ensure_ascii=False
            )
            if "NaN" in line or "Infinity" in line:  # Stored jobs may hold these.
                line = json.dumps(json.loads(line, parse_constant=without_nan), ensure_ascii=False)
            file.write(line + "\n")


def _write_delimited(
    draft: Path,
    separator: str,
    columns: list[str],
    rows: Iterable[list[Cell]],
    own: int,
    from_csv: bool,
) -> None:
    def inert(index: int, cell: Cell) -> str:
        text = as_text(as_value(cell))
        if (from_csv and index < own) or not isinstance(cell, str) or not _FORMULA.match(text):
            return text
        return text if _NUMBER.fullmatch(text) else f"'{text}"

    all_ascii = True
    with tempfile.TemporaryFile(dir=draft.parent) as body:
        writer = csv.writer(
            codecs.getwriter("utf-8")(body, "backslashreplace"), delimiter=separator
        )
        for part in ([columns], rows):
            for cells in part:
                texts = [inert(index, cell) for index, cell in enumerate(cells)]
                all_ascii = all_ascii and all(map(str.isascii, texts))
                writer.writerow(texts)
        body.seek(0)
        with draft.open("wb") as file:
            # Without this mark Excel garbles accents. Plain files are spared it.
            file.write(b"" if all_ascii else codecs.BOM_UTF8)
            shutil.copyfileobj(body, file)


def _write_xlsx(draft: Path, columns: list[str], rows: Iterable[list[Cell]]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    book = Workbook(write_only=True)
    sheet = book.create_sheet("Results")

    def sheet_cell(cell: Cell, number: int) -> Any:
        if (moment := as_moment(cell)) is not None or number_format(cell):
            formatted = WriteOnlyCell(sheet)
            formatted.value = as_value(cell) if moment is None else moment
            formatted.number_format = number_format(cell) or formatted.number_format
            return formatted
        # Excel keeps 15 digits of a number.
        if cell is None or (isinstance(cell, int | float) and abs(cell) < 10**15):
            return cell
        text = _NOT_XML.sub(
            lambda match: f"_x{ord(match[0]):04X}_", as_text(cell).replace("\r\n", "\n")
        )
        if len(text) > _SHEET_CELL:
            raise MakewayError(
                f"Row {number} has more than the {_SHEET_CELL:,} characters that fit in a cell of "
                "a sheet. The answers are kept: write a .csv or .jsonl output instead."
            )
        written = WriteOnlyCell(sheet, text)
        written.data_type = "s"  # Never a formula.
        return written if text else None

    try:
        sheet.append([sheet_cell(column, 1) for column in columns])
        for number, cells in enumerate(rows, 2):
            sheet.append([sheet_cell(cell, number) for cell in cells])
    except BaseException:
        sheet.close()
        raise
    book.save(draft)
