"""List a job's rows for review, and turn what the user types into corrections."""

import json
from collections.abc import Iterable
from functools import cached_property
from itertools import islice
from typing import Literal

from makeway.errors import RequestError
from makeway.jobs.inputs.examples import typed_value
from makeway.jobs.options import ChatOptions
from makeway.jobs.rows import Answered, Correction, has_answer
from makeway.jobs.store.answers import Answers
from makeway.jobs.store.corrections import Corrections
from makeway.jobs.store.job import Job
from makeway.jobs.store.jobs import JobStore
from makeway.jobs.tasks.base import ChatTask
from makeway.jobs.tasks.choose import table_task_of
from makeway.protocol import Json
from makeway.tables.cells import Cell, as_text, label_text

Listing = Literal["doubtful", "sample", "reviewed"]
ROWS_THAT_SETTLE_DATES = 200


def can_be_reviewed(job: Job) -> bool:
    return isinstance(job.options, ChatOptions) and job.options.prompt is not None


class Review:
    def __init__(self, store: JobStore, job: Job) -> None:
        if not (isinstance(task := table_task_of(job), ChatTask) and can_be_reviewed(job)):
            raise RequestError(
                "Only the answers to a prompt, or extracted values, can be reviewed."
            )
        self.store = store
        self.job = job
        self.task: ChatTask[ChatOptions] = task
        self.answers = Answers(store, job)
        self.corrections = Corrections(store, job)

    def next_positions(
        self, listing: Listing, field: str, shown: set[int], count: int
    ) -> list[int]:
        """Return the next rows of a list, apart from the rows that are `shown` already."""
        self.check_field(field)
        if listing == "reviewed":
            newest_first = reversed(self.corrections.own().get(field, {}))
            return list(
                islice((position for position in newest_first if position not in shown), count)
            )
        corrections = self.corrections.all()
        left_out = shown | corrections.get(field, {}).keys()
        if listing == "sample":
            return self.corrections.at_random(left_out, count)
        begun = {
            position
            for by_row in corrections.values()
            for position in by_row
            if not by_row[position].in_sample
        }
        key = self.task.form.labelled.get(field, field)
        return self.corrections.least_confident(key, left_out, shown, begun, count)

    def rows_at(self, positions: Iterable[int]) -> list[Answered]:
        """Return these rows with their results as a download would have them."""
        return self.finished([self.answers.at(position) for position in positions])

    def finished(self, rows: list[Answered]) -> list[Answered]:
        """Convert these rows' numbers and dates by the conventions of the table's first rows."""
        others = self._first_rows if self.task.form.schema else []
        return list(islice(self.task.finished([*rows, *others]), len(rows)))

    @cached_property
    def _first_rows(self) -> list[Answered]:
        return self.answers.page(-1)[:ROWS_THAT_SETTLE_DATES]

    def text_of(self, field: str, value: Cell) -> str:
        return label_text(value) if field in self.task.form.labelled else as_text(value)

    def correction_for(self, field: str, position: int, text: str, start: int | None) -> Correction:
        """Turn what the user typed or selected into a correction.

        In an extraction, `start` says where in the row's text the user selected `text`.
        """
        self.check_field(field)
        ((_, cells, result),) = self.rows_at([position])
        known = [self.corrections.own().get(field, {}).get(position)]
        if has_answer(result):
            known.append(self.task.as_correction(result, field))
        for unchanged in filter(None, known if start is None else ()):
            if self.text_of(field, unchanged.value) == text:
                return unchanged
        if labels := self.task.form.labels_by_text(field):
            if text not in labels:
                raise RequestError(f"{text!r} is none of the labels of {field!r}.")
            return Correction(labels[text])
        if self.job.options.kind == "extract":
            from makeway.jobs.review.quoting import quoted_correction  # These are slow to import.
            from makeway.jobs.tasks.extracting.task import ExtractTask

            assert isinstance(self.task, ExtractTask)
            row = position, cells, result
            return quoted_correction(self.task, field, row, (text, start), self.finished)
        return Correction(self._written(field, result, text))

    def check_field(self, field: str) -> None:
        if field not in self.task.form.names:
            raise RequestError(f"This job has no field {field!r}.")

    def _written(self, field: str, result: Json, text: str) -> Cell:
        """Convert typed text to the field's type, and check the whole answer against the schema."""
        from makeway.structure.schema import compiled  # Slow to import.

        if not (form := self.task.form).schema:
            return text
        if not has_answer(result):
            raise RequestError("This row has no answer yet.")
        value: Cell = typed_value(text, form, field)
        answer = form.result_of(form.given(result) | {field: value})["data"]
        if fault := compiled(form.schema).fault(json.dumps(answer)):
            raise RequestError(f"That doesn't fit the schema: {fault}.")
        return value
