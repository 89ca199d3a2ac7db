"""Read the cells of an xlsx file as a person sees them, in time proportional to the filled cells.

openpyxl refuses Strict Open XML files and some writers' styles, and pads rows to their last
formatted cell. python-calamine gives no number formats. So this module reads the XML itself,
ignoring namespaces.
"""

import posixpath
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from functools import cached_property, partial
from pathlib import Path
from typing import IO, NamedTuple
from xml.etree.ElementTree import Element, ParseError, iterparse, parse
from zipfile import BadZipFile, ZipFile

from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format, is_timedelta_format
from openpyxl.utils import column_index_from_string, range_boundaries
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel, from_ISO8601

from makeway.errors import RequestError
from makeway.tables.cells import SHEET_COLUMNS, Cell, from_duration, from_moment, from_number

UNCALCULATED = object()
"""The cell of a formula that was saved without its result."""

_FORMATS = {**dict.fromkeys([*range(27, 37), *range(50, 59)], "yyyy-mm-dd"), **BUILTIN_FORMATS}
"""The built-in number formats by id. Ids 27 to 36 and 50 to 58 are dates in East Asian locales."""
_ESCAPE = re.compile(r"_x(00[01][0-9A-F]|005F|D[89A-F][0-9A-F]{2}|FFF[EF])_", re.IGNORECASE)
"""Only what XML can't hold is ever escaped, so anything else that looks like this is text."""
_MERGE = re.compile(rb"<(?:\w+:)?mergeCell\s[^>]*?ref=[\"']([A-Z]+\d+:[A-Z]+\d+)[\"']")
_FILLED = re.compile(rb"<(?:\w+:)?c\s(?:[^>]*\s)?r=[\"']([A-Z]+)[^>]*(?<!/)>")
_DAMAGE = (BadZipFile, ParseError, zlib.error, LookupError, ValueError, EOFError, RuntimeError)


class Merge(NamedTuple):
    """A range of merged cells, with inclusive bounds. Rows count from 1, and columns from 0."""

    top: int
    bottom: int
    left: int
    right: int


class SheetRow(NamedTuple):
    number: int
    cells: dict[int, Cell]
    """The filled cells by their columns, which count from 0."""
    is_hidden: bool


