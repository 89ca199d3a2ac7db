"""Join a table job's rows with their results, and write them as a table."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from makeway.jobs.options import BatchOptions, TableJobOptions
from makeway.jobs.rows import Answered, has_answer
from makeway.jobs.store.corrections import UserLabels
from makeway.jobs.tasks.base import TableTask
from makeway.tables.cells import Cell
from makeway.tables.hidden import HiddenPositions
from makeway.tables.write import distinct, write_table


class TableOutput:
    def __init__(
        self, task: TableTask[TableJobOptions], corrections: UserLabels | None = None
    ) -> None:
        self._task, self._corrections = task, corrections or {}
        self._authored = list(dict.fromkeys([*task.learnt_names, *self._corrections]))
        authors = [
            f"{field}_{name}"
            for field in self._authored
            for name in (("by", "model") if field in self._corrections else ("by",))
        ]
        self.columns = distinct(task.layout.columns, [*task.added_columns, *authors, "error"])
        self.added = self.columns[len(task.layout.columns) :]

    def rows(self, answered: Iterable[Answered]) -> Iterator[tuple[int, list[Cell], list[Cell]]]:
        """Give positions, rows and added cells. A row whose exploded list is empty stays.

        The results must have been through the task's `finished`.
        """
        task, names = self._task, self._task.form.names
        explode = task.options.explode if isinstance(task.options, BatchOptions) else None
        at = None if explode is None else names.index(explode)
        for position, row, result in answered:
            cells = task.added_cells(result)
            for field in self._authored:
                given, labels = (
                    cells[column := names.index(field)],
                    self._corrections.get(field, {}),
                )
                author = result.get("by", {}).get(field, "model") if has_answer(result) else None
                cells[column] = labels.get(position, given)
                cells.append("user" if position in labels else author)
                cells += [given] if field in self._corrections else []
            cells.append(result.get("error"))
            if at is None or not isinstance(cells[at], list):
                yield position, row, cells
                continue
            for item in cells[at] or [None]:
                yield position, row, [*cells[:at], item, *cells[at + 1 :]]

    def write(self, draft: Path, kind: str, answered: Iterable[Answered]) -> None:
        layout = self._task.layout
        hidden = HiddenPositions(layout.hidden_rows)
        rows = (hidden.marked(at, row + added) for at, row, added in self.rows(answered))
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
