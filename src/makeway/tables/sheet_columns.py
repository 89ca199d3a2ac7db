"""Choose the columns of a sheet that make up its table.

One stray cell far to the right would make every row thousands of cells wide. So a long run of
empty columns is left out. A short run stays, since people space their tables that way.
"""

from bisect import bisect_left
from collections.abc import Iterable
from itertools import pairwise

from openpyxl.utils import get_column_letter

from makeway.tables.cells import Cell
from makeway.tables.workbook import Merge

_LONGEST_GAP = 10


class SheetColumns:
    def __init__(self, filled: Iterable[int]) -> None:
        """`filled` are the columns that have a value in any row. They count from 0."""
        self.kept: list[int] = []
        self.gaps: list[range] = []
        for before, column in pairwise([-1, *sorted(filled)]):
            gap = range(before + 1, column)
            if len(gap) > _LONGEST_GAP:
                self.gaps.append(gap)
            else:
                self.kept += gap
            self.kept.append(column)

    def cells(self, by_column: dict[int, Cell]) -> list[Cell]:
        return list(map(by_column.get, self.kept))

    def place(self, column: int) -> int:
        """Return the table's index for this column of the sheet, or for the next that is kept."""
        return bisect_left(self.kept, column)

    def merge(self, merge: Merge) -> Merge:
        """Return the merged range with its columns as the table numbers them."""
        return merge._replace(left=self.place(merge.left), right=self.place(merge.right + 1) - 1)


def letters(columns: range) -> str:
    return f"{get_column_letter(columns[0] + 1)} to {get_column_letter(columns[-1] + 1)}"
