"""CSV, TSV and plain lines."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from makeway.errors import RequestError
from makeway.tables import grid
from makeway.tables.cells import MAX_ROW_CHARACTERS, Row, Table, no_rows
from makeway.tables.encoding import detect_encoding, lines_of

SEPARATORS = ",;\t|"


def read_lines(path: Path) -> Table:
    encoding = detect_encoding(path)

    def rows() -> Iterator[Row]:
        with path.open(encoding=encoding) as file:
            for number, line in enumerate(lines_of(file, path), 1):
                if line.strip():
                    yield number, [line.removesuffix("\n")]

    return Table(["text"], rows)


def read_delimited(path: Path, wanted: set[str]) -> Table:
    csv.field_size_limit(MAX_ROW_CHARACTERS)
    encoding = detect_encoding(path)
    with path.open(encoding=encoding) as file:
        declared = re.fullmatch(r'"?sep=(.)"?\n', file.readline(16))
    preferred = "\t" if path.suffix.lower() == ".tsv" else ","
    separators = declared[1] if declared else dict.fromkeys(preferred + SEPARATORS)
    readings = []
    for separator in separators:
        if top := grid.sample(_records(path, encoding, separator, strict=False)):
            header = grid.find_header(top, wanted)
            fitting = sum(len(cells) <= len(header[1]) for _, cells in top) == len(top)
            score = (grid.matches(header[1], wanted), len(header[1]) > 1, fitting, len(header[1]))
            readings.append((score, separator, header))
    if not readings:
        raise no_rows(path)
    _, separator, header = max(readings, key=lambda reading: reading[0])
    quoted = separator != "\t" or not _has_bare_quotes(path, encoding, header)

    def rows() -> Iterator[Row]:
        records = _records(path, encoding, separator, quoted=quoted)
        return grid.body(records, header, "", f"{path}, line")

    return Table(header[1], rows, delimited=True)


def _has_bare_quotes(path: Path, encoding: str, header: Row) -> bool:
    """Spreadsheets quote in tab-separated files. Most other programs leave quotes as they are."""
    with suppress(RequestError):
        return not all(_records(path, encoding, "\t"))
    # Only if every line is a whole row. Otherwise the quotes do mean something, and one is wrong.
    lines = _records(path, encoding, "\t", quoted=False)
    return all(len(cells) in (0, len(header[1])) for number, cells in lines if number > header[0])


def _records(
    path: Path, encoding: str, separator: str, *, strict: bool = True, quoted: bool = True
) -> Iterator[Row]:
    with path.open(encoding=encoding, newline="") as file:
        reader = csv.reader(
            lines_of(file, path),
            delimiter=separator,
            strict=strict,
            quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        )
        line = 1
        try:
            for cells in reader:
                yield line, list(cells)
                line = reader.line_num + 1
        except csv.Error as error:
            if strict:
                raise RequestError(
                    f"{path}, line {line}: a quote is misplaced or never closed ({error}). "
                    'Within a quoted cell, write a quote as "".'
                ) from None
