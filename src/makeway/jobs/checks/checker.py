"""Match `--truth` with a job's fields, and count the job's answers as its output is written."""

from collections.abc import Callable, Iterable, Iterator

from makeway.errors import RequestError
from makeway.jobs.checks.summary import Report
from makeway.jobs.checks.tally import LabelNames, Tally
from makeway.jobs.rows import Answered, has_answer
from makeway.jobs.tasks.generate import GenerateTask
from makeway.protocol import Json
from makeway.tables.cells import Cell, is_blank, label_text
from makeway.tables.template import column_named, find_column


def truth_columns(task: GenerateTask) -> dict[str, str]:
    """For each field of the answer that is to be checked, name the column with its true values."""
    names, pairs = task.form.names, {}
    for truth in task.options.truth or ():
        named = [name for name in names if truth.startswith(f"{name}=")]
        name = named[0] if named else truth.partition("=")[0]
        column = truth[len(name) + 1 :]
        if find_column(truth, task.layout.columns) is not None or not column:
            same = find_column(truth, names)
            likely = list(task.form.labelled) or names if same is None else [names[same]]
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
    def __init__(self, task: GenerateTask, truths: dict[str, str] | None = None) -> None:
        """`truths` has a column for each field to check. Without it, the job's own truths count."""
        self._task, form = task, task.form
        truths = truth_columns(task) if truths is None else truths
        self._columns = {name: self._truth_column(column) for name, column in truths.items()}
        self._tallies = {
            name: Tally(
                LabelNames(form.labels_of(name)),
                has_truth=name in self._columns,
                is_closed=name in form.labelled,
            )
            for name in form.names
            if name in form.labelled or name in self._columns
        }
        self._examples = {question for question, _ in task.options.examples or ()}
        self._rows = self.examples_seen = 0

    def _truth_column(self, name: str) -> int:
        if (column := column_named(name, self._task.layout.columns)) in self._task.used_columns:
            raise RequestError(f"The prompt shows the model {name!r}, so that can't be the truth.")
        return column

    def check_truths(self, rows: Callable[[], Iterator[list[Cell]]]) -> None:
        """Refuse a column that holds no label, with which every answer would count as wrong."""
        for name, column in self._columns.items():
            tally, first = self._tallies[name], None
            for cell in (row[column] for row in rows() if not is_blank(row[column])):
                if not tally.is_closed or tally.names.find(cell) is not None:
                    break
                first = first or label_text(cell)
            else:
                what = (
                    f"has none of the labels, but {first!r}" if first else "is empty in these rows"
                )
                raise RequestError(
                    f"The truth's column {self._task.layout.columns[column]!r} {what}."
                )

    def counted(self, answered: Iterable[Answered]) -> Iterator[Answered]:
        for position, row, result in answered:
            self._rows += 1
            if self._tallies and has_answer(result):
                self._count(row, result)
            yield position, row, result

    def _count(self, row: list[Cell], result: Json) -> None:
        task = self._task
        is_example = bool(self._columns and self._examples and task.asked(row) in self._examples)
        self.examples_seen += is_example
        values = task.form.values(result)
        scores = result.get("scores", {}) if task.options.confidence else {}
        for name, tally in self._tallies.items():
            truth = row[self._columns[name]] if name in self._columns and not is_example else None
            tally.add(values[name], truth, scores.get(task.form.labelled.get(name), [None])[0])

    def report(self) -> Report:
        return Report(self._rows, {name: tally.report() for name, tally in self._tallies.items()})
