"""The labels that a user gave a job's rows. They are kept beside the model's, never over them."""

import json
import time

from makeway.errors import RequestError
from makeway.jobs.answer_form import AnswerForm
from makeway.jobs.options import BatchOptions
from makeway.jobs.rows import SKIPPED
from makeway.jobs.store.answers import Answers
from makeway.jobs.store.job import Job
from makeway.jobs.store.jobs import JobStore
from makeway.protocol.constraint import WHOLE_ANSWER
from makeway.tables.cells import Cell, label_text

UserLabels = dict[str, dict[int, Cell]]
"""The user's labels, by field and by the row's position."""
_PAGE_ROWS = 25


class Corrections:
    def __init__(self, store: JobStore, job: Job) -> None:
        self._store, self._job = store, job
        self._form = AnswerForm(
            job.options if isinstance(job.options, BatchOptions) else BatchOptions()
        )

    def labels(self, field: str) -> dict[str, Cell]:
        """Return the labels that a field can have, by their text."""
        if field not in self._form.labelled:
            raise RequestError(f"This job has no field {field!r} with labels.")
        return {label_text(label): label for label in self._form.labels_of(field)}

    def all(self) -> UserLabels:
        found: UserLabels = {}
        for field, position, label in self._store.database.query(
            "SELECT field, position, label FROM corrections WHERE job = ?", self._job.number
        ):
            found.setdefault(field, {})[position] = json.loads(label)
        return found

    def set(self, field: str, position: int, text: str | None) -> None:
        """`None` takes a correction back."""
        labels, row = self.labels(field), (self._job.number, field, position)
        if text is not None and text not in labels:
            raise RequestError(f"{text!r} is none of the labels of {field!r}.")
        with self._store.database.transaction() as db:
            Answers(self._store, self._store.get(self._job.id)).at(position)
            db.execute("DELETE FROM corrections WHERE job = ? AND field = ? AND position = ?", row)
            if text is not None:
                values = *row, json.dumps(labels[text]), time.time()
                db.execute("INSERT INTO corrections VALUES (?, ?, ?, ?, ?)", values)

    def copy_from(self, source: Job) -> None:
        """Take a job's corrections of the same rows, where their labels fit. The newer one wins."""
        with self._store.database.transaction() as db:
            for field in self._form.labelled:
                labels = json.dumps([json.dumps(label) for label in self._form.labels_of(field)])
                db.execute(
                    """INSERT INTO corrections SELECT ?, field, position, label, time
                    FROM corrections WHERE job = ? AND field = ?
                    AND label IN (SELECT value FROM json_each(?))
                    ON CONFLICT DO UPDATE SET label = excluded.label, time = excluded.time
                    WHERE excluded.time > time""",
                    (self._job.number, source.number, field, labels),
                )

    def least_confident(
        self, field: str, after: tuple[float, int], *, reviewed: bool
    ) -> list[tuple[int, float]]:
        """Return the next positions and confidences of the rows with a user's label, or without."""
        is_whole = WHOLE_ANSWER in self._form.labels
        rows = self._store.database.query(
            """SELECT position, coalesce((
                SELECT json_extract(value, '$[0]') FROM json_each(content, '$.scores')
                WHERE ?3 OR key = ?2
            ), 1) AS confidence
            FROM answers WHERE job = ?1 AND NOT failed AND content != ?4
            AND ?5 = (position IN (SELECT position FROM corrections WHERE job = ?1 AND field = ?2))
            AND (confidence, position) > (?6, ?7)
            ORDER BY confidence, position LIMIT ?8""",
            *(self._job.number, field, is_whole, json.dumps(SKIPPED), reviewed, *after, _PAGE_ROWS),
        )
        return [(position, confidence) for position, confidence in rows]
