"""Join a table job's rows with their results, and write them as a table."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from makeway.jobs.options import BatchOptions, TableJobOptions
from makeway.jobs.rows import Answered, CorrectionsByField, has_answer
from makeway.jobs.tasks.base import ChatTask, TableTask
from makeway.protocol import Json
from makeway.tables.cells import ABSENT, Cell, as_text
from makeway.tables.hidden import HiddenPositions
from makeway.tables.history import ErrorColumn
from makeway.tables.write import distinct, write_table

THEME_COLUMNS = ["label", "description", "rows", "examples"]
_COMPANIONS = ("confidence", "runner_up", "by", "model", "quote", "start", "page")
"""The suffixes of the columns that can accompany a field, as in `category_confidence`."""


class TableOutput:
    """The output table of a job: the input's columns, followed by the columns that the job adds."""

    def __init__(
        self, task: TableTask[TableJobOptions], corrections: CorrectionsByField | None = None
    ) -> None:
        self._task = task
        self._corrections = corrections or {}
        has_author = {*task.learnt_names, *self._corrections}
        self._authored = [name for name in task.form.names if name in has_author]
        authors = [
            f"{field}_{name}"
            for field in self._authored
            for name in (("by", "model") if field in self._corrections else ("by",))
        ]
        input_columns, earlier_errors = task.layout.columns, task.layout.error_column
        wanted = _following_their_fields(
            [*task.added_columns, *authors], task.form.names, input_columns
        )
        names = distinct(input_columns, [*wanted, "error"])
        self.added = [
            *names[len(input_columns) : -1],
            names[-1] if earlier_errors is None else input_columns[earlier_errors],
        ]
        """The names of the added columns. The last holds the errors, and may be an input column."""
        self.columns = names if earlier_errors is None else names[:-1]
        self.answers = [self.added[task.added_columns.index(name)] for name in task.form.names]
        """The names that the answer's fields have in the output."""

    def rows(self, answered: Iterable[Answered]) -> Iterator[tuple[int, list[Cell], list[Cell]]]:
        """Yield each row's position, input cells and added cells.

        The results must have been through the task's `finished`. With `--explode`, a row is yielded
        once for each item of its list, and once if the list is empty.
        """
        task, names = self._task, self._task.form.names
        explode = task.options.explode if isinstance(task.options, BatchOptions) else None
        exploded = None if explode is None else names.index(explode)
        header = self.columns[: self.columns.index(self.added[-1]) + 1]
        errors = ErrorColumn(header)
        for position, row, result in answered:
            if position == 0 and ABSENT in row:  # In JSON, later records' keys are read last.
                absent = {name for name, cell in zip(header, row, strict=False) if cell == ABSENT}
                errors.also_under([name for name in header if name not in absent])
            cells = self._cells(position, result)
            cells.append(self._error(row, result.get("error")))
            errors.add(cells[-1])
            if exploded is None or not isinstance(cells[exploded], list):
                yield position, row, cells
                continue
            for item in cells[exploded] or [None]:
                yield position, row, [*cells[:exploded], item, *cells[exploded + 1 :]]
        errors.save()

    def _cells(self, position: int, result: Json) -> list[Cell]:
        """Return a row's added cells with the user's corrections, and then their authors."""
        task = self._task
        corrected = result
        authors = list[Cell]()
        for field in self._authored:
            author = result.get("by", {}).get(field, "model") if has_answer(result) else None
            if correction := self._corrections.get(field, {}).get(position):
                assert isinstance(task, ChatTask)
                corrected = task.corrected(corrected, field, correction)
                author = "user"
            authors.append(author)
            if field in self._corrections:
                authors.append(task.form.values(result)[field])
        return task.added_cells(corrected) + authors

    def _error(self, row: list[Cell], error: str | None) -> Cell:
        """Return the cell for the error column.

        If the input has an earlier job's error column, the earlier error is kept, and this job's
        error is appended with the name of this job's answer.
        """
        if (column := self._task.layout.error_column) is None:
            return error
        if error is None:
            return None if row[column] == ABSENT else row[column]
        return f"{as_text(row[column])} For {self.added[0]}: {error}".lstrip()

    def whole_rows(self, answered: Iterable[Answered]) -> Iterator[tuple[int, list[Cell]]]:
        """Yield each row's position, and a cell for each of `columns`."""
        error_column = self._task.layout.error_column
        for position, row, added in self.rows(answered):
            if error_column is not None:
                row = [*row[:error_column], added.pop(), *row[error_column + 1 :]]
            yield position, row + added

    def write(self, draft: Path, kind: str, answered: Iterable[Answered]) -> None:
        layout = self._task.layout
        hidden = HiddenPositions(layout.hidden_rows)
        rows = (hidden.marked(position, row) for position, row in self.whole_rows(answered))
        write_table(
            draft,
            kind,
            self.columns,
            rows,
            own=len(layout.columns),
            from_csv=layout.delimited,
            arrow_schema=layout.arrow_schema,
            hidden_columns=layout.hidden_columns,
        )


def _following_their_fields(added: list[str], fields: list[str], taken: list[str]) -> list[str]:
    """Rename the companion columns of fields whose names are `taken` by the input.

    If the field `category` must be called `category_2`, its author is in `category_2_by`.
    """
    titles = zip(fields, distinct(taken, fields)[len(taken) :], strict=True)
    renamed = {f"{name}_{end}": f"{title}_{end}" for name, title in titles for end in _COMPANIONS}
    return [name if name in fields else renamed.get(name, name) for name in added]


class ThemesOutput:
    """The output of a themes job: a new table with a row for each theme, the largest first."""

    columns = THEME_COLUMNS

    def themes(self, answered: Iterable[Answered]) -> list[list[Cell]]:
        sizes, about = Counter[str](), dict[str, Json]()
        for _, _, result in answered:
            if has_answer(result):
                sizes[result["text"]] += 1
                if "examples" in result:
                    about[result["text"]] = result
        labels = sorted(about, key=lambda label: (-sizes[label], label))
        return [[x, about[x]["description"], sizes[x], about[x]["examples"]] for x in labels]

    def write(self, draft: Path, kind: str, answered: Iterable[Answered]) -> None:
        write_table(draft, kind, self.columns, self.themes(answered), own=0, from_csv=False)


def output_of(
    task: TableTask[TableJobOptions], corrections: CorrectionsByField | None = None
) -> TableOutput | ThemesOutput:
    return ThemesOutput() if task.options.kind == "themes" else TableOutput(task, corrections)
