"""Read JSON lines, and JSON lists of any size. A file that is one object is held in memory."""

import json
import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TextIO

from makeway.errors import RequestError
from makeway.tables.assumptions import Assumptions
from makeway.tables.cells import ABSENT, MAX_ROW_CHARACTERS, Row, Table, without_nan
from makeway.tables.compression import kind_of
from makeway.tables.encoding import checked, open_text
from makeway.tables.json_layouts import rows_of

MAX_COLUMNS = 2000
_CHUNK = 2**18
_SPACE = re.compile(r"[\s\ufeff]*")


def read_json(path: Path, encoding: str, wanted: set[str], assumptions: Assumptions) -> Table:
    def records() -> Iterator[tuple[int, dict[str, Any]]]:
        with open_text(path, encoding) as file:
            values = _Values(file, path)
            for line, value in values.read(lambda whole: rows_of(whole, path, wanted, assumptions)):
                if not isinstance(value, dict | str):
                    raise RequestError(
                        f"{path}, line {line}: a row must be an object or a string, "
                        "so that its cells have names."
                    )
                yield line, value if isinstance(value, dict) else {"text": value}

    columns: dict[str, None] = {}
    for line, record in records():
        columns.update(dict.fromkeys(record))
        if len(columns) > MAX_COLUMNS:
            raise RequestError(f"{path}, line {line}: over {MAX_COLUMNS} different keys so far.")

    def rows() -> Iterator[Row]:
        for line, record in records():
            yield line, [record.get(column, ABSENT) for column in columns]

    return Table(list(columns), rows, assumptions)


class _Values:
    """Parses JSON values from a window that moves through the file, and tracks each one's line."""

    def __init__(self, file: TextIO, path: Path) -> None:
        self._file, self._path = file, path
        self._text = ""
        self._at = 0
        self._line = 1
        self._decode = json.JSONDecoder(parse_constant=without_nan, parse_float=_finite).raw_decode

    def read(self, unpack: Callable[[dict[str, Any]], list[Any]]) -> Iterator[tuple[int, Any]]:
        """Yield each row with its line. `unpack` finds the rows of a file that is one object."""
        if self._peek() == "[":
            yield from self._array()
            if self._peek():
                raise self._fault("there is more after the end of the list")
        elif self._peek():
            line, first = self._value()
            is_whole = isinstance(first, dict) and not self._peek()
            is_json = kind_of(self._path) == ".json"
            rows = unpack(first) if is_whole and is_json else [first]
            yield from ((line, row) for row in rows)
        while self._peek():
            yield self._value()

    def _array(self) -> Iterator[tuple[int, Any]]:
        self._at += 1
        while self._peek() != "]":
            yield self._value()
            if self._peek() == ",":
                self._at += 1
            elif self._peek() != "]":
                raise self._fault("a comma or the closing bracket is missing")
        self._at += 1

    def _value(self) -> tuple[int, Any]:
        while True:
            try:
                value, end = self._decode(self._text, self._at)
            except json.JSONDecodeError as error:
                cut_off = error.msg.startswith("Unterminated") or error.pos > len(self._text) - 16
                if len(self._text) - self._at > MAX_ROW_CHARACTERS:
                    raise self._fault(
                        f"one value has over {MAX_ROW_CHARACTERS:,} characters. "
                        "Save a large table as a list of objects"
                    ) from None
                if not (cut_off and self._read_more()):
                    raise self._fault(
                        f"the row that starts here is not valid JSON: {error.msg}"
                    ) from None
            except (ValueError, RecursionError) as error:
                raise self._fault(str(error)) from None
            else:
                line = self._line
                self._advance(end)
                return line, value

    def _peek(self) -> str:
        """Skip whitespace, and return the next character, or "" at the end of the file."""
        while True:
            space = _SPACE.match(self._text, self._at)
            self._advance(space.end() if space else self._at)
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def _advance(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to

    def _read_more(self) -> bool:
        line = self._line + self._text.count("\n", self._at)
        more = checked(self._file.read(_CHUNK), self._path, self._file, line)
        self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)

    def _fault(self, problem: str) -> RequestError:
        return RequestError(f"{self._path}, line {self._line}: {problem}.")


def _finite(literal: str) -> float | str:
    return number if math.isfinite(number := float(literal)) else literal
