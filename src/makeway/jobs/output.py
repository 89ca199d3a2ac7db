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
"""A field can have a column with each of these endings."""


class TableOutput:
    def __init__(
        self, task: TableTask[TableJobOptions], corrections: CorrectionsByField | None = None
    ) -> None:
        self._task, self._corrections = task, corrections or {}
        has_author = {*task.learnt_names, *self._corrections}
        self._authored = [name for name in task.form.names if name in has_author]
        authors = [
            f"{field}_{name}"
            for field in self._authored
            for name in (("by", "model") if field in self._corrections else ("by",))
        ]
        own, earlier = task.layout.columns, task.layout.error_column
        wanted = _following_their_fields([*task.added_columns, *authors], task.form.names, own)
        names = distinct(own, [*wanted, "error"])
        self.added = [*names[len(own) : -1], names[-1] if earlier is None else own[earlier]]
        """The last of these columns has the errors, and may be a column of the input."""
        self.columns = names if earlier is None else names[:-1]
        self.answers = [self.added[task.added_columns.index(name)] for name in task.form.names]
        """The columns of the answer's fields have these names."""

    def rows(self, answered: Iterable[Answered]) -> Iterator[tuple[int, list[Cell], list[Cell]]]:
        """Give positions, rows and added cells. A row whose exploded list is empty stays.

        The results must have been through the task's `finished`.
        """
        task, names = self._task, self._task.form.names
        explode = task.options.explode if isinstance(task.options, BatchOptions) else None
        at = None if explode is None else names.index(explode)
        header = self.columns[: self.columns.index(self.added[-1]) + 1]
        errors = ErrorColumn(header)
        for position, row, result in answered:
            if position == 0 and ABSENT in row:  # In JSON, later records' keys are read last.
                absent = {name for name, cell in zip(header, row, strict=False) if cell == ABSENT}
                errors.also_under([name for name in header if name not in absent])
            cells = self._cells(position, result)
            cells.append(self._error(row, result.get("error")))
            errors.add(cells[-1])
            if at is None or not isinstance(cells[at], list):
                yield position, row, cells
                continue
            for item in cells[at] or [None]:
                yield position, row, [*cells[:at], item, *cells[at + 1 :]]
        errors.save()

    def _cells(self, position: int, result: Json) -> list[Cell]:
        task, corrected, authors = self._task, result, list[Cell]()
        for field in self._authored:
            author = result.get("by", {}).get(field, "model") if has_answer(result) else None
            if correction := self._corrections.get(field, {}).get(position):
                assert isinstance(task, ChatTask)
                corrected, author = task.corrected(corrected, field, correction), "user"
            authors.append(author)
            if field in self._corrections:
                authors.append(task.form.values(result)[field])
        return task.added_cells(corrected) + authors

    def _error(self, row: list[Cell], error: str | None) -> Cell:
        """In a column that several steps share, a later step's error names that step's answer."""
        if (column := self._task.layout.error_column) is None:
            return error
        if error is None:
            return None if row[column] == ABSENT else row[column]
        return f"{as_text(row[column])} For {self.added[0]}: {error}".lstrip()

    def whole_rows(self, answered: Iterable[Answered]) -> Iterator[tuple[int, list[Cell]]]:
        """Give positions, and a cell for each of `columns`."""
        at = self._task.layout.error_column
        for position, row, added in self.rows(answered):
            if at is not None:
                row = [*row[:at], added.pop(), *row[at + 1 :]]
            yield position, row + added

    def write(self, draft: Path, kind: str, answered: Iterable[Answered]) -> None:
        layout = self._task.layout
        hidden = HiddenPositions(layout.hidden_rows)
        rows = (hidden.marked(at, row) for at, row in self.whole_rows(answered))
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
    """If the field `category` must be called `category_2`, its author is `category_2_by`."""
    titles = zip(fields, distinct(taken, fields)[len(taken) :], strict=True)
    renamed = {f"{name}_{end}": f"{title}_{end}" for name, title in titles for end in _COMPANIONS}
    return [name if name in fields else renamed.get(name, name) for name in added]


class ThemesOutput:
    """A job of themes gives a new table, with a row for each theme and the largest first."""

    columns = THEME_COLUMNS

    def themes(self, answered: Iterable[Answered]) -> list[list[Cell]]:
        sizes, about = Counter[str](), dict[str, Json]()
        for _, _, result in answered:
            if has_answer(result):
                sizes[result["text"]] += 1
                about |= {result["text"]: result} if "examples" in result else {}
        labels = sorted(about, key=lambda label: (-sizes[label], label))
        return [[x, about[x]["description"], sizes[x], about[x]["examples"]] for x in labels]

    def write(self, draft: Path, kind: str, answered: Iterable[Answered]) -> None:
        write_table(draft, kind, self.columns, self.themes(answered), own=0, from_csv=False)


def output_of(
    task: TableTask[TableJobOptions], corrections: CorrectionsByField | None = None
) -> TableOutput | ThemesOutput:
    return ThemesOutput() if task.options.kind == "themes" else TableOutput(task, corrections)
