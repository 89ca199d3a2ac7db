"""`evaluate`: check a table's labels against its true ones."""

import re
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

from makeway.api.frames import Frame
from makeway.errors import RequestError
from makeway.jobs.checks.summary import Report
from makeway.jobs.checks.tally import LabelNames, Tally
from makeway.tables.cells import is_blank, plain_name
from makeway.tables.template import column_named

Truth = str | Sequence[str] | Mapping[str, str]


def truth_list(truth: Truth | None) -> list[str]:
    if isinstance(truth, Mapping):
        return [f"{field}={column}" for field, column in truth.items()]
    if isinstance(truth, list | tuple | None):
        return list(map(str, truth or ()))
    if not isinstance(truth, str | int):
        raise RequestError(f"truth is a column's name, not a {type(truth).__name__}.", "truth")
    return [str(truth)]


def evaluate(table: Any, truth: Truth, *, column: str | None = None) -> Report:
    """Compare the answers in `column` with `truth`, or several as `{answers: truth}`."""
    frame, fields, rows = Frame(table, "table"), {}, 0

    def cells(name: str) -> list[Any]:
        return list(frame.cells(column_named(name, frame.columns)))

    for each in truth_list(truth):
        name, _, true = each.partition("=")
        if each in frame.columns or not true:
            name, true = column or _answers_to(each, cells(each), frame), each
        answers, rows = cells(name), len(cells(true))
        names = LabelNames({repr(a): a for a in answers if not is_blank(a)}.values())
        tally = Tally(names, has_truth=True, is_closed=False)
        scored = _confidence_column(name, frame.columns)
        confidences: list[Any] = cells(scored) if scored else [None] * rows
        given = _answered(name, answers, confidences if scored else None, frame)
        for answer, right, confidence in compress(
            zip(answers, cells(true), confidences, strict=True), given
        ):
            tally.add(answer, right, None if is_blank(confidence) else float(confidence))
        fields[name] = tally.report()
    return Report(rows, fields)


def _answered(
    name: str, answers: list[Any], confidences: list[Any] | None, frame: Frame
) -> list[bool]:
    """A field may be null by the model's own choice, and that can be wrong too."""
    errors = [at for at, each in enumerate(frame.columns) if re.fullmatch(r"error(_\d+)?", each)]
    if confidences:
        may_be_null = [not is_blank(each) for each in confidences]
    elif errors and name != "output":
        may_be_null = list(map(is_blank, frame.cells(errors[-1])))
    else:
        may_be_null = [False] * len(answers)
    return [may or not is_blank(each) for each, may in zip(answers, may_be_null, strict=True)]


def _answers_to(truth: str, true_cells: list[Any], frame: Frame) -> str:
    names = LabelNames({repr(cell): cell for cell in true_cells if not is_blank(cell)}.values())
    likely = [
        name
        for at, name in enumerate(frame.columns)
        if plain_name(name) != plain_name(truth)
        and "runner_up" not in name
        and any(not is_blank(cell) and names.find(cell) for cell in frame.cells(at))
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


def _confidence_column(name: str, columns: list[str]) -> str | None:
    """A choice's follows its answer. A field that met a column of its name has a number."""
    following = columns[columns.index(name) + 1 :][:1] if name in columns else []
    own = [f"{name}_confidence", f"{name.removesuffix('_2')}_confidence"]
    likely = [*own, *(each for each in following if each.startswith("confidence"))]
    return next((each for each in likely if each in columns), None)
