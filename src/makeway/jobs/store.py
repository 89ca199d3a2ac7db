"""Jobs, their rows and their results.

A row is finished once it has a result. That is written in one transaction with the job's
counts, under the row's own key, so nothing can lose it or count it twice.
"""

import json
import shutil
import sqlite3
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from makeway.errors import RequestError
from makeway.jobs import reuse
from makeway.jobs.database import Database, StoreError, sortable_id

Kind = Literal["job", "batch"]
"""A table from the command line, or a batch of OpenAI's API."""
Status = Literal[
    "uploading",
    "in_progress",
    "paused",
    "finalizing",
    "completed",
    "cancelling",
    "cancelled",
    "failed",
    "deleting",
]
SKIPPED = {"skipped": True}
"""The result of a row that has nothing to ask."""
ENDING: tuple[Status, ...] = ("finalizing", "cancelling")

_PAGE_ROWS, _PAGE_BYTES = 2048, 8 * 2**20
_FINISHED = """SELECT position, rows.content, results.content, results.rowid
FROM results CROSS JOIN rows USING (job, position)"""
_ABANDONED_SECONDS = 24 * 3600
_RESERVE = 2 * 2**20
"""Bytes that an upload leaves free, so that it can be deleted again."""


class NoSuchJob(RequestError):
    def __init__(self, job_id: str) -> None:
        super().__init__(f"There is no job {job_id!r}.")


@dataclass(frozen=True)
class Job:
    number: int
    id: str
    kind: Kind
    name: str
    model: str
    """The fingerprint of the model that must answer every row."""
    model_name: str
    spec: dict[str, Any]
    key: str | None
    """Jobs with one key ask the same of the same file, so they may take over answers."""
    input: str | None
    """A digest of all the rows."""
    target: str | None
    status: Status
    times: dict[str, int]
    """When it last came into each status."""
    run: int
    """Counts resumptions, so that a runner knows to look at the rows afresh."""
    total: int
    done: int
    failed: int
    skipped: int
    """Those of the rows that are done which had nothing to ask, and so have no answer."""

    def cuts_as(self, other: "Job") -> bool:
        return all(self.spec[key] == other.spec[key] for key in ("truncate", "truncated_for"))


class Row(NamedTuple):
    position: int
    digest: bytes
    """Of all that decides the answer."""
    content: Any


class Finished(NamedTuple):
    job: int
    row: Row
    failed: bool
    result: Any


