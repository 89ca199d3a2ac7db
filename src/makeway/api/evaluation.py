"""`evaluate`: check a table's labels against its true ones."""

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
    """Compare the answers in `column` with `truth`, or several as `{answers: truth}`.

    The job's `prompt` shows which rows it skipped, and `may_be_null` says whether null is an
    answer. Without them, both are inferred from the table.
    """
    frame, truths, names = Frame(table, "table"), {}, {}
    for each in truth_list(truth):
        name, _, true = each.partition("=")
        if each in frame.columns or not true:
            name, true = column or _answers_to(each, frame), each
        true_at = column_named(true, frame.columns)
        truths[at := column_named(name, frame.columns)], names[at] = true_at, name
    answered = AnsweredTable(frame.columns, frame.cells, truths, prompt)
    fields = {names[at]: _checked(answered, at, may_be_null) for at in truths}
    return Report(len(answered.has_truth), fields)


def _checked(table: AnsweredTable, at: int, may_be_null: bool | None) -> FieldReport:
    answers, truths = table.cells(at), table.cells(table.truths[at])
    authors = table.authors(at, may_be_null)
    given = [answer for answer, author in zip(answers, authors, strict=True) if author]
    if is_inferred := may_be_null is None:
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
    """Text in brackets can be a label, so a column of text must have lists throughout."""
    if any(isinstance(cell, list) for cell in cells):
        return True
    values = [cell for cell in _distinct(cells) if cell != NULL]
    return bool(values) and all(as_list(cell) is not None for cell in values)


def _items(cells: Iterable[Cell]) -> list[Cell]:
    return [item for cell in cells for item in as_list(cell) or ()]


def _answers_to(truth: str, frame: Frame) -> str:
    true_cells = _distinct(frame.cells(column_named(truth, frame.columns)))
    names = LabelNames(true_cells)
    items = {meaning(item) for cell in true_cells for item in items_of(cell, [])}
    listed = {meaning(item) for item in _items(true_cells)}

    def is_shared(cell: Cell) -> bool:
        if (own := as_list(cell)) is not None:
            return any(meaning(item) in items for item in own) or bool(names.find(cell))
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
