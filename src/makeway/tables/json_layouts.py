"""Find the rows of a JSON file that is one object, as pandas and web APIs write.

Where the object can be read in two ways, and the prompt doesn't show which, that is an error.
"""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from makeway.errors import RequestError
from makeway.tables.assumptions import Assumptions
from makeway.tables.cells import plain_name

_WRAPPERS = ("data", "rows", "records", "items", "results", "value", "values", "entries")
_SPLIT_KEYS = {"columns", "name", "index", "data"}
_ROW_LABEL = re.compile(r"-?\d[\d:.TZ -]*")
_ADVICE = "Save it as a list of objects, as pandas does with orient='records'."


def rows_of(whole: dict[str, Any], path: Path, wanted: set[str], notes: Assumptions) -> list[Any]:
    """Return the rows of the object `whole`, and note which layout was assumed."""
    values = list(whole.values())
    has_data = isinstance(whole.get("data"), list) and whole.keys() <= _SPLIT_KEYS
    if has_data and (isinstance(whole.get("columns"), list) or "index" in whole):
        return _from_split(whole, path)
    is_nested = values and all(isinstance(value, dict) and value for value in values)
    if is_nested and (rows := _from_nested(whole, path, wanted, notes)):
        return rows
    if len(values) > 1 and _are_labels(whole) and all(isinstance(v, str | None) for v in values):
        notes.add("that each key is a row")
        return _labelled(whole, [{"text": value} for value in values])
    if key := _wrapper(whole, path, wanted):
        notes.add(f"that the rows are the list under {key!r}")
        return list(whole[key])
    if values and all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
        notes.add("that each key is a column")
        return [dict(zip(whole, row, strict=True)) for row in zip(*values, strict=True)]
    notes.add("that the whole file is one row")
    return [whole]


def _from_split(whole: dict[str, Any], path: Path) -> list[Any]:
    """Read the layout that pandas writes with `orient="split"`, for a data frame or a series."""
    is_series = "columns" not in whole
    names = [str(name) for name in whole.get("columns", [whole.get("name") or "text"])]
    data = [[cell] for cell in whole["data"]] if is_series else whole["data"]
    if len(set(names)) < len(names):
        raise RequestError(f"{path} has two columns of one name. Rename one.")
    if not all(isinstance(row, list) and len(row) == len(names) for row in data):
        raise RequestError(f"{path} has rows under 'data' that don't fit its 'columns'. {_ADVICE}")
    labels = whole.get("index")
    rows = [dict(zip(names, row, strict=True)) for row in data]
    has_index = isinstance(labels, list) and len(labels) == len(rows)
    return _labelled(whole["index"], rows) if has_index else rows


def _from_nested(
    whole: dict[str, dict[str, Any]], path: Path, wanted: set[str], notes: Assumptions
) -> list[Any] | None:
    """Read an object of objects, whose outer keys are either the columns or the rows.

    Return `None` if the outer keys seem to be neither.
    """
    inner = dict.fromkeys(key for value in whole.values() for key in value)
    is_full = all(len(value) == len(inner) for value in whole.values())
    # Columns may lack a cell or two, if their keys are clearly the rows' labels.
    fits = is_full or 2 * sum(map(len, whole.values())) > len(whole) * len(inner)
    has_labels = 2 * sum(bool(_ROW_LABEL.fullmatch(key)) for key in inner) > len(inner)
    by_column = fits and (is_full or has_labels) and _has(whole, wanted)
    by_row = _has(inner, wanted)
    if by_column == by_row:
        by_column, by_row = fits and has_labels, _are_labels(whole)
    if by_column == by_row and is_full:
        raise RequestError(f"In {path}, the outer keys may be the rows or the columns. {_ADVICE}")
    if by_column:
        notes.add("that each outer key is a column")
        return _labelled(inner, [{name: whole[name].get(at) for name in whole} for at in inner])
    if by_row:
        notes.add("that each outer key is a row")
        return _labelled(whole, list(whole.values()))
    return None


def _wrapper(whole: dict[str, Any], path: Path, wanted: set[str]) -> str | None:
    """Return the key of the list that holds the rows, as in `{"data": [...]}`, if there is one."""
    lists = [
        key
        for key, value in whole.items()
        if isinstance(value, list) and value and all(isinstance(row, dict) for row in value)
    ]
    lists = [key for key in lists if _has(whole[key][0], wanted)] or lists
    known = [key for key in lists if key.lower() in _WRAPPERS]
    if _has(whole, wanted):
        if known and _has(whole[known[0]][0], wanted):
            message = f"{path} may be one row, or the rows may be the list under {known[0]!r}."
            raise RequestError(f"{message} {_ADVICE}")
        return None
    if len(known or lists) > 1:
        raise RequestError(f"{path} has rows under {' and '.join(map(repr, lists))}. {_ADVICE}")
    if known:
        return known[0]
    may_be_one_row = not wanted and any(isinstance(value, str) for value in whole.values())
    return lists[0] if lists and not may_be_one_row else None


def _has(keys: Iterable[str], wanted: set[str]) -> bool:
    return not wanted.isdisjoint(map(plain_name, keys))


def _are_labels(keys: Iterable[str]) -> bool:
    return all(map(_ROW_LABEL.fullmatch, keys))


def _labelled(labels: Iterable[Any], rows: list[dict[str, Any]]) -> list[Any]:
    """Add a data frame's index to the rows as a column, unless the index only counts the rows."""
    labels = list(labels)
    if all(str(label) == str(number) for number, label in enumerate(labels)):
        return rows
    name = "index_2" if any("index" in row for row in rows) else "index"
    return [{name: label, **row} for label, row in zip(labels, rows, strict=True)]
