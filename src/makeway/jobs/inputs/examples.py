"""Turn labelled rows into examples: filled-in prompts, with answers as a model writes them."""

import json
from collections.abc import Callable, Iterator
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


class ExampleTable:
    """The rows of a file or data frame of examples."""

    def __init__(
        self, source: Table | str | PathLike[str], template: str, say: Callable[[str], None]
    ) -> None:
        self.name = "examples"
        table = source
        if not isinstance(table, Table):
            self.name = str(table)
            table = read_rows(Path(table), template, ReadOptions())
        self.columns = table.columns
        self._unit = table.unit
        try:
            self.prompt = RowTemplate(template, table.columns)
        except RequestError as error:
            raise RequestError(f"{self.name}: {error}") from None
        self._rows = list(islice(table.rows(), MOST_EXAMPLES + 1))
        if not 0 < len(self._rows) <= MOST_EXAMPLES:
            raise RequestError(f"{self.name} must have from 1 to {MOST_EXAMPLES:,} examples.")
        if assumed := table.assumptions.sentence(with_options=False):
            say(f"{self.name}: {assumed}")

    def rows(self) -> Iterator[tuple[str, list[Cell]]]:
        """Yield each row's location, worded for an error message, and the row's cells."""
        for line, row in self._rows:
            place = f"{self.name}, {self._unit} {line}"
            if self.prompt.has_nothing_to_ask(row):
                raise RequestError(f"{place}: it has no text.")
            yield place, row


def read_examples(
    source: Table | str | PathLike[str], say: Callable[[str], None], task: GenerateTask
) -> list[tuple[str, str]]:
    if task.needs_vision:
        raise OptionError("{examples} can't show images. Describe the labels with {choices}.")
    if (template := task.options.prompt) is None:
        raise OptionError("Examples need a {prompt}. A batch file's lines have their own messages.")
    table = ExampleTable(source, template, say)
    form = task.form
    truths = truth_columns(task)
    free = [index for index in range(len(table.columns)) if index not in table.prompt.used]
    fields = form.names
    columns = {field: find_column(truths.get(field, field), table.columns) for field in fields}
    if len(fields) == 1 and columns[fields[0]] not in free:
        columns[fields[0]] = _answer_column(table, form, free)
    examples, answers = [], dict[str, str]()
    for place, row in table.rows():
        cells = {field: row[at] for field, at in columns.items() if at is not None}
        try:
            if (written := repr(cells)) not in answers:
                answers[written] = answer_text(form, cells)
            examples.append((table.prompt.fill(row), answers[written]))
        except RequestError as error:
            raise RequestError(f"{place}: {error}") from None
    return examples


def _answer_column(table: ExampleTable, form: AnswerForm, free: list[int]) -> int:
    """Return the index of the column with the answers, among the columns that are `free`."""
    names = LabelNames(form.labels_of(form.names[0]) or form.label_lists.get(form.names[0], []))
    fitting = [index for index in free if any(names.find(row[index]) for _, row in table.rows())]
    if len(likely := fitting or free) != 1:
        wanted = form.names[0]
        raise RequestError(f"Which column of {table.name} has the answers? Call it {wanted!r}.")
    return likely[0]


def answer_text(form: AnswerForm, cells: dict[str, Cell]) -> str:
    """Return the answer that these cells stand for, just as the model would have to write it."""
    first = next(iter(cells.values()), None)
    if not form.schema:
        if is_blank(first):
            raise RequestError("it has no answer.")
        labels = form.labels_of(form.names[0])
        return as_text(label_for(first, labels) if labels else first)

    from makeway.structure.schema import compiled  # Slow to import.

    answer: Any = {
        name: typed_value(cell, form, name)
        for name, cell in (cells.items() if form.fields else ())
        if cell != ABSENT and (not is_blank(cell) or name in form.root.get("required", ()))
    }
    answer = answer if form.fields else typed_value(first, form, form.names[0])
    if fault := compiled(form.schema).fault(text := json.dumps(answer, ensure_ascii=False)):
        raise RequestError(f"its answer doesn't fit the schema: {fault}.")
    return text


def label_for(cell: Cell, labels: list[Any]) -> Any:
    names = LabelNames(labels)
    if (found := names.find(None if is_blank(cell) else cell)) is None:
        raise RequestError(f"{label_text(cell)!r} is none of the labels.")
    return labels[names.exact.index(found)]


def typed_value(cell: Cell, form: AnswerForm, name: str) -> Any:
    """Convert a cell to the type of the field `name`. In a CSV file, numbers and lists are text."""
    if labels := form.labels_of(name):
        return label_for(cell, labels)
    if labels := form.label_lists.get(name, []):
        return [label_for(item, labels) for item in items_of(cell, labels)]
    schema = form.schema_of(name)
    if schema.get("type") == "string":
        return as_text(cell)
    kinds = [
        branch.get("type") for branch in schema.get("anyOf") or [schema] if isinstance(branch, dict)
    ]
    if is_blank(cell) or not isinstance(cell, str) or "string" in str(kinds):
        return None if is_blank(cell) else as_value(cell)
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        return cell
