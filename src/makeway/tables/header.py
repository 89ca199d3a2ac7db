"""Find the header of a CSV file or a sheet.

The header is the first row, unless there are clear signs that the first rows are a title.
"""

import re
from collections.abc import Iterable
from itertools import islice
from string import digits

from makeway.errors import RequestError
from makeway.tables.assumptions import Assumptions
from makeway.tables.cells import Cell, Row, as_text, is_blank, plain_name

SAMPLE_ROWS = 50
_LONGEST_NAME = 100
_VALUE = re.compile(r"[\s$€£¥(+-]*\d[\d\s.,:/%$€£¥)TZ+-]*")
"""This matches a number, a date or a time."""
_MISSING = ("n/a", "na", "nan", "null", "none", "-", "?")


def sample(rows: Iterable[Row]) -> list[Row]:
    """Return the first rows that are not blank."""
    return list(islice((row for row in rows if filled(row[1])), SAMPLE_ROWS))


def find_header(top: list[Row], wanted: set[str]) -> int:
    """Return the index of the header among the `top` rows, preferring one with `wanted` names."""
    counts = [matches(cells, wanted) for _, cells in top]
    named = [index for index, count in enumerate(counts) if count == max(counts)]
    for index in reversed(named):
        if index and _follows_a_title(top, index):
            return index
    first = named[0]
    is_widest = all(extent(cells) < extent(top[first][1]) for _, cells in top[:first])
    return first if is_widest or not any(map(_is_value, top[first][1])) else 0


def given_header(rows: Iterable[Row], number: int, where: str) -> tuple[Row, list[Row]]:
    """Return the row `number` as the header, and a sample of the rows below it.

    Row 0 means that there is no header, and the columns are numbered. `where` begins an error.
    """
    top = sample(row for row in rows if row[0] >= number)
    if top and not number:
        width = max(extent(cells) for _, cells in top)
        return (0, [f"column_{index}" for index in range(1, width + 1)]), top
    if not top or top[0][0] != number:
        raise RequestError(f"{where} {number} can't be the header: no row with text begins there.")
    return top[0], top[1:]


def note_title(assumptions: Assumptions, unit: str, above: list[Row], header: Row) -> None:
    if above:
        skipped = f"{len(above)} {unit}{'s' if len(above) > 1 else ''} above it skipped"
        assumptions.add(f"the header in {unit} {header[0]}, with {skipped}", "--header-row")


def matches(cells: list[Cell], wanted: set[str]) -> int:
    """Return how many of the `wanted` names are among the cells."""
    return len(wanted & {plain_name(as_text(cell)) for cell in cells}) if wanted else 0


def are_names(cells: list[Cell]) -> bool:
    """Return whether the cells look like column names.

    The first may be blank, because a data frame is saved with no name over its index.
    """
    names = [plain_name(as_text(cell)) for cell in cells[: extent(cells)]]
    is_odd = (len(name) > _LONGEST_NAME or name in _MISSING or _is_value(name) for name in names)
    return len(set(names)) == len(names) > 1 and all(names[1:]) and not any(is_odd)


def is_prose(cells: list[Cell]) -> bool:
    """Return whether a cell begins with a space, which suggests a sentence split at its commas."""
    return any(isinstance(cell, str) and cell[:1] == " " and cell.strip() for cell in cells[1:])


def extent(cells: list[Cell]) -> int:
    """Return the number of cells up to the last one that is not blank."""
    return next((at for at in range(len(cells), 0, -1) if not is_blank(cells[at - 1])), 0)


def filled(cells: list[Cell]) -> int:
    return sum(not is_blank(cell) for cell in cells)


def _follows_a_title(top: list[Row], index: int) -> bool:
    """Return whether the row at `index` is a header, and all rows above it are a title.

    No single sign is enough, since ordinary headers and first rows show each of the signs.
    """
    number, header = top[index]
    below = [cells for _, cells in top[index + 1 :]]
    width = extent(header)
    heads_values = _heads_values(top, index)
    if 2 * sum(len(cells) >= width for cells in below) < max(1, len(below)):
        return False
    if is_prose(header) and not heads_values:
        return False
    is_spaced_anyway = top[index + 1][0] > number + 1 and "\n" not in "".join(map(as_text, header))
    for at, (line, cells) in enumerate(top[:index]):
        is_single = filled(cells) == 1
        is_narrower = extent(cells) < width or (is_single and width > 2)
        is_set_apart = number - line > index - at and not is_spaced_anyway
        has_digits = any(digit in as_text(cell) for cell in cells for digit in digits)
        if is_narrower and is_single and (is_set_apart or len(cells) >= width > 2):
            if filled(header) >= width - 1 > 0 and not _is_value(header[0]):
                continue  # The title is so clear that the header may have numbers, such as years.
            return False
        signs = is_narrower + heads_values + (is_single and is_narrower) + is_set_apart + has_digits
        if not (are_names(header) and (is_narrower or heads_values) and signs >= 2):
            return False
    return True


def _heads_values(top: list[Row], index: int) -> bool:
    """Return whether a column has only numbers or dates below this row, and none in it or above."""
    for column, name in enumerate(top[index][1]):
        column_cells = [
            (at, cells[column]) for at, (_, cells) in enumerate(top) if column < len(cells)
        ]
        column_cells = [(at, cell) for at, cell in column_cells if not is_blank(cell)]
        is_split = all(_is_value(cell) == (at > index) for at, cell in column_cells)
        if not is_blank(name) and is_split and sum(at > index for at, _ in column_cells) >= 2:
            return True
    return False


def _is_value(cell: Cell) -> bool:
    return bool(_VALUE.fullmatch(as_text(cell)))
