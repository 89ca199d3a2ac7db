"""What CSV files and sheets have in common: a header somewhere near the top, then rows."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

from makeway.errors import RequestError
from makeway.tables.cells import Cell, Row, as_text, is_blank, plain_name

_SAMPLE_ROWS = 50


def sample(rows: Iterable[Row]) -> list[Row]:
    return list(islice((row for row in rows if _filled(row[1])), _SAMPLE_ROWS))


def find_header(top: list[Row], wanted: set[str]) -> Row:
    """The first row that names most of the wanted columns, unless it is a title."""
    most = max(matches(cells, wanted) for _, cells in top)
    if not most:
        usual = Counter(_filled(cells) for _, cells in top).most_common(1)[0][0]
        # A data frame is saved with no name over its first column.
        return next(row for row in top if _filled(row[1][1:]) + 1 >= usual)
    first, *later = [row for row in top if matches(row[1], wanted) == most]
    for number, cells in later:  # Everything above a header is narrower than it.
        if all(extent(above) < extent(cells) for at, above in top if at < number):
            return number, cells
    return first


def matches(cells: list[Cell], wanted: set[str]) -> int:
    return len(wanted & {plain_name(as_text(cell)) for cell in cells})


def body(rows: Iterable[Row], header: Row, filler: Cell, where: str) -> Iterator[Row]:
    start, width = header[0], len(header[1])
    for number, cells in rows:
        if number > start and _filled(cells):
            if _filled(cells[width:]):
                raise RequestError(
                    f"{where} {number} has {len(cells)} cells, but the header has {width}. "
                    "Name every column, and put quotes around text that holds the separator."
                )
            yield number, cells[:width] + [filler] * (width - len(cells))


def extent(cells: list[Cell]) -> int:
    return max(index + 1 for index, cell in enumerate(cells) if not is_blank(cell))


def _filled(cells: list[Cell]) -> int:
    return sum(not is_blank(cell) for cell in cells)
