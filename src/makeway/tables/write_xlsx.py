"""Write rows as a workbook. A text that is too long for its cell goes on in a second sheet."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell
from openpyxl.utils import get_column_letter

from makeway.tables.cells import SHEET_CELL, Cell, as_moment, as_text, number_format, sheet_number
from makeway.tables.hidden import HiddenRow

_NOT_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_OVERFLOW = "Long cells"
_GOES_ON = f"… [goes on in the sheet {_OVERFLOW}]"


def write_xlsx(
    draft: Path, columns: list[str], rows: Iterable[list[Cell]], hidden_columns: Sequence[int]
) -> None:
    book = Workbook(write_only=True)
    sheet = book.create_sheet("Results")
    for index in hidden_columns:
        sheet.column_dimensions[get_column_letter(index + 1)].hidden = True

    def fitted(cell: Cell, number: int, column: str) -> Cell:
        text = as_text(cell).replace("\r\n", "\n") if isinstance(cell, str | list | dict) else ""
        if _fits(text, SHEET_CELL):
            return cell
        if _OVERFLOW not in book.sheetnames:
            book.create_sheet(_OVERFLOW).append(["row", "column", "part", "text"])
        overflow = book[_OVERFLOW]
        first, *rest = _parts(text)
        for index, part in enumerate(rest, 2):
            overflow.append([_cell(overflow, each) for each in (number, column[:255], index, part)])
        return first + _GOES_ON

    try:
        for number, cells in enumerate(chain([columns], rows), 1):
            if isinstance(cells, HiddenRow):
                sheet.row_dimensions[number].hidden = True
            pairs = zip(cells, columns, strict=True)
            sheet.append([_cell(sheet, fitted(cell, number, column)) for cell, column in pairs])
            sheet.row_dimensions.clear()  # The row is written, and memory must not grow.
    except BaseException:
        for each in book.worksheets:
            each.close()
        raise
    book.save(draft)


def _cell(sheet: Any, cell: Cell) -> Any:
    moment = as_moment(cell)
    moment = None if getattr(moment, "tzinfo", None) else moment  # A sheet has no time zones.
    if moment is not None or number_format(cell):
        formatted = WriteOnlyCell(sheet)
        formatted.value = sheet_number(cell) if moment is None else moment
        formatted.number_format = number_format(cell) or formatted.number_format
        return formatted
    # Excel keeps 15 digits of a number.
    if cell is None or (isinstance(cell, int | float) and abs(cell) < 10**15):
        return cell
    text = _escaped(as_text(cell).replace("\r\n", "\n"))
    written = WriteOnlyCell(sheet, text)
    written.data_type = "s"  # Text that begins with = must not become a formula.
    return written if text else None


def _escaped(text: str) -> str:
    return _NOT_XML.sub(lambda match: f"_x{ord(match[0]):04X}_", text)


def _fits(text: str, room: int) -> bool:
    """Return whether the text fits, where an escape takes seven characters and an emoji two."""
    return 7 * len(text) <= room or len(_escaped(text).encode("utf-16-le")) // 2 <= room


def _parts(text: str) -> Iterator[str]:
    start, room = 0, SHEET_CELL - len(_GOES_ON)
    while start < len(text):
        size = room
        while not _fits(text[start : start + size], room):
            size //= 2
        yield text[start : start + size]
        start += size
