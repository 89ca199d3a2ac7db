"""Read a data frame or a list of dicts as a table, and give it back with more columns.

The caller's columns are never converted on the way back, so they keep their types and their index.
"""

import datetime
from collections.abc import Iterator, Mapping
from typing import Any

import narwhals.stable.v2 as nw
from narwhals.exceptions import DuplicateError
from narwhals.stable.v2.dtypes import DType

from makeway.errors import RequestError
from makeway.tables.assumptions import Assumptions
from makeway.tables.cells import ABSENT, Cell, Row, Table, as_moment, as_text, from_value

_PART_ROWS = 4096


class Frame:
    """A caller's pandas, polars or pyarrow table, or list of dicts. Errors call it `param`."""

    def __init__(self, given: Any, param: str) -> None:
        self._records: list[Mapping[Any, Any]] = []
        try:
            self._frame = (
                None if isinstance(given, list) else nw.from_native(given, pass_through=True)
            )
        except DuplicateError:
            raise RequestError(f"{param} has two columns of one name. Rename one.", param) from None
        if isinstance(self._frame, nw.DataFrame):
            self._keys = list(self._frame.columns)
        elif isinstance(given, list) and all(isinstance(row, Mapping) for row in given):
            self._records = given
            self._keys = list(dict.fromkeys(key for row in given for key in row))
        else:
            kind = type(given).__name__
            raise RequestError(
                f"{param} is a pandas, polars or pyarrow table or a list of dicts, not a {kind}.",
                param,
            )
        self.columns = list(map(str, self._keys))

    def table(self, wanted: set[int] | None = None) -> Table:
        """Return the rows as a `Table`. Columns not `wanted` are empty, so they are never sent."""

        def rows() -> Iterator[Row]:
            used = [at for at in range(len(self._keys)) if wanted is None or at in wanted]
            for number, values in enumerate(zip(*map(self.cells, used), strict=True), 1):
                cells: list[Cell] = [None] * len(self._keys)
                for at, value in zip(used, values, strict=True):
                    cells[at] = value
                yield number, cells

        return Table(self.columns, rows, Assumptions(), unit="row")

    def cells(self, at: int) -> Iterator[Cell]:
        key = self._keys[at]
        if not isinstance(self._frame, nw.DataFrame):
            yield from (from_value(row[key]) if key in row else ABSENT for row in self._records)
            return
        column = self._frame.get_column(key)
        for start in range(0, len(column), _PART_ROWS):
            part = column[start : start + _PART_ROWS]
            for value, is_null in zip(part.to_list(), part.is_null().to_list(), strict=True):
                yield None if is_null else from_value(value)

    def like(self, columns: dict[str, list[Any]]) -> Any:
        """Return a new table of the same kind, with only these columns."""
        if not isinstance(self._frame, nw.DataFrame):
            rows = zip(*map(_as_python, columns.values()), strict=True)
            return [dict(zip(columns, cells, strict=True)) for cells in rows]
        series = {name: self._series(self._frame, name, column) for name, column in columns.items()}
        return nw.from_dict(series, backend=self._frame.implementation).to_native()

    def extended(
        self, positions: list[int], added: dict[str, list[Any]], types: Mapping[str, type]
    ) -> Any:
        """Return the rows at `positions` with the `added` columns, in the caller's kind of table.

        `types` fixes the type of some added columns, even if they have no values.
        """
        if not isinstance(self._frame, nw.DataFrame):
            return [
                {**self._records[position], **dict(zip(added, cells, strict=True))}
                for position, *cells in zip(
                    positions, *map(_as_python, added.values()), strict=True
                )
            ]
        keeps_every_row = positions == list(range(len(self._frame)))
        frame = self._frame if keeps_every_row else self._frame[positions]
        series = (
            self._series(frame, name, column, types.get(name)) for name, column in added.items()
        )
        return frame.with_columns(series).to_native()

    def _series(self, frame: Any, name: str, cells: list[Any], known: type | None = None) -> Any:
        """Return the cells as a column, of the `known` type or of a type that fits them all."""
        backend, values = frame.implementation, _as_python(cells)
        kind = _type_of([known()] if known else values)
        if backend.is_pandas_like():
            # With a missing value, pandas would turn integers into floats, and bools into objects.
            if kind in (nw.Int64, nw.Boolean) and (None in values or not values):
                nullable = "Int64" if kind == nw.Int64 else "boolean"
                array = backend.to_native_namespace().array(values, dtype=nullable)
                return nw.new_series(name, array, backend=backend)
            return nw.new_series(name, values, kind if known else None, backend=backend)
        if kind is None:
            kind, values = nw.String(), [None if v is None else as_text(v) for v in cells]
        return nw.new_series(name, values, kind, backend=backend)


def is_table(given: Any) -> bool:
    if isinstance(given, list):
        return bool(given) and all(isinstance(row, Mapping) for row in given)
    return isinstance(nw.from_native(given, pass_through=True), nw.DataFrame)


def with_index_as_columns(given: Any) -> Any:
    """Turn a pandas index that has a name, such as an article number, into columns."""
    if not nw.dependencies.is_pandas_like_dataframe(given):
        return given
    named = [name for name in given.index.names if name is not None and name not in given.columns]
    return given.reset_index(named) if named else given


def _as_python(cells: list[Cell]) -> list[Any]:
    """Turn date and time cells, such as those from a master table, back into Python's objects."""
    return [as_moment(cell) or cell for cell in cells]


def _type_of(values: list[Any]) -> DType | None:
    """Return the type that holds all the values, or `None` if only text can.

    Polars would infer the type from the first value alone.
    """
    present = [value for value in values if value is not None]
    kinds = {type(value) for value in present}
    if kinds == {list}:
        inner = _type_of([item for value in present for item in value])
        return None if inner is None else nw.List(inner)
    if kinds == {dict}:
        keys = dict.fromkeys(key for value in present for key in value)
        fields = {key: _type_of([value.get(key) for value in present]) for key in keys}
        known = {key: kind for key, kind in fields.items() if kind is not None}
        return nw.Struct(known) if known and len(known) == len(fields) else None
    if kinds == {int}:
        return nw.Int64() if all(-(2**63) <= value < 2**63 for value in present) else None
    if kinds == {datetime.date}:
        return nw.Date()
    if kinds == {datetime.datetime} and not any(value.tzinfo for value in present):
        return nw.Datetime()
    if kinds <= {str}:
        return nw.String()
    if kinds == {bool}:
        return nw.Boolean()
    return nw.Float64() if kinds <= {int, float} else None
