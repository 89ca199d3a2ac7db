"""Read a table from an Excel workbook: choose the sheet, find its header, and fill merged cells."""

from collections import deque
from collections.abc import Iterator
from pathlib import Path

from makeway.errors import OptionError, RequestError
from makeway.tables import header as headers
from makeway.tables.assumptions import Assumptions, ReadOptions
from makeway.tables.cells import Cell, Row, Table, as_text, no_rows, plain_name
from makeway.tables.workbook import UNCALCULATED, Merge, Workbook


def sheets_with_rows(path: Path) -> list[str]:
    """The visible ones. Those that have only a title or a header come last."""
    book = Workbook(path)
    sizes = {name: len(_top(book, name)) for name, visible in book.visible.items() if visible}
    return sorted(filter(sizes.get, sizes), key=lambda name: sizes[name] < 2)


def read_xlsx(
    path: Path, wanted: set[str], options: ReadOptions, assumptions: Assumptions
) -> Table:
    book = Workbook(path)
    name = _choose_sheet(book, wanted, options.sheet)
    if options.sheet is None and sum(book.visible.values()) > 1:
        assumptions.add(f"the sheet {name!r}", "--sheet")
    if options.header_row is None:
        top = _top(book, name)
        index = headers.find_header(top, wanted)
        header, below = top[index], top[index + 1 :]
        headers.note_title(assumptions, "row", top[:index], header)
    else:
        rows = _without_formulas(book.rows(name))
        header, below = headers.given_header(rows, options.header_row, f"{path}, row")
    width = max(headers.extent(cells) for _, cells in (header, *below))
    columns = [as_text(cell) for cell in _padded(header[1], width)]
    used = [index for index, column in enumerate(columns) if plain_name(column) in wanted]
    merges = [merge for merge in book.merges(name) if merge.top > header[0]]

    def body() -> Iterator[Row]:
        own = (row for row in book.rows(name) if row[0] > header[0] and row[1])
        for number, cells in _with_merges(own, merges, width):
            if headers.filled(_calculated(cells[width:])):
                raise RequestError(
                    f"{path}, row {number} has {len(cells)} cells, but the header has {width}. "
                    "Name every column."
                )
            if any(cells[index] is UNCALCULATED for index in used):
                raise RequestError(
                    f"{path}, row {number} has a formula without its result. "
                    "Open the file in a spreadsheet and save it."
                )
            if headers.filled(cells := _calculated(cells[:width])):
                yield number, cells

    return Table(columns, body, assumptions, unit="row")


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
    scores = {
        name: (headers.matches(top[headers.find_header(top, wanted)][1], wanted), len(top) > 1)
        for name in names
        if (top := _top(book, name))
    }
    fitting = [name for name, score in scores.items() if score == max(scores.values())]
    if not fitting:
        raise no_rows(book.path)
    if len(fitting) > 1:
        message = "{path} has several sheets. Choose one with {sheet}: {names}."
        raise OptionError(message, path=book.path, names=", ".join(fitting))
    return fitting[0]


def _top(book: Workbook, sheet: str) -> list[Row]:
    top = headers.sample(_without_formulas(book.rows(sheet)))
    width = max((len(cells) for _, cells in top), default=0)
    return [(number, _padded(cells, width)) for number, cells in top]


def _without_formulas(rows: Iterator[Row]) -> Iterator[Row]:
    return ((n, ["=" if cell is UNCALCULATED else cell for cell in cells]) for n, cells in rows)


def _with_merges(rows: Iterator[Row], merges: list[Merge], width: int) -> Iterator[Row]:
    """A merged cell's value is stored only in its corner, and seen in all of it."""
    waiting = deque(merges)
    begun: dict[Merge, Cell] = {}
    for number, cells in rows:
        cells += [None] * (width - len(cells))
        begun = {merge: value for merge, value in begun.items() if merge.bottom >= number}
        while waiting and waiting[0].top <= number:
            merge = waiting.popleft()
            if merge.top == number and merge.left < width:
                begun[merge] = cells[merge.left]
        for merge, value in begun.items():
            for column in range(merge.left, min(merge.right + 1, width)):
                cells[column] = value
        yield number, cells


def _calculated(cells: list[Cell]) -> list[Cell]:
    return [None if cell is UNCALCULATED else cell for cell in cells]


def _padded(cells: list[Cell], width: int) -> list[Cell]:
    return (cells + [None] * width)[:width]
