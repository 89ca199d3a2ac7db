"""The types of a table and its cells. A cell is a JSON value, so a job stores it unchanged."""

import base64
import datetime
import json
import math
import re
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from makeway.errors import RequestError
from makeway.tables.assumptions import Assumptions
from makeway.tables.number_formats import shown

Cell = Any
Row = tuple[int, list[Cell]]
"""With the line on which it starts."""

MAX_ROW_CHARACTERS = 4 * 2**20
MAX_ROW_BYTES = 6 * MAX_ROW_CHARACTERS
"""The size of a row in JSON, where a character may take six bytes."""
SHEET_CELL = 32_767
"""The characters that a spreadsheet's cell can hold."""
SHEET_ROWS, SHEET_COLUMNS = 1_048_575, 16_384
"""The size of a sheet, below its header."""
_TAG = "$makeway"
ABSENT: Cell = {_TAG: "absent"}
"""A key that this JSON object doesn't have, though others do."""
_MOMENTS: dict[str, Any] = {
    "datetime": datetime.datetime,
    "date": datetime.date,
    "time": datetime.time,
}


@dataclass(frozen=True)
class Table:
    columns: list[str]
    rows: Callable[[], Iterator[Row]]
    """Each has one cell for each column."""
    assumptions: Assumptions
    unit: str = "line"
    delimited: bool = False
    has_documents: bool = False
    has_pictures: bool = False
    """Whether some of those documents can be shown as images."""
    arrow_schema: str | None = None
    """Of a Parquet file, in base64."""
    hidden_columns: Sequence[int] = ()
    """The indexes of the columns that a sheet doesn't show. Such a row is a `HiddenRow`."""


def from_value(value: Any, *, is_nested: bool = False) -> Cell:
    """The cell for a value of a data frame or a Parquet file."""
    match value:
        case None | str() | int():
            return value
        case float():
            return value if math.isfinite(value) else without_nan(json.dumps(value))
        case datetime.date() | datetime.time():
            return value.isoformat() if is_nested else from_moment(value)
        case datetime.timedelta():
            return value.total_seconds()
        case bytes() | uuid.UUID():
            return base64.b64encode(value if isinstance(value, bytes) else value.bytes).decode()
        case Mapping():
            return {str(key): from_value(each, is_nested=True) for key, each in value.items()}
        case list() | tuple():
            return [from_value(each, is_nested=True) for each in value]
    is_numpy = hasattr(value, "tolist")
    return from_value(value.tolist(), is_nested=is_nested) if is_numpy else str(value)


def unreadable(why: str) -> dict[str, Any]:
    return {_TAG: "unreadable", "why": why}


def ended_its_reader(why: str) -> dict[str, Any]:
    """The cell of a document that went past a limit, or crashed its reader."""
    return unreadable(why) | {"ended_its_reader": True}


def has_ended_its_reader(cell: Cell) -> bool:
    return bool(why_unreadable(cell)) and "ended_its_reader" in cell


def why_unreadable(cell: Cell) -> str | None:
    return cell["why"] if _kind(cell) == "unreadable" else None


def from_moment(moment: datetime.date | datetime.time, pattern: str | None = None) -> Cell:
    kind = next(name for name, python in _MOMENTS.items() if isinstance(moment, python))
    return {_TAG: kind, "iso": moment.isoformat(), "format": pattern}


def from_number(number: float, pattern: str) -> Cell:
    """Digits that are padded with zeros, as in a postal code, are text."""
    if isinstance(number, int) and re.fullmatch("00+", pattern):
        return shown(number, pattern)
    return {_TAG: "number", "value": number, "format": pattern}


def from_duration(duration: datetime.timedelta, days: float, pattern: str) -> Cell:
    """A sheet holds a duration as a number of `days`, and shows it as hours and minutes."""
    minutes, seconds = divmod(round(abs(duration.total_seconds())), 60)
    text = f"{'-' * (duration.days < 0)}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return {_TAG: "duration", "text": text, "value": days, "format": pattern}


def with_nanoseconds(
    moment: datetime.datetime | datetime.time, nanoseconds: int, separator: str
) -> str:
    """Write a time in ISO's form, with the three digits that follow its microseconds."""
    precision = "microseconds" if nanoseconds else "auto"
    text = moment.isoformat(timespec=precision).replace("T", separator)
    return re.sub(r"\.\d{6}", rf"\g<0>{nanoseconds:03}", text, count=1) if nanoseconds else text


def sheet_number(cell: Cell) -> float | None:
    """Return the number that a sheet holds behind the cell's format."""
    return cell["value"] if _kind(cell) in ("number", "duration") else None


def _kind(cell: Cell) -> object:
    return cell.get(_TAG) if isinstance(cell, dict) else None


def number_format(cell: Cell) -> str | None:
    return cell.get("format") if isinstance(cell, dict) and _TAG in cell else None


def as_value(cell: Cell) -> Cell:
    """For a file that holds no formats: a number with all its digits, and a date as text."""
    if _kind(cell) == "number":
        return cell["value"]
    moment = as_moment(cell)
    if isinstance(moment, datetime.datetime | datetime.time):
        return with_nanoseconds(moment, cell.get("ns", 0), " ")
    return as_text(cell) if moment or _kind(cell) in ("duration", "unreadable") else cell


def as_moment(cell: Cell) -> datetime.date | datetime.time | None:
    kind = _MOMENTS.get(str(cell.get(_TAG))) if isinstance(cell, dict) else None
    return kind.fromisoformat(cell["iso"]) if kind else None


def as_text(cell: Cell) -> str:
    """What a person sees, and so what the model reads."""
    if isinstance(cell, str):
        return cell
    if cell is None or cell == ABSENT or why_unreadable(cell):
        return ""
    if _kind(cell) == "number":
        return shown(cell["value"], cell["format"])
    if _kind(cell) == "duration":
        return str(cell["text"])
    moment = as_moment(cell)
    return json.dumps(cell, ensure_ascii=False) if moment is None else str(moment)


def label_text(cell: Cell) -> str:
    """A column of whole numbers with gaps is floats in pandas."""
    value = as_value(cell)
    value = int(value) if isinstance(value, float) and value.is_integer() else value
    return "null" if value is None else as_text(value)


def is_blank(cell: Cell) -> bool:
    return not (as_text(cell).strip() or why_unreadable(cell))


def plain_name(name: str) -> str:
    """Stray case and spaces don't make another column."""
    return " ".join(name.split()).casefold()


def without_nan(constant: str) -> Cell:
    """For Python's additions to JSON. To pandas, NaN is an empty cell."""
    return None if constant == "NaN" else constant


def no_rows(path: Path | str) -> RequestError:
    return RequestError(f"{path} has no rows.")


def too_many_rows(path: Path | str, limit: int) -> RequestError:
    return RequestError(f"{path} has over {limit:,} rows, the limit. Split it.")
