"""Turn rows with true values into examples for extraction, whose answers quote the text."""

import json
from collections.abc import Callable
from contextlib import suppress
from os import PathLike
from typing import Any

from makeway.errors import RequestError
from makeway.extraction.examples import NotInTextError, answer_for
from makeway.extraction.fields import Field
from makeway.jobs.checks.checker import truth_columns
from makeway.jobs.checks.lists import items_of
from makeway.jobs.inputs.examples import ExampleTable, label_for
from makeway.jobs.options import Example
from makeway.jobs.tasks.extracting.task import ExtractTask
from makeway.tables.cells import Cell, Table, as_text, as_value, is_blank, label_text
from makeway.tables.template import find_column


def read_quoted_examples(
    source: Table | str | PathLike[str], say: Callable[[str], None], task: ExtractTask
) -> list[Example]:
    """Read the examples. Leave out any whose text lacks a value, since no model could quote it."""
    table = ExampleTable(source, task.options.prompt, say)
    truths = truth_columns(task)
    values, quotes = dict[str, int | None](), dict[str, int | None]()
    for name in task.form.names:
        named = (find_column(title, table.columns) for title in (truths.get(name, name), name))
        values[name] = next(
            (index for index in named if index not in (None, *table.prompt.used)), None
        )
        quotes[name] = find_column(f"{name}_quote", table.columns)
    if lacking := ", ".join(repr(name) for name, index in values.items() if index is None):
        raise RequestError(
            f"{table.name} needs a column for each field, and has none for {lacking}."
        )
    examples, left_out = [], []
    for place, row in table.rows():
        text = as_text(row[table.prompt.used[0]])
        try:
            true, quoted = _cells(task.fields, row, values), _cells(task.fields, row, quotes)
            true = {field.name: _true_value(field, true[field.name]) for field in task.fields}
            examples.append((text, answer_for(task.fields, text, true, quoted)))
        except NotInTextError as error:
            left_out.append(f"{place}: {error}")
        except RequestError as error:
            raise RequestError(f"{place}: {error}") from None
    if not examples:
        raise RequestError(f"No example can be used. {left_out[0]}")
    if left_out:
        say(f"{len(left_out):,} of the examples are left out. The first is {left_out[0]}")
    return examples


def _cells(fields: list[Field], row: list[Cell], columns: dict[str, int | None]) -> dict[str, Any]:
    """Return each field's cell. Objects and lists are parsed, since a CSV file has them as text."""
    cells = {}
    for field in fields:
        index = columns[field.name]
        cell = None if index is None or is_blank(row[index]) else row[index]
        if field.kind in ("list", "object") and isinstance(cell, str):
            with suppress(ValueError, RecursionError):
                cell = json.loads(cell)
        cells[field.name] = as_value(cell)
    return cells


def _true_value(field: Field, cell: Cell) -> Any:
    if cell is None or field.kind == "object":
        return cell
    if field.kind == "list":
        item = field.parts[0]
        items = cell if item.parts else items_of(cell, item.labels)
        return [_true_value(item, each) for each in items] if isinstance(items, list) else items
    return label_for(cell, field.labels) if field.kind == "label" else label_text(cell)
