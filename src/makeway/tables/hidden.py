"""Carry a workbook's hidden rows and columns to an xlsx output, where they are hidden again."""

import base64
import zlib

from makeway.tables.cells import SHEET_ROWS, Cell


class HiddenRow(list[Cell]):
    """The cells of a row that its sheet doesn't show."""


def packed(flags: bytes | bytearray) -> str | None:
    """Make one byte for each row small enough to store. A filter may hide most of a sheet."""
    return base64.b64encode(zlib.compress(flags)).decode() if any(flags) else None


class HiddenPositions:
    """The positions of the rows that `packed` flags mark as hidden."""

    def __init__(self, flags: str | None) -> None:
        self._flags = zlib.decompressobj().decompress(base64.b64decode(flags or ""), SHEET_ROWS)

    def marked(self, position: int, cells: list[Cell]) -> list[Cell]:
        return HiddenRow(cells) if any(self._flags[position : position + 1]) else cells
