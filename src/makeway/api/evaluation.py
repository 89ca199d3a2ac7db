"""Provide `evaluate`, which checks a table's answers against its true values."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from makeway.api.frames import Frame
from makeway.errors import RequestError
from makeway.jobs.checks.answered_table import AnsweredTable
from makeway.jobs.checks.list_tally import ListTally
from makeway.jobs.checks.lists import as_list, items_of
from makeway.jobs.checks.summary import Report
from makeway.jobs.checks.tally import FieldReport, LabelNames, Tally
from makeway.tables.cells import Cell, is_blank, plain_name
from makeway.tables.template import column_named
from makeway.tables.values import NULL, meaning

Truth = str | Sequence[str] | Mapping[str, str]


def truth_list(truth: Truth | None, param: str = "truth") -> list[str]:
    """Return the argument as the command line would give it: `COLUMN` or `FIELD=COLUMN` strings."""
    if isinstance(truth, Mapping):
        return [f"{field}={column}" for field, column in truth.items()]
    if isinstance(truth, list | tuple | None):
        return list(map(str, truth or ()))
    if not isinstance(truth, str | int):
        raise RequestError(f"{param} is a column's name, not a {type(truth).__name__}.", param)
    return [str(truth)]


def evaluate(
    table: Any,
    truth: Truth,
    *,
    column: str | None = None,
    prompt: str | None = None,
    may_be_null: bool | None = None,
) -> Report:
    """Check a table's answers against its true values, and return a `Report` to print.

        table = makeway.batch(df, "Classify: {text}", choice=["good", "bad"])
        print(makeway.evaluate(table, truth="category").accuracy)

    `table` is a pandas, polars or pyarrow table, or a list of dicts. `truth` names the column of
    true values, and `column` names the column of answers. Without `column`, the answers are taken
    from the column that shares values with the truth, preferably `output`. To check several
    columns, give `truth` as `{answer column: truth column}`.

    `prompt` is the job's prompt, which shows which rows the job skipped. `may_be_null` says whether
    null is a valid answer. Without them, both are inferred from the table.
    """
    frame = Frame(table, "table")
    truths, names = {}, {}  # Both are keyed by the index of a column of answers.
    for entry in truth_list(truth):
        answer_name, _, truth_name = entry.partition("=")
        if entry in frame.columns or not truth_name:
            answer_name, truth_name = column or _answers_to(entry, frame), entry
        truth_at = column_named(truth_name, frame.columns)
        answer_at = column_named(answer_name, frame.columns)
        truths[answer_at] = truth_at
        names[answer_at] = answer_name
    answered = AnsweredTable(frame.columns, frame.cells, truths, prompt)
    fields = {names[at]: _checked(answered, at, may_be_null) for at in truths}
    return Report(len(answered.has_truth), fields)


def _checked(table: AnsweredTable, at: int, may_be_null: bool | None) -> FieldReport:
    """Return the report for the column of answers at index `at`."""
    answers, truths = table.cells(at), table.cells(table.truths[at])
    authors = table.authors(at, may_be_null)
    given = [answer for answer, author in zip(answers, authors, strict=True) if author]
    is_inferred = may_be_null is None
    if is_inferred:
        says_null = any(not is_blank(each) and meaning(each) == NULL for each in truths)
        may_be_null = says_null or any(map(is_blank, given))
    is_list = _has_lists(given) or _has_lists(truths)
    names = LabelNames(() if is_list else _distinct(given))
    kind = ListTally if is_list else Tally
    tally = kind(names, has_truth=True, is_closed=False, may_be_null=bool(may_be_null))
    if isinstance(tally, ListTally):
        tally.expect(_distinct(_items([*given, *truths])))
    rows = zip(answers, truths, table.confidences(at), authors, table.has_truth, strict=True)
    for answer, true, confidence, author, has_truth in rows:
        if author:
            tally.add(answer, true, _number(confidence), author=author, row_has_truth=has_truth)
    report = tally.report()
    if report.blanks and is_inferred and not may_be_null:
        report.blanks["assumed"] = (
            "A blank truth leaves its row unchecked, since no answer is null. "
            "If one could be, give may_be_null=True."
        )
    return report


def _number(confidence: Cell) -> float | None:
    try:
        number = float(confidence)
    except (TypeError, ValueError):
        return None
    return number if math.isfinite(number) else None


def _distinct(cells: Iterable[Cell]) -> list[Cell]:
    return list({repr(cell): cell for cell in cells if not is_blank(cell)}.values())


def _has_lists(cells: list[Cell]) -> bool:
    """Return whether a column holds lists.

    Text in brackets can also be a label, so a column of text counts only if every value is a list.
    """
    if any(isinstance(cell, list) for cell in cells):
        return True
    values = [cell for cell in _distinct(cells) if cell != NULL]
    return bool(values) and all(as_list(cell) is not None for cell in values)


def _items(cells: Iterable[Cell]) -> list[Cell]:
    return [item for cell in cells for item in as_list(cell) or ()]


def _answers_to(truth: str, frame: Frame) -> str:
    """Return the name of the one column that seems to hold the answers for the column `truth`."""
    true_cells = _distinct(frame.cells(column_named(truth, frame.columns)))
    names = LabelNames(true_cells)
    items = {meaning(item) for cell in true_cells for item in items_of(cell, [])}
    listed = {meaning(item) for item in _items(true_cells)}

    def is_shared(cell: Cell) -> bool:
        if (answer_items := as_list(cell)) is not None:
            return any(meaning(item) in items for item in answer_items) or bool(names.find(cell))
        return not is_blank(cell) and (bool(names.find(cell)) or meaning(cell) in listed)

    likely = [
        name
        for at, name in enumerate(frame.columns)
        if plain_name(name) != plain_name(truth)
        and "runner_up" not in name
        and not (name.endswith("_model") and f"{name.removesuffix('_model')}_by" in frame.columns)
        and any(map(is_shared, frame.cells(at)))
    ]
    if "output" in likely and "output_2" not in frame.columns:
        return "output"
    if len(likely) != 1:
        raise RequestError(
            f"Say which column has the answers for {truth!r}, with column=. "
            f"It may be one of: {', '.join(likely or frame.columns)}.",
            "column",
        )
    return likely[0]
