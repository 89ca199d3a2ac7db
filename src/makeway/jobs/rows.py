"""Define a job's rows, results and corrections, and the layout of the job's input table."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from makeway.protocol import Json
from makeway.protocol.validation import Items

SKIPPED: Json = {"skipped": True}
"""The result of a row that has nothing to ask."""

Images = Json | None
"""A row's `images` in base64 and whether they are `optional`, or the marker of an unreadable file.
"""
Answered = tuple[int, Any, Json]
"""A row's position, its content and its result."""


@dataclass(frozen=True)
class Layout:
    """What a job knows of its input besides the rows."""

    columns: Items[str] = field(default_factory=list)
    image_column: int | None = None
    """The column that names the file with each row's images."""
    delimited: bool = False
    """Whether the input was a CSV file, whose cells go into a CSV output as they came."""
    has_documents: bool = False
    has_pages: bool = False
    """Whether a text that values are extracted from has page breaks."""
    arrow_schema: str | None = None
    """The types of a Parquet input, in base64."""
    has_random_lines: bool = False
    """Whether a line of a batch file asks for a random answer."""
    has_logprobs: bool = False
    """Whether a line of a batch file asks for log probabilities."""
    hidden_columns: Items[int] = field(default_factory=list)
    """The indexes of the columns that a workbook hid."""
    hidden_rows: str | None = None
    """Which of the job's rows a workbook hid, as `makeway.tables.hidden` packs them."""
    error_column: int | None = None
    """The index of an earlier job's column of errors, to which this job adds its errors."""


class Row(NamedTuple):
    position: int
    digest: bytes
    """A digest of everything in the row that decides the row's answer."""
    content: Any
    """The cells of a table's row, or a line of the Batch API."""
    images: Images = None


class Correction(NamedTuple):
    """A value that a user gave or confirmed for one field of one row."""

    value: Any
    place: Json | None = None
    """The `quote`, `start` and `page` of an extracted value, if the row's text states the value."""
    in_sample: bool = False
    """Whether the row was reviewed as part of the random sample, which never teaches the job."""


CorrectionsByField = dict[str, dict[int, Correction]]
"""A job's corrections, by the field and then by the row's position."""


def has_answer(result: Json) -> bool:
    return "error" not in result and "skipped" not in result


def author_of(result: Json) -> str:
    """Return `model`, `classifier` or `user`. If the model gave any field, it is the author."""
    authors = list(result.get("by", {}).values())
    return "model" if "model" in authors or not authors else str(authors[0])
