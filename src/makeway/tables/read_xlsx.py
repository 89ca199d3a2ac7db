"""Excel workbooks."""

import datetime
import re
import warnings
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from openpyxl import load_workbook
from openpyxl.utils.escape import unescape

from makeway.errors import RequestError
from makeway.tables import grid
from makeway.tables.cells import Cell, Row, Table, as_text, from_moment, no_rows, plain_name


def sheets_of(path: Path) -> dict[str, bool]:
    """Their names, and whether each is visible."""
    with closing(_open(path)) as book:
        return {sheet.title: sheet.sheet_state == "visible" for sheet in book.worksheets}


def read_xlsx(path: Path, wanted: set[str], sheet: str | None) -> Table:
    sheets = sheets_of(path)
    names = [
        n for n, shown in sheets.items() if (plain_name(n) == plain_name(sheet) if sheet else shown)
    ]
    if not names:
        raise RequestError(f"{path} has no sheet {sheet!r}. It has: {', '.join(sheets)}.")
    tops = {name: top for name in names if (top := grid.sample(_rows(path, name)))}
    headers = {name: grid.find_header(top, wanted) for name, top in tops.items()}
    if not headers:
        raise no_rows(path)
    most = max(grid.matches(cells, wanted) for _, cells in headers.values())
    fitting = [name for name, (_, cells) in headers.items() if grid.matches(cells, wanted) == most]
    if len(fitting) > 1:
        raise RequestError(
            f"{path} has several sheets. Choose one with --sheet: {', '.join(fitting)}."
        )
    name = fitting[0]
    number, cells = headers[name]
    width = max(grid.extent(row) for at, row in tops[name] if at >= number)
    columns = [as_text(cell) for cell in (cells + [None] * width)[:width]]
    used = [index for index, column in enumerate(columns) if plain_name(column) in wanted]

    def rows() -> Iterator[Row]:
        body = grid.body(_rows(path, name), (number, list(columns)), None, f"{path}, row")
        return _with_all_results(body, path, name, used)

    return Table(columns, rows, unit="row")


def _with_all_results(
    rows: Iterator[Row], path: Path, sheet: str, used: list[int]
) -> Iterator[Row]:
    """A formula that no spreadsheet has calculated reads as an empty cell."""
    formulas = _rows(path, sheet, results=False)  # Read only if such a cell turns up.
    for number, cells in rows:
        if empty := [index for index in used if cells[index] is None]:
            written = next(row for at, row in formulas if at == number)
            if any(index < len(written) and written[index] for index in empty):
                raise RequestError(
                    f"{path}, row {number} has a formula without its result. "
                    "Open the file in a spreadsheet and save it."
                )
        yield number, cells


def _rows(path: Path, sheet: str, *, results: bool = True) -> Iterator[Row]:
    with closing(_open(path, results=results)) as book:
        book[sheet].reset_dimensions()  # Some programs write wrong ones.
        try:
            for number, cells in enumerate(book[sheet].iter_rows(), 1):
                yield number, [_cell(cell) for cell in cells]
        except Exception as error:  # Whatever the XML or ZIP parser raises.
            raise RequestError(f"{path} is damaged: {error}.") from None


def _open(path: Path, *, results: bool = True) -> Any:
    warnings.filterwarnings("ignore", module="openpyxl")
    try:
        return load_workbook(path, read_only=True, data_only=results)
    except OSError:
        raise
    except Exception as error:
        raise RequestError(
            f"{path} is not an xlsx workbook, or is damaged or has a password ({error})."
        ) from None


def _cell(cell: Any) -> Cell:
    """The value that a person sees."""
    value = cell.value
    if value is None and getattr(cell, "data_type", "n") in ("s", "str", "inlineStr"):
        return ""
    if isinstance(value, str):
        return unescape(value)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return from_moment(value.date())
    if isinstance(value, datetime.date | datetime.time):
        return from_moment(value)
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    if type(value) is int and re.fullmatch("00+", cell.number_format):
        return str(value).zfill(len(cell.number_format))
    return value if isinstance(value, int | float | None) else str(value)
