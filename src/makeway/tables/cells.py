"""Define a table and its cells. A cell is a JSON value, so a job stores it unchanged.

What JSON has no type for is a dict with the key "$makeway", which names its kind: a date or a time
(a "moment"), a duration, a number with a sheet's format, an absent key or an unreadable document.
"""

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
"""A row's number, such as the line on which it starts, and its cells."""

MAX_ROW_CHARACTERS = 4 * 2**20
MAX_ROW_BYTES = 6 * MAX_ROW_CHARACTERS
"""The largest size of a row in JSON, where a character may take six bytes."""
SHEET_CELL = 32_767
"""The most characters that a spreadsheet's cell can hold."""
SHEET_ROWS, SHEET_COLUMNS = 1_048_575, 16_384
"""The most rows below its header, and the most columns, that a sheet can have."""
_TAG = "$makeway"
ABSENT: Cell = {_TAG: "absent"}
"""The cell for a key that this row's JSON object lacks, though other rows have the key."""
_MOMENTS: dict[str, Any] = {
    "datetime": datetime.datetime,
    "date": datetime.date,
    "time": datetime.time,
}


@dataclass(frozen=True)
class Table:
    columns: list[str]
    rows: Callable[[], Iterator[Row]]
    """Starts a new pass over the rows. Each row has one cell for each column."""
    assumptions: Assumptions
    unit: str = "line"
    """What a row's number counts, for messages: "line", "row" or "file"."""
    delimited: bool = False
    """Whether the table is from a CSV or TSV file."""
    has_documents: bool = False
    has_pictures: bool = False
    """Whether the documents are to be shown to the model as images, where they can be."""
    arrow_schema: str | None = None
    """The Arrow schema of a Parquet input, serialized and in base64."""
    hidden_columns: Sequence[int] = ()
    """The indexes of a sheet's hidden columns. A hidden row's cells are a `HiddenRow`."""


def from_value(value: Any, *, is_nested: bool = False) -> Cell:
    """Return the cell for a value of a data frame or a Parquet file."""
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
    """Return the cell of a document that can't be read. A row that needs it fails with `why`."""
    return {_TAG: "unreadable", "why": why}


def ended_its_reader(why: str) -> dict[str, Any]:
    """Return the cell of a document that went past a limit, or crashed its reader."""
    return unreadable(why) | {"ended_its_reader": True}


def has_ended_its_reader(cell: Cell) -> bool:
    return bool(why_unreadable(cell)) and "ended_its_reader" in cell


def why_unreadable(cell: Cell) -> str | None:
    return cell["why"] if _kind(cell) == "unreadable" else None


def from_moment(moment: datetime.date | datetime.time, pattern: str | None = None) -> Cell:
    kind = next(name for name, python in _MOMENTS.items() if isinstance(moment, python))
    return {_TAG: kind, "iso": moment.isoformat(), "format": pattern}


def from_number(number: float, pattern: str) -> Cell:
    """Return the cell for a formatted number. Zero-padded digits, as in a postal code, are text."""
    if isinstance(number, int) and re.fullmatch("00+", pattern):
        return shown(number, pattern)
    return {_TAG: "number", "value": number, "format": pattern}


def from_duration(duration: datetime.timedelta, days: float, pattern: str) -> Cell:
    """Return the cell for a duration, which a sheet holds as `days` and shows as H:MM:SS."""
    minutes, seconds = divmod(round(abs(duration.total_seconds())), 60)
    sign = "-" if duration.days < 0 else ""
    text = f"{sign}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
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
    """Return the cell for a file without formats: a number with all its digits, a date as text."""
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
    """Return the text that a person sees in the cell, which is also what the model reads."""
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
    """Return the cell as a label.

    2.0 becomes "2", because pandas turns a column of integers with missing values into floats.
    """
    value = as_value(cell)
    value = int(value) if isinstance(value, float) and value.is_integer() else value
    return "null" if value is None else as_text(value)


def is_blank(cell: Cell) -> bool:
    return not (as_text(cell).strip() or why_unreadable(cell))


def plain_name(name: str) -> str:
    """Normalize a name, so that differences in case and spacing don't make another column."""
    return " ".join(name.split()).casefold()


def without_nan(constant: str) -> Cell:
    """Return the cell for NaN or Infinity in JSON. NaN is empty, as in pandas. Infinity is text."""
    return None if constant == "NaN" else constant


def no_rows(path: Path | str) -> RequestError:
    return RequestError(f"{path} has no rows.")


def too_many_rows(path: Path | str, limit: int) -> RequestError:
    return RequestError(f"{path} has over {limit:,} rows, the limit. Split it.")
