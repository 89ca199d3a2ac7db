"""JSON lines, and JSON arrays of any size."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from makeway.errors import RequestError
from makeway.tables.cells import ABSENT, MAX_ROW_CHARACTERS, Row, Table
from makeway.tables.encoding import detect_encoding

MAX_COLUMNS = 2000
_CHUNK = 2**18
_SPACE = re.compile(r"[\s\ufeff]*")


def read_json(path: Path) -> Table:
    encoding = detect_encoding(path)
    columns: dict[str, None] = {}
    for line, record in _records(path, encoding):
        columns.update(dict.fromkeys(record))
        if len(columns) > MAX_COLUMNS:
            raise RequestError(f"{path}, line {line}: over {MAX_COLUMNS} different keys so far.")

    def rows() -> Iterator[Row]:
        for line, record in _records(path, encoding):
            yield line, [record.get(column, ABSENT) for column in columns]

    return Table(list(columns), rows)


def _records(path: Path, encoding: str) -> Iterator[tuple[int, dict[str, Any]]]:
    with path.open(encoding=encoding) as file:
        for line, value in _Values(file, path).read():
            if not isinstance(value, dict | str):
                raise RequestError(f"{path}, line {line}: a row must be an object or a string.")
            yield line, value if isinstance(value, dict) else {"text": value}


class _Values:
    """The standard parser on a moving window, which also gives each value's line."""

    def __init__(self, file: TextIO, path: Path) -> None:
        self._file, self._path = file, path
        self._text, self._at, self._line = "", 0, 1
        self._decode = json.JSONDecoder().raw_decode

    def read(self) -> Iterator[tuple[int, Any]]:
        if self._peek() == "[":
            yield from self._array()
            if self._peek():
                raise self._fault("there is more after the end of the list")
        elif self._peek():
            line, first = self._value()
            wrapped = _wrapped_rows(first) if self._path.suffix.lower() == ".json" else None
            yield from (
                (line, row) for row in (wrapped if wrapped and not self._peek() else [first])
            )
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
                    raise self._fault(f"a row has over {MAX_ROW_CHARACTERS:,} characters") from None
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
        while True:
            space = _SPACE.match(self._text, self._at)
            self._advance(space.end() if space else self._at)
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def _advance(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to

    def _read_more(self) -> bool:
        more = self._file.read(_CHUNK)
        self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)

    def _fault(self, problem: str) -> RequestError:
        return RequestError(f"{self._path}, line {self._line}: {problem}.")


def _wrapped_rows(value: Any) -> list[Any] | None:
    """As in `{"data": [...]}`."""
    inner = value.values() if isinstance(value, dict) else ()
    lists = [each for each in inner if isinstance(each, list) and each]
    return lists[0] if len(lists) == 1 and all(isinstance(row, dict) for row in lists[0]) else None
