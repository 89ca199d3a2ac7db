"""Read a table from an Excel workbook: choose the sheet, find its header, and fill merged cells."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from makeway.errors import OptionError, RequestError
from makeway.tables import header as headers
from makeway.tables.assumptions import Assumptions, ReadOptions
from makeway.tables.cells import Cell, Row, Table, as_text, is_blank, no_rows, plain_name
from makeway.tables.hidden import HiddenRow
from makeway.tables.sheet_columns import SheetColumns, letters
from makeway.tables.workbook import UNCALCULATED, Merge, SheetRow, Workbook


def sheets_with_rows(path: Path, wanted: set[str]) -> tuple[list[str], str | None]:
    """Return the visible sheets with rows, and the first of the sheets that suit `wanted` best."""
    book = Workbook(path)
    scores = _scores(book, [name for name, visible in book.visible.items() if visible], wanted)
    return list(scores), max(scores, key=scores.__getitem__, default=None)


def read_xlsx(
    path: Path, wanted: set[str], options: ReadOptions, assumptions: Assumptions
) -> Table:
    book = Workbook(path)
    name = _choose_sheet(book, wanted, options.sheet)
    if options.sheet is None and sum(book.visible.values()) > 1:
        assumptions.add(f"the sheet {name!r}", "--sheet")
    last_rows = _last_rows(book, name)
    layout = SheetColumns(last_rows)
    header, below = _header(_as_seen(book.rows(name), layout), path, wanted, options, assumptions)
    filled_below = (layout.place(at) + 1 for at, last in last_rows.items() if last > header[0])
    width = max(*(headers.extent(cells) for _, cells in (header, *below)), *filled_below, 0)
    columns = [as_text(cell) for cell in header[1][:width]]
    if options.header_row == 0:
        columns = [f"column_{at + 1}" for at in layout.kept[:width]]
    if gaps := [letters(gap) for gap in layout.gaps if layout.place(gap[0]) < width]:
        assumptions.add(f"that the empty columns {', '.join(gaps)} are no part of the table")
    used = [index for index, column in enumerate(columns) if plain_name(column) in wanted]
    merges = [layout.merge(merge) for merge in book.merges(name) if merge.top > header[0]]
    hidden = book.hidden_columns(name)
    hidden_columns = [index for index, at in enumerate(layout.kept[:width]) if at in hidden]

    def body() -> Iterator[Row]:
        rows = _below(book.rows(name), header[0], layout, width, path)
        hidden_rows = 0
        for number, cells in _with_merges(rows, merges, width):
            if any(cells[index] is UNCALCULATED for index in used):
                raise RequestError(
                    f"{path}, row {number} has a formula without its result. "
                    "Open the file in a spreadsheet and save it."
                )
            cells[:] = (None if cell is UNCALCULATED else cell for cell in cells)
            if headers.filled(cells):
                hidden_rows += isinstance(cells, HiddenRow)
                yield number, cells
        _note_hidden(assumptions, hidden_rows, len(hidden_columns))

    return Table(columns, body, assumptions, unit="row", hidden_columns=hidden_columns)


def _header(
    rows: Iterator[Row],
    path: Path,
    wanted: set[str],
    options: ReadOptions,
    assumptions: Assumptions,
) -> tuple[Row, list[Row]]:
    """Return the header, and a sample of the rows below it."""
    if options.header_row is not None:
        return headers.given_header(rows, options.header_row, f"{path}, row")
    top = headers.sample(rows)
    index = headers.find_header(top, wanted)
    headers.note_title(assumptions, "row", top[:index], top[index])
    return top[index], top[index + 1 :]


def _below(
    rows: Iterator[SheetRow], header: int, layout: SheetColumns, width: int, path: Path
) -> Iterator[Row]:
    """Yield the rows below the header. A value outside the table's columns is an error."""
    known = set(layout.kept[:width])
    for number, cells, is_hidden in rows:
        if number > header and cells:
            if any(_has_value(cells[column]) for column in cells.keys() - known):
                raise RequestError(
                    f"{path}, row {number} has {max(cells) + 1} cells, but the header has {width}. "
                    "Name every column."
                )
            kept = layout.cells(cells)[:width]
            yield number, HiddenRow(kept) if is_hidden else kept


