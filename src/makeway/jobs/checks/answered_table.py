"""Tell from a job's finished table which of its rows have an answer, and who gave each answer.

A null answer, a skipped row and a failed row all leave an empty cell. The other columns tell them
apart.
"""

import re
from collections.abc import Callable, Iterable
from functools import cache

from makeway.jobs.checks.tally import AUTHORS
from makeway.tables.cells import Cell, as_text, is_blank, plain_name
from makeway.tables.template import RowTemplate


class AnsweredTable:
    def __init__(
        self,
        columns: list[str],
        cells: Callable[[int], Iterable[Cell]],
        truths: dict[int, int],
        prompt: str | None,
    ) -> None:
        """`truths` maps the index of each answer column to the index of its truth column."""
        self._columns = columns
        self.truths = truths
        self._prompt = None if prompt is None else RowTemplate(prompt, columns)
        self.cells: Callable[[int], list[Cell]] = cache(lambda at: list(cells(at)))
        self._rows = len(self.cells(next(iter(truths)))) if truths else 0
        self.has_truth = self._has_any(truths.values())

    def confidences(self, at: int) -> list[Cell]:
        scored = self._confidence_column(at)
        return [None] * self._rows if scored is None else self.cells(scored)

    def authors(self, at: int, may_be_null: bool | None) -> list[str | None]:
        """Return the author of each row's answer, or `None` for a row without an answer."""
        for column in self._companion_columns(at, "by"):
            named = [plain_name(as_text(cell)) or None for cell in self.cells(column)]
            if any(named) and set(named) <= {*AUTHORS, None}:
                return named
        errors = [
            column
            for column in range(at + 1, len(self._columns))
            if re.fullmatch(r"error(_\d+)?", self._columns[column])
        ]
        answered = self._answered(at, errors[-1] if errors else None, may_be_null)
        rows = zip(answered, self._has_any(errors[-1:]), self._skipped(), strict=True)
        return ["model" if has and not (failed or skip) else None for has, failed, skip in rows]

    def _answered(self, at: int, error: int | None, may_be_null: bool | None) -> list[bool]:
        """Say for each row whether it has an answer. The model may answer null, and be wrong."""
        if (scored := self._confidence_column(at)) is not None:
            return self._has_any([at, scored])
        if may_be_null is None:
            may_be_null = error is not None and self._columns[at] != "output"
        if not may_be_null:
            return self._has_any([at])
        if self._prompt:
            return [True] * self._rows
        # A job's other answers stand between this one and the error. A skipped row has none.
        added = [
            column
            for column in range(at + 1, error or 0)
            if column not in self.truths.values()
            and not self._columns[column].startswith("truncated")
        ]
        surely = self._has_any([*self.truths, *added])
        return [a or b for a, b in zip(surely, self._has_input(surely), strict=True)]

    def _skipped(self) -> list[bool]:
        if not self._prompt or not self._prompt.used:
            return [False] * self._rows
        return [not has for has in self._has_any(self._prompt.used)]

    def _has_input(self, answered: list[bool]) -> list[bool]:
        """Say for each row whether it has text in the prompt's columns.

        Those columns are guessed: the wordiest are taken until they explain every answered row.
        """

        def rank(column: int) -> tuple[bool, int, int]:
            texts = list(map(as_text, self.cells(column)))
            is_default = plain_name(self._columns[column]) in ("text", "prompt")
            return is_default, sum(len(text.split()) for text in texts), sum(map(len, texts))

        inputs = set(range(min(self.truths))) - set(self.truths.values())
        ranked = sorted(inputs, key=rank, reverse=True)
        for count in range(1, len(ranked) + 1):
            has_input = self._has_any(ranked[:count])
            if all(has or not needs for has, needs in zip(has_input, answered, strict=True)):
                return has_input
        return [True] * self._rows

    def _has_any(self, columns: Iterable[int]) -> list[bool]:
        """Say for each row whether any of these columns is filled."""
        by_column = [self.cells(column) for column in columns]
        return [not all(is_blank(cells[row]) for cells in by_column) for row in range(self._rows)]

    def _confidence_column(self, at: int) -> int | None:
        """Find an answer's confidence: `NAME_confidence`, or for a choice the next column."""
        if companions := self._companion_columns(at, "confidence"):
            return companions[0]
        following = at + 1
        if following < len(self._columns) and self._columns[following].startswith("confidence"):
            return following
        return None

    def _companion_columns(self, at: int, suffix: str) -> list[int]:
        """Return the columns that may be the answer's `NAME_suffix`.

        A column whose name was taken ends in `_2`, which the field's other columns may lack.
        """
        name = self._columns[at]
        stem, number = (name[:-2], "_2") if name.endswith("_2") else (name, "")
        wanted = [f"{name}_{suffix}", f"{stem}_{suffix}{number}", f"{stem}_{suffix}"]
        return [self._columns.index(title) for title in wanted if title in self._columns]
