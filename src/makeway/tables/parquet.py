"""Read and write Parquet, a part at a time. A column that came from Parquet keeps its type."""

import base64
import datetime
import json
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import types

from makeway.errors import RequestError
from makeway.tables.assumptions import Assumptions
from makeway.tables.cells import ABSENT, Cell, Row, Table, as_moment, as_text, as_value, from_value

_PART_ROWS, _PART_BYTES = 1024, 8 * 2**20
_CATEGORIES, _MOST_CATEGORIES = b"makeway.categories", 10_000


def read_parquet(path: Path, assumptions: Assumptions) -> Table:
    def rows() -> Iterator[Row]:
        number = 0
        try:
            with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
                for part in file.iter_batches(_PART_ROWS, use_threads=False):
                    for cells in zip(*map(_cells, part.columns), strict=True):
                        yield (number := number + 1), list(cells)
        except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
            raise _damaged(path, error) from None

    try:
        schema = _with_categories(path, pq.read_schema(path))
    except (pa.ArrowException, OSError) as error:
        raise _damaged(path, error) from None
    encoded = base64.b64encode(schema.serialize()).decode()
    return Table(schema.names, rows, assumptions, unit="row", arrow_schema=encoded)


def _with_categories(path: Path, schema: pa.Schema) -> pa.Schema:
    """Their order, and those that no row has, are in the data and not in the type."""
    for index, each in enumerate(schema):
        if types.is_dictionary(each.type) and "string" in str(each.type.value_type):
            with pq.ParquetFile(path) as file:
                first = next(file.iter_batches(1, columns=[each.name]), None)
            if first and len(values := first[0].dictionary) <= _MOST_CATEGORIES:
                note = {_CATEGORIES: json.dumps(values.to_pylist())}
                schema = schema.set(index, each.with_metadata((each.metadata or {}) | note))
    return schema


def _damaged(path: Path, error: Exception) -> RequestError:
    return RequestError(f"Can't read {path} as Parquet: {str(error).strip().rstrip('.')}.")


def _cells(column: pa.Array) -> list[Cell]:
    if not (types.is_timestamp(column.type) and column.type.unit == "ns"):
        return list(map(from_value, column.to_pylist()))
    # Python's own times end at microseconds, so the last three digits ride along.
    counts = column.cast(pa.int64()).to_pylist()
    coarse = pa.array([n and n // 1000 for n in counts], pa.timestamp("us", column.type.tz))
    return [
        cell | {"ns": count % 1000} if count and count % 1000 else cell
        for cell, count in zip(_cells(coarse), counts, strict=True)
    ]


def write_parquet(
    draft: Path, columns: list[str], rows: Iterable[list[Cell]], arrow_schema: str | None
) -> None:
    """Other columns get the type that fits all their cells, so the rows are read twice."""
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
    notes = {key: value for key, value in (field.metadata or {}).items() if key != _CATEGORIES}
    return pa.field(_encodable(name), field.type, metadata=notes or None)


def _column(cells: tuple[Cell, ...], field: pa.Field) -> pa.Array:
    categories = tuple(json.loads((field.metadata or {}).get(_CATEGORIES, "[]")))
    return _array(categories + cells, field.type).slice(len(categories))


def _parts(rows: Iterable[list[Cell]]) -> Iterator[list[list[Cell]]]:
    part, size = [], 0
    for row in rows:
        part.append([None if cell == ABSENT else cell for cell in row])
        size += 64 + sum(len(c) * (8 if isinstance(c, list) else 1) for c in row if _is_sized(c))
        if size > _PART_BYTES or len(part) == 16 * _PART_ROWS:
            yield part
            part, size = [], 0
    if part:
        yield part


def _is_sized(cell: Cell) -> bool:
    return isinstance(cell, str | list)


def _widened(kind: pa.DataType | None, cells: list[Cell]) -> pa.DataType | None:
    """`None` if only text can hold them all."""
    values = [as_moment(cell) or as_value(cell) for cell in cells]
    # Arrow would make these mixtures fit, by dropping times and by turning truths into numbers.
    mixed = {type(value) for value in values}
    if kind is None or mixed >= {datetime.date, datetime.datetime} or mixed >= {bool, float}:
        return None
    with suppress(pa.ArrowException, OverflowError, TypeError, ValueError):
        both = [pa.schema([("", each)]) for each in (kind, pa.array(values).type)]
        return pa.unify_schemas(both, promote_options="permissive").types[0]
    return None


def _storable(kind: pa.DataType | None) -> pa.DataType:
    """Parquet has no object without keys."""
    is_text = kind is None or types.is_null(kind) or "struct<>" in str(kind)
    return pa.string() if is_text else kind


def _array(cells: tuple[Cell, ...], kind: pa.DataType) -> pa.Array:
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, _array(cells, kind.storage_type))
    if types.is_timestamp(kind) and kind.unit == "ns":
        counts = _array(cells, pa.timestamp("us", kind.tz)).cast(pa.int64()).to_pylist()
        pairs = zip(counts, cells, strict=True)
        return pa.array([cell and 1000 * n + cell.get("ns", 0) for n, cell in pairs], kind)
    return pa.array([_value(cell, kind) for cell in cells], kind)


def _value(cell: Cell, kind: pa.DataType) -> Any:
    """The reverse of `from_value`."""
    if cell is None:
        return None
    if types.is_dictionary(kind):
        return _value(cell, kind.value_type)
    if types.is_struct(kind):
        return {each.name: _value(cell.get(each.name), each.type) for each in kind}
    if types.is_map(kind):
        return [(_value(key, kind.key_type), _value(item, kind.item_type)) for key, item in cell]
    if types.is_nested(kind):
        return [_value(item, kind.value_type) for item in cell]
    return _scalar(cell, kind)


def _scalar(cell: Cell, kind: pa.DataType) -> Any:
    if types.is_duration(kind):
        return datetime.timedelta(seconds=cell)
    if types.is_temporal(kind):
        python: Any = datetime.time if types.is_time(kind) else datetime.datetime
        return as_moment(cell) or python.fromisoformat(cell)
    if types.is_decimal(kind):
        return Decimal(cell)
    if types.is_floating(kind):
        return float(as_value(cell))
    if "binary" in str(kind):
        return base64.b64decode(cell)
    return _encodable(as_text(as_value(cell))) if "string" in str(kind) else as_value(cell)


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