class JobStore:
    def __init__(self, home: Path) -> None:
        self.database = Database(home / "jobs")

    def get(self, job_id: str) -> Job:
        for job in self._select("id = ? AND status != 'deleting'", job_id):
            return job
        raise NoSuchJob(job_id)

    def listed(self) -> list[Job]:
        return [job for job in self.all() if job.status not in ("uploading", "deleting")]

    def all(self) -> list[Job]:
        """Also those that are half uploaded or half deleted, since they take space too."""
        return self._select("true ORDER BY number DESC")

    def active(self) -> list[Job]:
        return self._select("status IN ('in_progress', 'finalizing', 'cancelling') ORDER BY number")

    def with_key(self, key: str | None) -> Job | None:
        return next(iter(self._select("key = ? AND status != 'uploading'", key)), None)

    def create(self, kind: Kind, spec: dict[str, Any], **fields: str | None) -> Job:
        now, job_id = int(time.time()), f"{kind}_{sortable_id()}"
        for job in self._select("status = 'uploading'"):  # Left by a command that was killed.
            replaced = job.target and job.target == fields.get("target")
            if replaced or job.times["created"] < now - _ABANDONED_SECONDS:
                self.delete(job)
        self._purge()
        fields |= {"id": job_id, "kind": kind, "status": "uploading"}
        fields |= {"spec": json.dumps(spec), "times": json.dumps({"created": now})}
        with self.database.transaction() as db:
            db.execute(
                f"INSERT INTO jobs ({', '.join(fields)}) VALUES (:{', :'.join(fields)})", fields
            )
        return self.get(job_id)

    def add_rows(self, job: Job, rows: list[tuple[bytes, Any]]) -> None:
        """If they can't be stored, the job is deleted."""
        try:
            self._add_rows(job, [(digest, json.dumps(content)) for digest, content in rows])
        except StoreError:
            with suppress(StoreError):
                self.delete(job)
            raise

    def _add_rows(self, job: Job, rows: list[tuple[bytes, str]]) -> None:
        with self.database.transaction() as db:
            job = self.get(job.id)
            if job.status != "uploading":
                raise RequestError(f"Job {job.id} has started, and takes no more rows.")
            needed = _RESERVE + 2 * sum(len(content) + 64 for _, content in rows)
            if shutil.disk_usage(folder := self.database.folder).free < needed:
                raise StoreError(f"The job was not stored, because the disk of {folder} is full.")
            db.executemany(
                "INSERT INTO rows (job, position, digest, content) VALUES (?, ?, ?, ?)",
                ((job.number, position, *row) for position, row in enumerate(rows, job.total)),
            )
            db.execute("UPDATE jobs SET total = total + ? WHERE id = ?", (len(rows), job.id))

    def start(self, job: Job, target: str | None = None, sources: Iterable[Job] = ()) -> Job:
        """Start or resume a job. Its failed rows are tried again.

        If its answers are repeatable, `sources` are the jobs that ask the same, with itself.
        """
        with self.database.transaction() as db:
            job, earlier = self.get(job.id), self.with_key(job.key)
            if earlier and earlier.id != job.id:
                if earlier.status == "in_progress" and earlier.target != target:
                    raise RequestError(
                        f"Job {earlier.id} is at work on the same question for {earlier.target}. "
                        "Look at it with `makeway jobs export`, or pause or cancel it first."
                    )
                if not job.spec.get("fresh"):
                    reuse.take_over(db, earlier.number, job.number, same_cut=job.cuts_as(earlier))
                _mark_deleted(db, earlier.number)
            # Whatever was on its way to this output is no longer wanted first.
            db.execute(
                "UPDATE jobs SET status = 'paused' WHERE target = ? AND status = 'in_progress'",
                (target,),
            )
            if job.failed:
                db.execute("DELETE FROM results WHERE job = ? AND failed", (job.number,))
            if cuts := {source.number: job.cuts_as(source) for source in sources}:
                reuse.copy_answers(db, job.number, cuts)
                reuse.link_equal_rows(db, job.number)
            db.execute(
                """UPDATE jobs SET run = run + 1, failed = 0, target = :target,
                done = (SELECT count(*) FROM results WHERE job = :job AND position >= 0),
                skipped = (SELECT count(*) FROM results
                    WHERE job = :job AND position >= 0 AND content = :skipped)
                WHERE number = :job""",
                {"job": job.number, "target": target, "skipped": json.dumps(SKIPPED)},
            )
            _set_status(db, job.number, "in_progress")
            _notice_completion(db, job.number)
        self._purge()
        return self.get(job.id)

    def change(self, job: Job, status: Status, *, only_from: Iterable[Status]) -> Job:
        with self.database.transaction() as db:
            if self.get(job.id).status in only_from:
                _set_status(db, job.number, status)
        return self.get(job.id)

    def amend(self, job: Job, spec: dict[str, Any]) -> Job:
        """It loses its key, which stood for the former spec."""
        with self.database.transaction() as db:
            values = json.dumps(spec), job.number
            db.execute("UPDATE jobs SET spec = ?, key = NULL WHERE number = ?", values)
        return self.get(job.id)

    def reject(self, job: Job, errors: list[dict[str, Any]]) -> Job:
        self.database.delete_in_steps("rows", job.number)
        self.database.shrink()
        with self.database.transaction() as db:
            spec = json.dumps(job.spec | {"errors": errors})
            db.execute("UPDATE jobs SET total = 0, spec = ? WHERE id = ?", (spec, job.id))
            _set_status(db, job.number, "failed")
        return self.get(job.id)

    def delete(self, job: Job) -> None:
        with self.database.transaction() as db:
            _mark_deleted(db, job.number)
        self._purge()

    def _purge(self) -> None:
        """Also finishes what a command that was killed had begun to delete."""
        for job in self._select("status = 'deleting'"):
            for table in ("corrections", "results", "rows"):
                self.database.delete_in_steps(table, job.number)
            self.database.shrink()
            with self.database.transaction() as db:
                db.execute("DELETE FROM jobs WHERE number = ?", (job.number,))

    def pending(self, job: Job, after: int) -> list[Row]:
        """The next page of rows without a result."""
        page = self._page(
            """SELECT position, digest, content FROM rows WHERE job = ?1 AND position > ?2
            AND same_as IS NULL
            AND NOT EXISTS (SELECT 1 FROM results WHERE job = ?1 AND position = rows.position)
            ORDER BY position""",
            job.number,
            after,
        )
        return [Row(position, digest, json.loads(content)) for position, digest, content in page]

    def record(self, finished: list[Finished]) -> None:
        with self.database.transaction() as db:
            for number in {each.job for each in finished}:
                wanted = (
                    "SELECT 1 FROM jobs WHERE number = ? AND status IN ('in_progress', 'paused')"
                )
                if db.execute(wanted, (number,)).fetchone():
                    _record(db, number, [each for each in finished if each.job == number])

    def results_page(self, job: Job, after: int) -> list[tuple[int, Any, Any]]:
        """Positions, rows and results, of finished rows in their order."""
        page = self._page(
            f"{_FINISHED} WHERE job = ? AND position > ? ORDER BY position",
            job.number,
            max(-1, after),
        )
        return [_finished(job, row) for row in page]

    def results(self, job: Job) -> Iterator[tuple[int, Any, Any]]:
        after = -1
        while page := self.results_page(job, after):
            yield from page
            after = page[-1][0]
        self.get(job.id)  # A job that was deleted meanwhile must not pass for a complete one.

    def result(self, job: Job, position: int) -> tuple[Any, Any]:
        found = f"{_FINISHED} WHERE job = ? AND position = ?"
        for row in self.database.query(found, job.number, position):
            return _finished(job, row)[1:]
        raise RequestError(f"Row {position + 1} has no answer yet.")

    def arrivals(self, job: Job, mark: int | None) -> tuple[list[tuple[int, Any, Any]], int | None]:
        """The next page of results in the order of their storing, and the mark to go on from."""
        if mark is None:
            first = "SELECT min(+rowid) - 1 FROM results WHERE job = ?"
            if (mark := self.database.query(first, job.number)[0][0]) is None:
                return [], None
        newer = f"{_FINISHED} WHERE +job = ? AND results.rowid > ? ORDER BY results.rowid"
        page = self._page(newer, job.number, mark)
        return [_finished(job, row) for row in page], page[-1][3] if page else mark

    def first_failure(self, job: Job, error: str | None = None) -> tuple[int, Any, Any] | None:
        first = f"""{_FINISHED} WHERE job = ?1 AND failed
            AND (?2 IS NULL OR json_extract(results.content, '$.error') = ?2)
            ORDER BY position LIMIT 1"""
        rows = self.database.query(first, job.number, error)
        return _finished(job, rows[0]) if rows else None

    def errors(self, job: Job) -> dict[str, int]:
        """How many rows failed with each message."""
        counts = """SELECT json_extract(content, '$.error'), count(*) FROM results
            WHERE job = ? AND failed GROUP BY 1"""
        return {row[0]: row[1] for row in self.database.query(counts, job.number)}

    def rows(self, job: Job) -> Iterator[Row]:
        after = -1
        later = "SELECT position, digest, content FROM rows WHERE job = ? AND position > ?"
        while page := self._page(f"{later} ORDER BY position", job.number, after):
            yield from (Row(position, digest, json.loads(row)) for position, digest, row in page)
            after = page[-1][0]
        self.get(job.id)

    def _page(self, sql: str, *parameters: int) -> list[sqlite3.Row]:
        page, size = [], 0
        with self.database.cursor(sql, *parameters) as rows:
            for row in rows:
                page.append(row)
                size += len(row[1]) + len(row[2])
                if len(page) == _PAGE_ROWS or size > _PAGE_BYTES:
                    break
        return page

    def _select(self, condition: str, *parameters: str | None) -> list[Job]:
        rows = self.database.query(f"SELECT * FROM jobs WHERE {condition}", *parameters)
        return [
            Job(**dict(row) | {k: json.loads(row[k]) for k in ("spec", "times")}) for row in rows
        ]


