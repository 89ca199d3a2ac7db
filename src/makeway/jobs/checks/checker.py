"""Match `--truth` with a job's fields, and count the job's answers as its output is written."""

from collections.abc import Callable, Iterable, Iterator

from makeway.errors import RequestError
from makeway.jobs.checks.fields import tally_for
from makeway.jobs.checks.summary import Report
from makeway.jobs.options import ChatOptions
from makeway.jobs.rows import Answered, has_answer
from makeway.jobs.tasks.base import ChatTask
from makeway.protocol import Json
from makeway.tables.cells import Cell, is_blank, label_text, plain_name
from makeway.tables.template import column_named, find_column


def truth_columns(task: ChatTask[ChatOptions]) -> dict[str, str]:
    """For each field of the answer that is to be checked, name the column with its true values."""
    names, pairs = task.form.names, {}
    for truth in task.options.truth or ():
        named = [name for name in names if truth.startswith(f"{name}=")]
        name = named[0] if named else truth.partition("=")[0]
        column = truth[len(name) + 1 :]
        if find_column(truth, task.layout.columns) is not None or not column:
            same = find_column(truth, names)
            labelled = list(task.form.labelled or task.form.label_lists)
            labelled = labelled if task.options.kind == "batch" else []
            likely = (labelled or names) if same is None else [names[same]]
            if len(likely) > 1:
                raise RequestError(
                    f"Say which field {truth!r} is for, as in --truth {likely[0]}={truth}."
                )
            name, column = likely[0], truth
        if name not in names:
            raise RequestError(f"The answer has no field {name!r}. It has: {', '.join(names)}.")
        pairs[name] = column
    return pairs


class Checker:
    """Counts a job's answers field by field, and compares them with the truths."""

    def __init__(self, task: ChatTask[ChatOptions], truths: dict[str, str] | None = None) -> None:
        """`truths` has a column for each field to check. The default is the job's `--truth`."""
        self._task = task
        form = task.form
        truths = truth_columns(task) if truths is None else truths
        self._columns = {name: self._truth_column(column) for name, column in truths.items()}
        self._tallies = {
            name: tally_for(form, name, has_truth=name in self._columns)
            for name in form.names
            if name in form.labelled or name in form.label_lists or name in self._columns
        }
        self._examples = {question for question, _ in task.examples}
        self._rows = self.examples_seen = 0

    def _truth_column(self, name: str) -> int:
        if (column := column_named(name, self._task.layout.columns)) in self._task.used_columns:
            raise RequestError(f"The prompt shows the model {name!r}, so that can't be the truth.")
        return column

    def check_truths(self, rows: Callable[[], Iterator[list[Cell]]]) -> None:
        """Refuse a column that holds no label, with which every answer would count as wrong."""
        for name, column in self._columns.items():
            tally, first, has_nulls = self._tallies[name], None, False
            for row in rows():
                if self._task.skips(row):
                    continue
                if is_blank(cell := row[column]):
                    has_nulls = has_nulls or (tally.may_be_null and self._has_truth(row))
                elif tally.knows(cell):
                    break
                else:
                    first = first or label_text(cell)
            else:
                if has_nulls and first is None:
                    continue
                what = (
                    f"has none of the labels, but {first!r}" if first else "is empty in these rows"
                )
                raise RequestError(
                    f"The truth's column {self._task.layout.columns[column]!r} {what}."
                )

    def counted(self, answered: Iterable[Answered]) -> Iterator[Answered]:
        """Yield the rows unchanged, and count their answers on the way."""
        for position, row, result in answered:
            self._rows += 1
            if self._tallies and has_answer(result):
                self._count(row, result)
            yield position, row, result

    def _count(self, row: list[Cell], result: Json) -> None:
        task = self._task
        is_example = bool(self._columns and self._examples and task.asked(row) in self._examples)
        values = task.form.values(result)
        authors = result.get("by", {})
        self.examples_seen += is_example or "user" in map(authors.get, self._columns)
        scores = result.get("scores", {}) if task.options.confidence else {}
        has_truth = self._has_truth(row)
        for name, tally in self._tallies.items():
            score = scores.get(task.form.labelled.get(name, name))
            truth = row[self._columns[name]] if name in self._columns else None
            if _equals_the_quote(truth, result.get("parts", {}).get(name)):
                truth = values[name]
            tally.add(
                values[name],
                truth,
                score[0] if isinstance(score, list | tuple) else score,
                author=authors.get(name, "model"),
                is_example=is_example,
                row_has_truth=has_truth,
            )

    def _has_truth(self, row: list[Cell]) -> bool:
        return not all(is_blank(row[column]) for column in self._columns.values())

    def report(self) -> Report:
        are_extracted = self._task.options.kind == "extract"
        reports = {
            name: tally.report(is_extracted=are_extracted) for name, tally in self._tallies.items()
        }
        return Report(self._rows, reports)


def _equals_the_quote(truth: Cell, parts: Json | None) -> bool:
    """Whether a truth is given in the words of the value's quote, such as "four" for 4."""
    if not parts or parts["value"] is None or not isinstance(parts["quote"], str):
        return False
    return plain_name(parts["quote"]) == plain_name(label_text(truth))
