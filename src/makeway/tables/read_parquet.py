"""Read a Parquet file in parts of a few megabytes, whatever the size of its cells.

A small file can hold huge cells, or repeat one large cell in every row. So the size of a row is
estimated before any row is unpacked, and a row is measured before it becomes Python's objects.
"""

import base64
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import types

from makeway.errors import RequestError
from makeway.tables.assumptions import Assumptions
from makeway.tables.cells import MAX_ROW_BYTES, Row, Table
from makeway.tables.parquet_cells import CATEGORIES, cells_of
from makeway.tables.write import distinct

_PART_ROWS, _PART_BYTES = 1024, 8 * 2**20
_DELTA_ROWS = 32
"""The most rows in a part with delta-encoded values, whose unpacked size can't be estimated."""
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")
_MOST_CATEGORIES = 10_000
_VALUE_BYTES = 3
"""The fewest bytes that a list's item takes in a stored row, however well the file packs it."""


def read_parquet(path: Path, assumptions: Assumptions) -> Table:
    def rows() -> Iterator[Row]:
        number = 0
        with _opened(path) as file:
            for part in _parts(path, file):
                if part.nbytes > MAX_ROW_BYTES:
                    raise _too_long(path, number + 1, number + 1)
                for cells in zip(*map(cells_of, part.columns), strict=True):
                    number += 1
                    yield number, list(cells)

    with _opened(path) as file:
        _check_sizes(path, file.metadata)
        schema = _with_named_index(_with_categories(file))
    encoded = base64.b64encode(schema.serialize()).decode()
    return Table(schema.names, rows, assumptions, unit="row", arrow_schema=encoded)


def _with_named_index(schema: pa.Schema) -> pa.Schema:
    """Give the name `index` to an unnamed pandas index, which is stored as `__index_level_0__`."""
    notes = dict(schema.metadata or {})
    for at, name in enumerate(schema.names):
        if _UNNAMED_INDEX.fullmatch(name):
            readable = distinct(schema.names, ["index"])[-1]
            schema = schema.set(at, schema.field(at).with_name(readable))
            if b"pandas" in notes:  # With this, pandas still reads the column as its index.
                notes[b"pandas"] = notes[b"pandas"].replace(name.encode(), readable.encode())
    return schema.with_metadata(notes) if notes else schema


@contextmanager
def _opened(path: Path, **options: Any) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False, **options) as file:
            yield file
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        cause = str(error).strip().rstrip(".")
        raise RequestError(f"Can't read {path} as Parquet: {cause}.") from None


def _check_sizes(path: Path, metadata: pq.FileMetaData) -> None:
    """Refuse a row group whose rows are too long on average, without unpacking any row."""
    before = 0
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        if group.num_rows and _mean_row_bytes(group) > MAX_ROW_BYTES:
            raise _too_long(path, before + 1, before + group.num_rows)
        before += group.num_rows


def _too_long(path: Path, first: int, last: int) -> RequestError:
    where = f"row {first}" if first == last else f"one of the rows {first} to {last}"
    return RequestError(
        f"{path}, {where}: The row is too long. A row may have {MAX_ROW_BYTES >> 20} MiB. "
        "Save the file without its largest columns."
    )


def _chunks(group: pq.RowGroupMetaData) -> list[pq.ColumnChunkMetaData]:
    return list(map(group.column, range(group.num_columns)))


def _mean_row_bytes(group: pq.RowGroupMetaData) -> int:
    sizes = (max(c.total_uncompressed_size, _VALUE_BYTES * c.num_values) for c in _chunks(group))
    return int(sum(sizes) // group.num_rows)


def _parts(path: Path, file: pq.ParquetFile) -> Iterator[pa.RecordBatch]:
    """Yield the rows in parts of at most `_PART_BYTES`. Only a single row can be larger."""
    for index in range(file.num_row_groups):
        if file.metadata.row_group(index).num_rows:
            count = _rows_in_a_part(path, file.metadata, index)
            for part in file.iter_batches(count, row_groups=[index], use_threads=False):
                columns = [
                    column.dictionary_decode() if types.is_dictionary(column.type) else column
                    for column in part.columns
                ]
                yield from _halved(pa.record_batch(columns, names=part.schema.names))


def _rows_in_a_part(path: Path, metadata: pq.FileMetaData, index: int) -> int:
    group = metadata.row_group(index)
    row_bytes = _mean_row_bytes(group)
    if 2 * row_bytes <= _PART_BYTES:
        row_bytes += _repeated_bytes(path, metadata, index)
        pa.default_memory_pool().release_unused()
    has_deltas = any("DELTA_BYTE_ARRAY" in chunk.encodings for chunk in _chunks(group))
    most = _DELTA_ROWS if has_deltas else _PART_ROWS
    return max(1, min(most, _PART_BYTES // max(1, row_bytes)))


def _halved(part: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    if part.nbytes <= _PART_BYTES or len(part) == 1:
        yield part
    else:
        yield from _halved(part[: len(part) // 2])
        yield from _halved(part[len(part) // 2 :])


def _repeated_bytes(path: Path, metadata: pq.FileMetaData, index: int) -> int:
    """Return how large a row may get through values that the file stores only once."""
    group = metadata.row_group(index)
    values_in_a_row = {
        chunk.path_in_schema: -(-chunk.num_values // group.num_rows)
        for chunk in _chunks(group)
        if chunk.physical_type == "BYTE_ARRAY"
        and any("DICTIONARY" in encoding for encoding in chunk.encodings)
        and chunk.total_uncompressed_size * chunk.num_values > _PART_BYTES
    }
    size = 0
    for name, count in values_in_a_row.items():
        with _opened(path, metadata=metadata, read_dictionary=[name]) as file:
            first = next(file.iter_batches(1, [index], [name], use_threads=False))
        size += count * max(map(_longest_value, first.columns), default=0)
    return size


def _longest_value(column: pa.Array) -> int:
    """Return the bytes of the longest value in this column's dictionaries, at any depth."""
    if types.is_dictionary(column.type):
        return int(pc.max(pc.binary_length(column.dictionary)).as_py() or 0)
    if types.is_struct(column.type):
        return max(map(_longest_value, column.flatten()), default=0)
    return _longest_value(column.values) if hasattr(column, "values") else 0


def _with_categories(file: pq.ParquetFile) -> pa.Schema:
    """Return the file's schema, with each categorical column's categories in its metadata.

    The type alone has neither the order of the categories, nor the categories that no row uses.
    """
    schema = file.schema_arrow
    for index, field in enumerate(schema):
        if types.is_dictionary(field.type) and "string" in str(field.type.value_type):
            first = next(file.iter_batches(1, columns=[field.name]), None)
            values = first[0].dictionary if first else None
            if values and len(values) <= _MOST_CATEGORIES and values.nbytes <= _PART_BYTES:
                note = {CATEGORIES: json.dumps(values.to_pylist())}
                schema = schema.set(index, field.with_metadata((field.metadata or {}) | note))
    return schema
