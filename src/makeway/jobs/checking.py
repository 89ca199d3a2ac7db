"""Match `--truth` with a job's fields, and count the job's answers as its output is written."""

import json
from collections.abc import Iterator

from makeway.errors import RequestError
from makeway.jobs.table import TableSpec
from makeway.jobs.table_input import TableInput
from makeway.jobs.table_output import Results, TableOutput
from makeway.protocol import Json
from makeway.protocol.constraint import WHOLE_ANSWER
from makeway.report.summary import Report
from makeway.report.tally import LabelNames, Tally, label_text
from makeway.tables.cells import Cell, is_blank
from makeway.tables.output import OutputFile
from makeway.tables.template import find_column, no_such_column


def truth_columns(spec: TableSpec, truths: list[str]) -> dict[str, str]:
    """For each field of the answer that is to be checked, the column with its true values."""
    answers, pairs = TableOutput(spec).answers, {}
    for truth in truths:
        name, _, column = truth.partition("=")
        if find_column(truth, spec.columns) is not None or not column:
            labelled = [name for name in answers if name in spec.labels]
            same = find_column(truth, answers)
            likely = labelled or answers if same is None else [answers[same]]
            if len(likely) > 1:
                raise RequestError(
                    f"Say which field {truth!r} is for, as in --truth {likely[0]}={truth}."
                )
            name, column = likely[0], truth
        if name not in answers:
            raise RequestError(f"The answer has no field {name!r}. It has: {', '.join(answers)}.")
        pairs[name] = column
    return pairs


class Checker:
    def __init__(self, spec: TableSpec, truths: dict[str, str]) -> None:
        """`truths` has a column for each field that is to be checked."""
        self._spec, self._output = spec, TableOutput(spec)
        answers, self._labels = self._output.answers, self._output.labelled
        self._columns = {name: self._column(column) for name, column in truths.items()}
        self._tallies = {
            name: Tally(
                LabelNames(spec.labels.get(self._labels.get(name, WHOLE_ANSWER), ())),
                has_truth=name in self._columns,
                is_closed=name in self._labels,
            )
            for name in answers
            if name in self._labels or name in self._columns
        }
        self._examples = {question for question, _ in spec.examples}
        self._rows = self.examples_seen = 0

    def check_truths(self, rows: TableInput) -> None:
        for name, column in self._columns.items():
            self._check_truth(rows, self._tallies[name], column)

    def _column(self, name: str) -> int:
        spec = self._spec
        if (column := find_column(name, spec.columns)) is None:
            raise no_such_column(name, spec.columns)
        if spec.prompt and column in spec.prompt.used:
            raise RequestError(f"The prompt shows the model {name!r}, so that can't be the truth.")
        return column

    def _check_truth(self, rows: TableInput, tally: Tally, column: int) -> None:
        """Before the run, since with the wrong column every answer would count as wrong."""
        first = None
        for cell in (row[column] for row in rows.rows() if not is_blank(row[column])):
            if not tally.is_closed or tally.names.find(cell) is not None:
                return
            first = first or label_text(cell)
        what = (
            "is empty in these rows" if first is None else f"has none of the labels, but {first!r}"
        )
        raise RequestError(f"The truth's column {self._spec.columns[column]!r} {what}.")

    def counted(self, finished: Results) -> Iterator[tuple[int, list[Cell], Json]]:
        for each in finished:
            self._rows += 1
            if self._tallies and not {"error", "skipped"} & each[2].keys():
                self._count(*each[1:])
            yield each

    def _count(self, row: list[Cell], result: Json) -> None:
        spec = self._spec
        is_example = bool(
            self._columns
            and self._examples
            and spec.prompt
            and spec.prompt.fill(row) in self._examples
        )
        self.examples_seen += is_example
        for name, value in zip(self._output.answers, self._output.values(result), strict=True):
            if name in self._tallies:
                truth = (
                    row[self._columns[name]] if name in self._columns and not is_example else None
                )
                scores = result.get("scores", {}) if spec.confidence else {}
                self._tallies[name].add(value, truth, scores.get(self._labels.get(name), [None])[0])

    def report(self) -> Report:
        return Report(self._rows, {name: tally.report() for name, tally in self._tallies.items()})

    def write_report(self, file: OutputFile) -> None:
        with file.writing() as draft:
            draft.write_text(json.dumps(self.report().to_dict(), indent=2) + "\n")
