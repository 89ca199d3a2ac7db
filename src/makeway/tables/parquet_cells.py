"""Turn Arrow's columns into cells, and cells back into the same columns.

Python's times end at microseconds, so Arrow's nanoseconds are handled as whole numbers here.
"""

import base64
import datetime
import re
from decimal import Decimal
from typing import Any

import pyarrow as pa
from pyarrow import types

from makeway.tables.cells import Cell, as_moment, as_text, as_value, from_value, with_nanoseconds

CATEGORIES = b"makeway.categories"
"""The key under which a field's metadata lists its categories, between reading and writing."""
_NANOSECONDS = re.compile(r"\.\d{6}(\d{3})")


def cells_of(column: pa.Array) -> list[Cell]:
    if _has_nanoseconds(column.type):
        return [_exact_cell(scalar, is_nested=False) for scalar in column]
    return list(map(from_value, column.to_pylist()))


def _has_nanoseconds(kind: pa.DataType) -> bool:
    if isinstance(kind, pa.BaseExtensionType):
        return _has_nanoseconds(kind.storage_type)
    inner = (kind.field(index).type for index in range(kind.num_fields))
    return getattr(kind, "unit", None) == "ns" or any(map(_has_nanoseconds, inner))


def _exact_cell(scalar: pa.Scalar, *, is_nested: bool = True) -> Cell:
    """Return the cell for a scalar that may have nanoseconds at any depth, without losing them."""
    kind = scalar.type
    if not (scalar.is_valid and _has_nanoseconds(kind)):
        return from_value(scalar.as_py(), is_nested=is_nested)
    if isinstance(kind, pa.BaseExtensionType):
        return _exact_cell(scalar.value, is_nested=is_nested)
    if types.is_struct(kind):
        return {name: _exact_cell(each) for name, each in scalar.items()}
    if types.is_map(kind):
        return [[_exact_cell(pair[0]), _exact_cell(pair[1])] for pair in scalar.values]
    if types.is_nested(kind):
        return list(map(_exact_cell, scalar.values))
    if types.is_duration(kind):
        return _seconds(scalar.value)
    microseconds, rest = divmod(scalar.value, 1000)
    moment = pa.scalar(microseconds, _in_microseconds(kind)).as_py()
    if is_nested:
        return with_nanoseconds(moment, rest, "T")
    return from_value(moment) | ({"ns": rest} if rest else {})


def _seconds(nanoseconds: int) -> float | str:
    """Return a duration in seconds: as a float if that is exact, and otherwise as text."""
    exact = Decimal(nanoseconds).scaleb(-9)
    return float(exact) if Decimal(str(float(exact))) == exact else f"{exact:f}"


def _in_microseconds(kind: pa.DataType) -> pa.DataType:
    return pa.time64("us") if types.is_time(kind) else pa.timestamp("us", kind.tz)


def array_of(cells: tuple[Cell, ...], kind: pa.DataType) -> pa.Array:
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, array_of(cells, kind.storage_type))
    return pa.array([_value(cell, kind) for cell in cells], kind)


def _value(cell: Cell, kind: pa.DataType) -> Any:
    """Return the Python value from which Arrow builds this type. This reverses `from_value`."""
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
    if types.is_temporal(kind):
        return _temporal(cell, kind)
    if types.is_decimal(kind):
        return Decimal(cell)
    if types.is_floating(kind):
        return float(as_value(cell))
    if "binary" in str(kind):
        return base64.b64decode(cell)
    return encodable(as_text(as_value(cell))) if "string" in str(kind) else as_value(cell)


def _temporal(cell: Cell, kind: pa.DataType) -> Any:
    is_exact = _has_nanoseconds(kind)
    if types.is_duration(kind):
        return round(Decimal(str(cell)).scaleb(9)) if is_exact else datetime.timedelta(seconds=cell)
    python: Any = datetime.time if types.is_time(kind) else datetime.datetime
    moment = as_moment(cell) or python.fromisoformat(cell)
    if not is_exact:
        return moment
    digits = _NANOSECONDS.search(as_value(cell))
    return 1000 * pa.scalar(moment, _in_microseconds(kind)).value + int(digits[1] if digits else 0)


def encodable(text: str) -> str:
    """Escape unpaired surrogates, which UTF-8 can't encode."""
    return text.encode(errors="backslashreplace").decode()
