"""Store the values that a user gave a job's rows, beside the job's answers and never over them.

A correction that is taken back leaves a record with its time. So a stale write can be refused, and
an older copy of the correction in another job can't bring the correction back.
"""

import json
import time
from collections.abc import Iterable

from makeway.errors import RequestError
from makeway.jobs.rows import SKIPPED, Correction, CorrectionsByField
from makeway.jobs.store.inheritance import KEEP_NEWER, TAKEN_BACK
from makeway.jobs.store.job import Job
from makeway.jobs.store.jobs import JobStore
from makeway.protocol.constraint import WHOLE_ANSWER

Record = tuple[str, int, Correction | None, float]
"""A field, a row's position, the correction or `None` if it was taken back, and the time."""
_VALUES = "VALUES (?, ?, ?, ?, ?, ?, ?)"
_PRIME = 2**31 - 1
_SCRAMBLED = f"((position * 1103515245 + 12345) % {_PRIME})"
_RANDOM_RANK = f"{_SCRAMBLED} * {_SCRAMBLED} % {_PRIME}"


class StaleCorrectionError(RequestError):
    """The stored correction is newer than the correction that the writer saw."""


class Corrections:
    def __init__(self, store: JobStore, job: Job) -> None:
        self._store = store
        self._database = store.database
        self._job = job
        self._is_random = getattr(job.options, "is_random", False)

    def records(self) -> list[Record]:
        """Return the job's records, the oldest first."""
        rows = self._database.query(
            """SELECT field, position, label, place, in_sample, time FROM corrections
            WHERE job = ? ORDER BY time""",
            self._job.number,
        )
        return [(row[0], row[1], _correction(*row[2:5]), row[5]) for row in rows]

    def own(self) -> CorrectionsByField:
        """Return the corrections of only the rows that the user reviewed."""
        found: CorrectionsByField = {}
        for field, position, correction, _ in self.records():
            if correction:
                found.setdefault(field, {})[position] = correction
        return found

    def all(self) -> CorrectionsByField:
        """Return the corrections, also for unreviewed rows that have the text of a reviewed row.

        Nothing is shared if the job's answers are random. Corrections from store format 4, which
        alone have NULL as their `place`, hold only for the row that was reviewed.
        """
        found = self.own()
        if not found or self._is_random:
            return found
        twins = self._database.query(
            """WITH latest AS MATERIALIZED (
                SELECT field, digest, position AS original, max(time) AS moment
                FROM corrections JOIN rows USING (job, position)
                WHERE job = ?1 AND label != ?2 AND place IS NOT NULL GROUP BY field, digest
            )
            SELECT field, position, original FROM rows CROSS JOIN latest USING (digest)
            WHERE job = ?1 AND NOT EXISTS (
                SELECT 1 FROM corrections AS own
                WHERE (own.job, own.field, own.position) = (?1, latest.field, rows.position)
                AND (label != ?2 OR time > moment)
            )""",
            *(self._job.number, TAKEN_BACK),
        )
        for field, position, original in twins:
            if correction := found.get(field, {}).get(original):
                found[field][position] = correction
        return found

    def set(self, field: str, position: int, correction: Correction | None, seen: float) -> None:
        """Store a correction, or take it back with `None`.

        `seen` is the time of the record that the user saw. If the stored record has another time,
        `StaleCorrectionError` is raised.
        """
        with self._database.transaction() as db:
            key = self._store.get(self._job.id).number, field, position
            stored = "SELECT time FROM corrections WHERE (job, field, position) = (?, ?, ?)"
            if (db.execute(stored, key).fetchone() or [0])[0] != seen:
                raise StaleCorrectionError(f"Row {position + 1} was changed in another tab.")
            later = max(time.time(), seen + 0.001)
            record = field, position, correction, later
            db.execute(f"INSERT OR REPLACE INTO corrections {_VALUES}", self._columns(record))

    def add(self, records: Iterable[Record]) -> None:
        """Add another job's records of the same rows. Of two records for a row, the newer wins."""
        with self._database.transaction() as db:
            db.executemany(
                f"INSERT INTO corrections {_VALUES} {KEEP_NEWER}", map(self._columns, records)
            )

    def _columns(self, record: Record) -> tuple[object, ...]:
        field, position, correction, moment = record
        value, place, in_sample = correction or Correction(None)
        label = json.dumps(value) if correction else TAKEN_BACK
        return self._job.number, field, position, label, moment, json.dumps(place), in_sample

    def least_confident(
        self,
        key: str,
        left_out: Iterable[int],
        shown: Iterable[int],
        first: Iterable[int],
        count: int,
    ) -> list[int]:
        """Return the positions of answered rows, the lowest confidence under `key` first.

        Rows in `first` precede all others. Unless the job's answers are random, no text is listed
        twice, nor the text of a row that is `shown` already.
        """
        is_extracted = self._job.options.kind == "extract"
        part, path = ("$.findings", "$[0][2]") if is_extracted else ("$.scores", "$[0]")
        return self._positions(
            """AND (?10 OR digest NOT IN (
                SELECT digest FROM rows
                WHERE job = ?1 AND position IN (SELECT value FROM json_each(?11))
            )) GROUP BY iif(?10, position, digest)
            ORDER BY position NOT IN (SELECT value FROM json_each(?5)), coalesce((
                SELECT json_extract(value, ?7) FROM json_each(content, ?6)
                WHERE (?8 OR key = ?9) AND json_type(value, ?7) IN ('real', 'integer')
            ), 1), position""",
            *(left_out, count, json.dumps(list(first)), part, path, key == WHOLE_ANSWER, key),
            *(self._is_random, json.dumps(list(shown))),
        )

    def at_random(self, left_out: Iterable[int], count: int) -> list[int]:
        """Return answered rows in a fixed random order, without the rows that are examples."""
        return self._positions(
            f"""AND 'user' NOT IN (SELECT value FROM json_each(content, '$.by'))
            ORDER BY {_RANDOM_RANK}, position""",
            *(left_out, count),
        )

    def _positions(
        self, order: str, left_out: Iterable[int], count: int, *more: object
    ) -> list[int]:
        rows = self._database.query(
            f"""SELECT position FROM answers WHERE job = ?1 AND NOT failed AND content != ?2
            AND position NOT IN (SELECT value FROM json_each(?3)) {order} LIMIT ?4""",
            *(self._job.number, json.dumps(SKIPPED), json.dumps(list(left_out)), count, *more),
        )
        return [position for (position,) in rows]


def _correction(label: str, place: str | None, in_sample: int) -> Correction | None:
    if label == TAKEN_BACK:
        return None
    return Correction(json.loads(label), json.loads(place or "null"), bool(in_sample))
