"""Carry a workbook's hidden rows and columns to an xlsx output, where they are hidden again."""

import base64
import zlib

from makeway.tables.cells import SHEET_ROWS, Cell


class HiddenRow(list[Cell]):
    """The cells of a row that its sheet doesn't show."""


def packed(flags: bytes | bytearray) -> str | None:
    """Compress one hidden-or-not byte for each row into text, or return `None` if none is hidden.

    A list of positions could be large, since a filter may hide most of a sheet.
    """
    return base64.b64encode(zlib.compress(flags)).decode() if any(flags) else None


class HiddenPositions:
    """The positions of the hidden rows, from the text that `packed` returned."""

    def __init__(self, flags: str | None) -> None:
        self._flags = zlib.decompressobj().decompress(base64.b64decode(flags or ""), SHEET_ROWS)

    def marked(self, position: int, cells: list[Cell]) -> list[Cell]:
        """Return the cells as a `HiddenRow` if the row at this position is hidden."""
        return HiddenRow(cells) if any(self._flags[position : position + 1]) else cells