class Workbook:
    def __init__(self, path: Path) -> None:
        self.path = path
        book = dict(self._related("").values()).get("officeDocument", "xl/workbook.xml")
        related, root = self._related(book), self._xml(book)
        self._parts = dict(related.values())
        self._sheets: dict[str, str] = {}
        self.visible: dict[str, bool] = {}
        """Whether each sheet is visible, by name. Sheets that are charts are left out."""
        for sheet in root.iterfind(".//{*}sheet"):
            link = next((value for key, value in sheet.items() if key.endswith("}id")), "")
            if related.get(link, ("", ""))[0] == "worksheet":
                name = _unescaped(sheet.get("name", ""))
                self._sheets[name] = related[link][1]
                self.visible[name] = sheet.get("state", "visible") == "visible"
        is_mac = any(e.get("date1904") in ("1", "true") for e in root.iterfind("{*}workbookPr"))
        self._epoch = MAC_EPOCH if is_mac else WINDOWS_EPOCH

    def rows(self, sheet: str) -> Iterator[SheetRow]:
        number = 0
        with self._open(self._sheets[sheet]) as file:
            for row in _elements(file, "row"):
                number = int(row.get("r") or number + 1)
                cells: dict[int, Cell] = {}
                column = 0
                for element in row:
                    letters = element.get("r", "").rstrip("0123456789")
                    column = column_index_from_string(letters) if letters else column + 1
                    if len(element) and (cell := self._cell(element)) not in (None, ""):
                        cells[column - 1] = cell
                yield SheetRow(number, cells, _is_hidden(row, "ht"))

    def hidden_columns(self, sheet: str) -> set[int]:
        """Return the hidden columns, counted from 0. The XML lists them before the rows."""
        hidden: set[int] = set()
        with self._open(self._sheets[sheet]) as file:
            for _, element in iterparse(file, ("start",)):
                if _name(element) == "sheetData":
                    break
                if _name(element) == "col" and _is_hidden(element, "width"):
                    first, last = int(element.get("min", 1)), int(element.get("max", 0))
                    hidden.update(range(max(first - 1, 0), min(last, SHEET_COLUMNS)))
        return hidden

    def columns_in_use(self, sheet: str) -> set[int]:
        """Estimate quickly which columns have values. A cell that names no column is missed."""
        with self._open(self._sheets[sheet]) as file:
            return {column_index_from_string(each.decode()) - 1 for each in _found(_FILLED, file)}

    def merges(self, sheet: str) -> list[Merge]:
        with self._open(self._sheets[sheet]) as file:
            found = _found(_MERGE, file)
            boxes = [[int(edge or 0) for edge in range_boundaries(ref.decode())] for ref in found]
        return sorted(Merge(top, bottom, left - 1, right - 1) for left, top, right, bottom in boxes)

    def _cell(self, element: Element) -> Cell:
        kind = element.get("t", "n")
        children = {_name(child): child for child in element}
        if "is" in children:
            return _text(children["is"])
        value = children["v"].text if "v" in children else None
        if not value:
            is_empty_text = kind == "str" and "v" in children
            return UNCALCULATED if "f" in children and not is_empty_text else None
        if kind == "s":
            return self._strings[int(value)]
        if kind == "b":
            return value in ("1", "true")
        pattern = self._formats.get(int(element.get("s") or 0), "General")
        if kind == "d":
            moment = from_ISO8601(value)
            return None if moment is None else _moment(moment, pattern)
        return self._number(value, pattern) if kind == "n" else _unescaped(value)

    def _number(self, text: str, pattern: str) -> Cell:
        # A spreadsheet shows 15 digits, which hides the noise of binary fractions.
        number = int(text) if text.lstrip("-").isdecimal() else float(f"{float(text):.15g}")
        if isinstance(number, float) and number.is_integer() and abs(number) < 2**53:
            number = int(number)
        if pattern == "General":
            return number
        if not is_date_format(pattern):
            return from_number(number, pattern)
        try:
            moment = from_excel(number, self._epoch, is_timedelta_format(pattern))
        except OverflowError:
            return number
        if isinstance(moment, timedelta):
            return from_duration(moment, number, pattern)
        return _moment(moment, pattern)

    @cached_property
    def _strings(self) -> list[str]:
        with self._open(self._parts["sharedStrings"]) as file:
            return list(map(_text, _elements(file, "si")))

    @cached_property
    def _formats(self) -> dict[int, str]:
        """The number format of each cell style, by the style's index."""
        if "styles" not in self._parts:
            return {}
        root = self._xml(self._parts["styles"])
        custom = root.iterfind("{*}numFmts/{*}numFmt")
        known = _FORMATS | {int(e.get("numFmtId", 0)): e.get("formatCode", "") for e in custom}
        styles = enumerate(root.iterfind("{*}cellXfs/{*}xf"))
        return {at: known.get(int(e.get("numFmtId", 0))) or "General" for at, e in styles}

    def _related(self, part: str) -> dict[str, tuple[str, str]]:
        """Return the kind and the name of each part that this part refers to, by id."""
        folder, name = posixpath.split(part)
        return {
            link.get("Id", ""): (
                link.get("Type", "").rpartition("/")[2],
                posixpath.normpath(posixpath.join(folder, link.get("Target", ""))).lstrip("/"),
            )
            for link in self._xml(posixpath.join(folder, "_rels", f"{name}.rels"))
        }

    def _xml(self, part: str) -> Element:
        with self._open(part) as file:
            return parse(file).getroot()

    @contextmanager
    def _open(self, part: str) -> Iterator[IO[bytes]]:
        try:
            with ZipFile(self.path) as archive:
                names = {name.replace("\\", "/").lower(): name for name in archive.namelist()}
                with archive.open(names[part.lower()]) as file:
                    yield file
        except _DAMAGE as error:
            raise RequestError(
                f"{self.path} is not an xlsx workbook, or is damaged or has a password ({error})."
            ) from None


def _elements(file: IO[bytes], name: str) -> Iterator[Element]:
    """Yield the elements with this name, and drop each after use, so that memory doesn't grow."""
    parent = None
    for event, element in iterparse(file, ("start", "end")):
        if event == "start":
            parent = element if element.tag.endswith(("sheetData", "sst")) else parent
        elif _name(element) == name and parent is not None:
            yield element
            parent.clear()


def _found(pattern: re.Pattern[bytes], file: IO[bytes]) -> set[bytes]:
    """Return the pattern's matches in a file. Searching a sheet is much quicker than parsing it."""
    found, tail = set(), b""
    for chunk in iter(partial(file.read, 2**20), b""):
        found.update(pattern.findall(tail + chunk))
        tail = chunk[-256:]
    return found


def _is_hidden(element: Element, size: str) -> bool:
    """Return whether a row or a column is hidden. Some programs hide one by making its size 0."""
    return element.get("hidden") in ("1", "true") or element.get(size) in ("0", "0.0")


def _name(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def _text(string: Element) -> str:
    """Return a string element's text, without `rPh`, which is a guide to pronunciation."""
    runs = (child for child in string if _name(child) in ("t", "r"))
    return _unescaped("".join(e.text or "" for run in runs for e in run.iter() if _name(e) == "t"))


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda match: chr(int(match[1], 16)), text)


def _moment(moment: date | time | timedelta, pattern: str) -> Cell:
    if isinstance(moment, timedelta):
        return from_duration(moment, moment / timedelta(days=1), pattern)
    if isinstance(moment, datetime) and moment.time() == time():
        moment = moment.date()
    return from_moment(moment, pattern)
