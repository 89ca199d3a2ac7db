"""Write Parquet, a part at a time. A column that came from Parquet keeps its type."""

import base64
import datetime
import json
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import types

from makeway.tables.cells import ABSENT, Cell, as_moment, as_value
from makeway.tables.parquet_cells import CATEGORIES, array_of, encodable

_PART_ROWS, _PART_BYTES = 16_384, 8 * 2**20


def write_parquet(
    draft: Path, columns: list[str], rows: Iterable[list[Cell]], arrow_schema: str | None
) -> None:
    """Write the rows. The first columns have the types of the input's `arrow_schema`, if any.

    Each other column gets the type that fits all its cells, so the rows are saved and read again.
    """
    given = pa.schema([])
    if arrow_schema:
        given = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(arrow_schema)))
    found: dict[int, pa.DataType | None] = {
        index: pa.null() for index in range(len(given), len(columns))
    }
    with tempfile.TemporaryFile(dir=draft.parent) as spool:
        for part in _parts(rows):
            spool.write(json.dumps(part).encode() + b"\n")
            found = {i: _widened(kind, [row[i] for row in part]) for i, kind in found.items()}
        fields = [*given, *(pa.field("", _storable(kind)) for kind in found.values())]
        named = (_as_written(each, name) for each, name in zip(fields, columns, strict=True))
        schema = pa.schema(named, given.metadata)
        spool.seek(0)
        with pq.ParquetWriter(draft, schema) as writer:
            for line in spool:
                cells = zip(*json.loads(line), strict=True)
                writer.write_batch(
                    pa.record_batch(list(map(_column, cells, fields)), schema=schema)
                )


def _as_written(field: pa.Field, name: str) -> pa.Field:
    notes = {key: value for key, value in (field.metadata or {}).items() if key != CATEGORIES}
    return pa.field(encodable(name), field.type, metadata=notes or None)


def _column(cells: tuple[Cell, ...], field: pa.Field) -> pa.Array:
    """Return the cells as an array. A categorical one keeps the input's order of categories."""
    categories = tuple(json.loads((field.metadata or {}).get(CATEGORIES, "[]")))
    return array_of(categories + cells, field.type).slice(len(categories))


def _parts(rows: Iterable[list[Cell]]) -> Iterator[list[list[Cell]]]:
    part, size = [], 0
    for row in rows:
        part.append([None if cell == ABSENT else cell for cell in row])
        size += 64 + sum(len(str(cell)) for cell in row if isinstance(cell, str | list | dict))
        if size > _PART_BYTES or len(part) == _PART_ROWS:
            yield part
            part, size = [], 0
    if part:
        yield part


def _widened(kind: pa.DataType | None, cells: list[Cell]) -> pa.DataType | None:
    """Return a type that holds both `kind` and these cells, or `None` if only text can."""
    values = [as_moment(cell) or as_value(cell) for cell in cells]
    # Arrow would make these mixtures fit, by dropping times and by turning booleans into numbers.
    mixed = {type(value) for value in values}
    if kind is None or mixed >= {datetime.date, datetime.datetime} or mixed >= {bool, float}:
        return None
    with suppress(pa.ArrowException, OverflowError, TypeError, ValueError):
        both = [pa.schema([("", each)]) for each in (kind, pa.array(values).type)]
        return pa.unify_schemas(both, promote_options="permissive").types[0]
    return None


def _storable(kind: pa.DataType | None) -> pa.DataType:
    """Return the type to store. Parquet has no struct without fields, so that becomes text too."""
    is_text = kind is None or types.is_null(kind) or "struct<>" in str(kind)
    return pa.string() if is_text else kind