def _note_hidden(assumptions: Assumptions, rows: int, columns: int) -> None:
    counts = {"row": rows, "column": columns}
    named = [f"{n:,} hidden {unit}{'s' if n > 1 else ''}" for unit, n in counts.items() if n]
    if named:
        verb = "is" if rows + columns == 1 else "are"
        assumptions.add(f"that {' and '.join(named)} {verb} part of the table")


def _choose_sheet(book: Workbook, wanted: set[str], given: str | None) -> str:
    names = [
        name
        for name, visible in book.visible.items()
        if (visible if given is None else plain_name(name) == plain_name(given))
    ]
    if given is not None and not names:
        raise RequestError(
            f"{book.path} has no sheet {given!r}. It has: {', '.join(book.visible)}."
        )
    scores = _scores(book, names, wanted)
    fitting = [name for name, score in scores.items() if score == max(scores.values())]
    if not fitting:
        raise no_rows(book.path)
    if len(fitting) > 1:
        message = "{path} has several sheets. Choose one with {sheet}: {names}."
        raise OptionError(message, path=book.path, names=", ".join(fitting))
    return fitting[0]


def _scores(book: Workbook, names: list[str], wanted: set[str]) -> dict[str, tuple[int, bool]]:
    """Score each sheet by the wanted columns that it has, and by whether rows follow its header."""
    return {
        name: (headers.matches(top[headers.find_header(top, wanted)][1], wanted), len(top) > 1)
        for name in names
        if (top := _top(book, name))
    }


def _top(book: Workbook, sheet: str) -> list[Row]:
    top = _first_rows(book, sheet)
    return list(_as_seen(top, SheetColumns(_last_filled(top))))


def _first_rows(book: Workbook, sheet: str) -> list[SheetRow]:
    filled = (row for row in book.rows(sheet) if any(map(_is_seen, row.cells.values())))
    return list(islice(filled, headers.SAMPLE_ROWS))


def _last_rows(book: Workbook, sheet: str) -> dict[int, int]:
    """Return each filled column of the sheet, with a last row in which it was found filled.

    The whole sheet is parsed only if it uses more columns than its first rows do.
    """
    last_rows = _last_filled(_first_rows(book, sheet))
    is_complete = book.columns_in_use(sheet) <= last_rows.keys()
    return last_rows if is_complete else _last_filled(book.rows(sheet))


def _last_filled(rows: Iterable[SheetRow]) -> dict[int, int]:
    """Return each filled column, with the last of these rows in which it is filled."""
    return {at: row.number for row in rows for at, cell in row.cells.items() if _is_seen(cell)}


def _as_seen(rows: Iterable[SheetRow], layout: SheetColumns) -> Iterator[Row]:
    """Yield the rows for finding the header, with "=" for a formula that has no result."""
    for row in rows:
        yield row.number, ["=" if c is UNCALCULATED else c for c in layout.cells(row.cells)]


def _is_seen(cell: Cell) -> bool:
    return cell is UNCALCULATED or not is_blank(cell)


def _has_value(cell: Cell) -> bool:
    return cell is not UNCALCULATED and not is_blank(cell)


def _with_merges(rows: Iterator[Row], merges: list[Merge], width: int) -> Iterator[Row]:
    """Copy each merged cell's value, which is stored only in its corner, to all that it covers."""
    waiting = deque(merges)
    begun: dict[Merge, Cell] = {}
    for number, cells in rows:
        begun = {merge: value for merge, value in begun.items() if merge.bottom >= number}
        while waiting and waiting[0].top <= number:
            merge = waiting.popleft()
            if merge.top == number and merge.left < width:
                begun[merge] = cells[merge.left]
        for merge, value in begun.items():
            for column in range(merge.left, min(merge.right + 1, width)):
                cells[column] = value
        yield number, cells
