"""Turn labelled rows into examples: filled-in prompts, with answers as a model writes them."""

import json
from collections.abc import Callable
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

from makeway.errors import OptionError, RequestError
from makeway.jobs.answer_form import AnswerForm
from makeway.jobs.checks.checker import truth_columns
from makeway.jobs.checks.lists import items_of
from makeway.jobs.checks.tally import LabelNames
from makeway.jobs.inputs.table import read_rows
from makeway.jobs.options import MOST_EXAMPLES
from makeway.jobs.tasks.generate import GenerateTask
from makeway.tables.assumptions import ReadOptions
from makeway.tables.cells import ABSENT, Cell, Table, as_text, as_value, is_blank, label_text
from makeway.tables.template import RowTemplate, find_column


def read_examples(
    source: Table | str | PathLike[str], say: Callable[[str], None], task: GenerateTask
) -> list[tuple[str, str]]:
    if (template := task.options.prompt) is None:
        raise OptionError("Examples need a {prompt}. A batch file's lines have their own messages.")
    name, table = "examples", source
    if not isinstance(table, Table):
        name, table = str(table), read_rows(Path(table), template, ReadOptions())
    form, truths = task.form, truth_columns(task)
    try:
        prompt = RowTemplate(template, table.columns)
    except RequestError as error:
        raise RequestError(f"{name}: {error}") from None
    rows = list(islice(table.rows(), MOST_EXAMPLES + 1))
    if not 0 < len(rows) <= MOST_EXAMPLES:
        raise RequestError(f"{name} must have from 1 to {MOST_EXAMPLES:,} examples.")
    free = [index for index in range(len(table.columns)) if index not in prompt.used]
    fields = form.names
    columns = {field: find_column(truths.get(field, field), table.columns) for field in fields}
    if len(fields) == 1 and columns[fields[0]] not in free:
        columns[fields[0]] = _answer_column(name, table, form, free, [row for _, row in rows])
    examples, answers = [], dict[str, str]()
    for line, row in rows:
        cells = {field: row[at] for field, at in columns.items() if at is not None}
        try:
            if prompt.has_nothing_to_ask(row):
                raise RequestError("it has no text.")
            if (written := repr(cells)) not in answers:
                answers[written] = answer_text(form, cells)
            examples.append((prompt.fill(row), answers[written]))
        except RequestError as error:
            raise RequestError(f"{name}, {table.unit} {line}: {error}") from None
    if assumed := table.assumptions.sentence(with_options=False):
        say(f"{name}: {assumed}")
    return examples


def _answer_column(
    name: str, table: Table, form: AnswerForm, free: list[int], rows: list[list[Cell]]
) -> int:
    names = LabelNames(form.labels_of(form.names[0]) or form.label_lists.get(form.names[0], []))
    fitting = [index for index in free if any(names.find(row[index]) for row in rows)]
    if len(likely := fitting or free) != 1:
        wanted = form.names[0]
        raise RequestError(f"Which column of {name} has the answers? Call it {wanted!r}.")
    return likely[0]


def answer_text(form: AnswerForm, cells: dict[str, Cell]) -> str:
    """Return the answer that these cells stand for, just as the model would have to write it."""
    first = next(iter(cells.values()), None)
    if not form.schema:
        if is_blank(first):
            raise RequestError("it has no answer.")
        labels = form.labels_of(form.names[0])
        return as_text(_label(first, labels) if labels else first)

    from makeway.structure.schema import compiled  # Slow to import.

    answer: Any = {
        name: _typed(cell, form, name)
        for name, cell in (cells.items() if form.fields else ())
        if cell != ABSENT and (not is_blank(cell) or name in form.root.get("required", ()))
    }
    answer = answer if form.fields else _typed(first, form, form.names[0])
    if fault := compiled(form.schema).fault(text := json.dumps(answer, ensure_ascii=False)):
        raise RequestError(f"its answer doesn't fit the schema: {fault}.")
    return text


def _label(cell: Cell, labels: list[Any]) -> Any:
    names = LabelNames(labels)
    if (found := names.find(None if is_blank(cell) else cell)) is None:
        raise RequestError(f"{label_text(cell)!r} is none of the labels.")
    return labels[names.exact.index(found)]


def _typed(cell: Cell, form: AnswerForm, name: str) -> Any:
    """In a CSV file, numbers and lists are text."""
    if labels := form.labels_of(name):
        return _label(cell, labels)
    if labels := form.label_lists.get(name, []):
        return [_label(item, labels) for item in items_of(cell, labels)]
    schema = form.schema_of(name)
    if schema.get("type") == "string":
        return as_text(cell)
    kinds = [each.get("type") for each in schema.get("anyOf") or [schema] if isinstance(each, dict)]
    if is_blank(cell) or not isinstance(cell, str) or "string" in str(kinds):
        return None if is_blank(cell) else as_value(cell)
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        return cell