def _finished(job: Job, row: sqlite3.Row) -> tuple[int, Any, Any]:
    cells = json.loads(row[1])
    has_images = job.spec.get("image") is not None  # They are the last cell, and no output.
    return row[0], cells[:-1] if has_images else cells, json.loads(row[2])


def _record(db: sqlite3.Connection, number: int, finished: list[Finished]) -> None:
    counts = Counter[str]()
    for each in finished:
        values = number, each.row.position, each.row.digest, each.failed, json.dumps(each.result)
        added = db.execute("INSERT OR IGNORE INTO results VALUES (?, ?, ?, ?, ?)", values).rowcount
        added += db.execute(
            """INSERT OR IGNORE INTO results SELECT ?1, position, ?3, ?4, ?5
            FROM rows INDEXED BY equal_rows WHERE job = ?1 AND same_as = ?2""",
            values,
        ).rowcount
        counts["failed" if each.failed else "done"] += added
        counts["skipped"] += added * (each.result == SKIPPED)
    db.execute(
        """UPDATE jobs SET done = done + ?, failed = failed + ?, skipped = skipped + ?
        WHERE number = ?""",
        (counts["done"], counts["failed"], counts["skipped"], number),
    )
    _notice_completion(db, number)


def _notice_completion(db: sqlite3.Connection, number: int) -> None:
    complete = "SELECT kind FROM jobs WHERE number = ? AND done + failed = total"
    if row := db.execute(complete, (number,)).fetchone():
        _set_status(db, number, "finalizing" if row["kind"] == "batch" else "completed")


def _set_status(db: sqlite3.Connection, number: int, status: Status) -> None:
    db.execute(
        "UPDATE jobs SET status = ?1, times = json_set(times, '$.' || ?1, ?2) WHERE number = ?3",
        (status, int(time.time()), number),
    )


def _mark_deleted(db: sqlite3.Connection, number: int) -> None:
    db.execute("UPDATE jobs SET status = 'deleting', key = NULL WHERE number = ?", (number,))
