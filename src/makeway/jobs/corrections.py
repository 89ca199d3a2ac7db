"""The labels that a user gave a job's rows. They are kept beside the model's, never over them."""

import json
import time

from makeway.errors import RequestError
from makeway.jobs.store import SKIPPED, Job, JobStore
from makeway.jobs.table import TableSpec
from makeway.jobs.table_output import TableOutput, UserLabels
from makeway.protocol.constraint import WHOLE_ANSWER
from makeway.report.tally import label_text
from makeway.tables.cells import Cell

_PAGE_ROWS = 25


class Corrections:
    def __init__(self, store: JobStore, job: Job) -> None:
        self._store, self._job = store, job

    def labels(self, field: str) -> dict[str, Cell]:
        """By their text."""
        spec = TableSpec(**self._job.spec)
        if field not in (labelled := TableOutput(spec).labelled):
            raise RequestError(f"This job has no field {field!r} with labels.")
        return {label_text(label): label for label in spec.labels[labelled[field]]}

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
            self._store.result(self._store.get(self._job.id), position)
            db.execute("DELETE FROM corrections WHERE job = ? AND field = ? AND position = ?", row)
            if text is not None:
                values = *row, json.dumps(labels[text]), time.time()
                db.execute("INSERT INTO corrections VALUES (?, ?, ?, ?, ?)", values)

    def copy_to(self, job: Job) -> None:
        """To a job with the same rows, where it has the field and the label. The newer wins."""
        spec = TableSpec(**job.spec)
        with self._store.database.transaction() as db:
            for field, scored in TableOutput(spec).labelled.items():
                labels = json.dumps([json.dumps(label) for label in spec.labels[scored]])
                db.execute(
                    """INSERT INTO corrections SELECT ?, field, position, label, time
                    FROM corrections WHERE job = ? AND field = ?
                    AND label IN (SELECT value FROM json_each(?))
                    ON CONFLICT DO UPDATE SET label = excluded.label, time = excluded.time
                    WHERE excluded.time > time""",
                    (job.number, self._job.number, field, labels),
                )

    def least_confident(
        self, field: str, after: tuple[float, int], *, reviewed: bool
    ) -> list[tuple[int, float]]:
        """The next positions and confidences, of the rows with a user's label, or without."""
        is_whole = WHOLE_ANSWER in TableSpec(**self._job.spec).labels
        rows = self._store.database.query(
            """SELECT position, coalesce((
                SELECT json_extract(value, '$[0]') FROM json_each(content, '$.scores')
                WHERE ?3 OR key = ?2
            ), 1) AS confidence
            FROM results WHERE job = ?1 AND position >= 0 AND NOT failed AND content != ?4
            AND ?5 = (position IN (SELECT position FROM corrections WHERE job = ?1 AND field = ?2))
            AND (confidence, position) > (?6, ?7)
            ORDER BY confidence, position LIMIT ?8""",
            *(self._job.number, field, is_whole, json.dumps(SKIPPED), reviewed, *after, _PAGE_ROWS),
        )
        return [(position, confidence) for position, confidence in rows]
