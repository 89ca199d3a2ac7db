"""Create, find, start and delete jobs.

A job is `uploading` until it has all its rows. Starting it gives it the answers that can be reused.
"""

import copy
import json
import shutil
import sqlite3
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from makeway.errors import RequestError
from makeway.jobs.options import Example
from makeway.jobs.rows import SKIPPED, Images
from makeway.jobs.store import reuse
from makeway.jobs.store.database import Database, StoreError, sortable_id
from makeway.jobs.store.inheritance import has_corrections_beyond, inherit_corrections
from makeway.jobs.store.job import Job, Status
from makeway.models.weights import exact_model
from makeway.protocol import Json
from makeway.protocol.backend import ModelInfo

_ABANDONED_SECONDS = 24 * 3600
_RESERVE = 2 * 2**20
"""The bytes that an upload leaves free, so that the upload can be deleted again."""
_ROW_OVERHEAD = 64
_TABLES = (
    *("corrections", "answers", "earlier_answers", "spare_answers"),
    *("provenances", "memos", "examples", "rows"),
)


class NoSuchJob(RequestError):
    def __init__(self, job_id: str) -> None:
        super().__init__(f"There is no job {job_id!r}.")


class JobStore:
    def __init__(self, home: Path) -> None:
        self.database = Database(home / "jobs")
        self.owners: tuple[str, ...] | None = None

    def within(self, owners: tuple[str, ...]) -> "JobStore":
        """Return a view that knows only these owners' jobs, also when it reuses answers."""
        view = copy.copy(self)
        view.owners = owners
        return view

    def identify(self, model: ModelInfo) -> ModelInfo:
        """Return the model with its exact fingerprints.

        Jobs from store format 4 recorded only the sampled fingerprints, and get the exact ones
        here.
        """
        exact = exact_model(model)
        known = (model.fingerprint, exact.fingerprint, model.projector, exact.projector)
        older = (
            "SELECT 1 FROM jobs WHERE (model = ?1 AND ?1 != ?2) OR (projector = ?3 AND ?3 != ?4)"
        )
        if self.database.query(older, *known):
            with self.database.transaction() as db:
                for table in ("jobs", "provenances"):
                    db.execute(f"UPDATE {table} SET model = ?2 WHERE model = ?1", known[:2])
                db.execute("UPDATE jobs SET projector = ?2 WHERE projector = ?1", known[2:])
        return exact

    def get(self, job_id: str) -> Job:
        for job in self._select("id = ? AND status != 'deleting'", job_id):
            return job
        raise NoSuchJob(job_id)

    def listed(self) -> list[Job]:
        """Return the jobs that have all their rows, newest first."""
        return self._select("status NOT IN ('uploading', 'deleting') ORDER BY number DESC")

    def all(self) -> list[Job]:
        """Return all jobs, including those half uploaded or half deleted, which take space too."""
        return self._select("true ORDER BY number DESC")

    def active(self) -> list[Job]:
        return self._select("status IN ('in_progress', 'finalizing', 'cancelling') ORDER BY number")

    def create(self, job: Job) -> Job:
        now = int(time.time())
        for upload in self._select("status = 'uploading'"):  # Left by a command that was killed.
            is_replaced = upload.target and (upload.target, upload.owner) == (job.target, job.owner)
            if is_replaced or upload.times["created"] < now - _ABANDONED_SECONDS:
                self.delete(upload)
        self._purge()
        job_id = f"{'batch' if job.origin == 'api' else 'job'}_{sortable_id()}"
        columns = replace(job, id=job_id, times={"created": now}).columns() | {"number": None}
        with self.database.transaction() as db:
            names = list(columns)
            db.execute(
                f"INSERT INTO jobs ({', '.join(names)}) VALUES (:{', :'.join(names)})", columns
            )
        return self.get(job_id)

    def add_rows(self, job: Job, rows: list[tuple[bytes, Any, Images]]) -> None:
        """Add rows, each with its digest, content and images. On a fault, the job is deleted."""
        texts = [
            (digest, json.dumps(row), images and json.dumps(images)) for digest, row, images in rows
        ]
        size = sum(len(row) + len(images or "") + _ROW_OVERHEAD for _, row, images in texts)
        try:
            with self.database.transaction() as db:
                job = self.get(job.id)
                if job.status != "uploading":
                    raise RequestError(f"Job {job.id} has started, and takes no more rows.")
                if shutil.disk_usage(folder := self.database.folder).free < _RESERVE + 2 * size:
                    raise StoreError(
                        f"The job was not stored, because the disk of {folder} is full."
                    )
                db.executemany(
                    "INSERT INTO rows VALUES (?, ?, ?, ?, NULL, ?)",
                    ((job.number, position, *row) for position, row in enumerate(texts, job.total)),
                )
                db.execute("UPDATE jobs SET total = total + ? WHERE id = ?", (len(rows), job.id))
        except StoreError:
            with suppress(StoreError):
                self.delete(job)
            raise

    def add_examples(self, job: Job, examples: list[Example]) -> None:
        with self.database.transaction() as db:
            if self.get(job.id).status != "uploading":
                raise RequestError(f"Job {job.id} has started, and takes no more examples.")
            rows = ((job.number, *map(json.dumps, example)) for example in examples)
            db.executemany("INSERT INTO examples VALUES (?, ?, ?)", rows)

    def examples(self, job: Job) -> list[Example]:
        select = "SELECT asked, answer FROM examples WHERE job = ? ORDER BY rowid"
        rows = self.database.query(select, job.number)
        return [(json.loads(asked), json.loads(answer)) for asked, answer in rows]

    def start(self, job: Job, target: str | None = None) -> Job:
        """Start or resume a job. Its failed rows are tried again."""
        with self.database.transaction() as db:
            job = self.get(job.id)
            others = [other for other in self.listed() if other.id != job.id]
            for other in filter(job.inherits_corrections_of, others):
                inherit_corrections(db, other, job)
            earlier = next(filter(job.replaces, others), None)
            if earlier and job.status == "uploading":
                _take_place_of(db, earlier, job, target)
            self.begin_run(db, job, target, others)
        self._purge()
        return self.get(job.id)

    def begin_run(
        self, db: sqlite3.Connection, job: Job, target: str | None, others: Iterable[Job] = ()
    ) -> None:
        """Within a transaction, start a job with the answers that it can reuse from `others`."""
        # Pause any job that is running for the same output file.
        db.execute(
            """UPDATE jobs SET status = 'paused'
            WHERE target = ? AND owner = ? AND status = 'in_progress'""",
            (target, job.owner),
        )
        if job.failed:
            db.execute("DELETE FROM answers WHERE job = ? AND failed", (job.number,))
        if job.can_reuse(job):
            reuse.copy_answers(db, job, [job, *filter(job.can_reuse, others)])
            reuse.link_equal_rows(db, job)
        db.execute(
            """UPDATE jobs SET run = run + 1, failed = 0, target = :target,
            done = (SELECT count(*) FROM answers WHERE job = :job),
            skipped = (SELECT count(*) FROM answers WHERE job = :job AND content = :skipped)
            WHERE number = :job""",
            {"job": job.number, "target": target, "skipped": json.dumps(SKIPPED)},
        )
        _set_status(db, job.number, "in_progress")
        notice_completion(db, job.number)

    def change(self, job: Job, status: Status, *, only_from: Iterable[Status]) -> Job:
        with self.database.transaction() as db:
            if self.get(job.id).status in only_from:
                _set_status(db, job.number, status)
        return self.get(job.id)

    def amend(self, job: Job) -> Job:
        """Store the job's options and notes. The change must leave its finished answers valid."""
        with self.database.transaction() as db:
            db.execute(
                """UPDATE jobs SET options = :options, notes = :notes,
                truncated_for = :truncated_for WHERE number = :number""",
                job.columns(),
            )
        return self.get(job.id)

    def set_aside(self, job: Job) -> None:
        """Turn a job into a trial without corrections. Its rows can be reused until it expires."""
        with self.database.transaction() as db:
            db.execute("DELETE FROM corrections WHERE job = ?", (job.number,))
            db.execute(
                """UPDATE jobs SET origin = 'trial', notes = json_set(notes, '$.upload', id),
                times = json_set(times, '$.created', ?) WHERE number = ?""",
                (int(time.time()), job.number),
            )

    def note_findings(self, job: Job, findings: Json) -> None:
        with self.database.transaction() as db:
            db.execute("UPDATE jobs SET findings = ? WHERE id = ?", (json.dumps(findings), job.id))

    def reject(self, job: Job) -> Job:
        """Fail a job that is uploading, and drop its rows."""
        self.database.delete_in_steps("rows", job.number)
        self.database.shrink()
        with self.database.transaction() as db:
            db.execute("UPDATE jobs SET total = 0 WHERE number = ?", (job.number,))
            _set_status(db, job.number, "failed")
        return self.get(job.id)

    def delete(self, job: Job) -> None:
        with self.database.transaction() as db:
            _set_status(db, job.number, "deleting")
        self._purge()

    def _purge(self) -> None:
        """Remove the jobs that are marked for deletion, including any left by a killed command."""
        for job in self._select("status = 'deleting'"):
            for table in _TABLES:
                self.database.delete_in_steps(table, job.number)
            self.database.shrink()
            with self.database.transaction() as db:
                db.execute("DELETE FROM jobs WHERE number = ?", (job.number,))

    def _select(self, condition: str, *parameters: str) -> list[Job]:
        rows = self.database.query(f"SELECT * FROM jobs WHERE {condition}", *parameters)
        visible = (row for row in rows if self.owners is None or row["owner"] in self.owners)
        return [Job.from_columns(dict(row)) for row in visible]


def notice_completion(db: sqlite3.Connection, number: int) -> None:
    """Mark the job as completed, or an API batch as finalizing, if all its rows have a result."""
    complete = "SELECT origin FROM jobs WHERE number = ? AND done + failed = total"
    if row := db.execute(complete, (number,)).fetchone():
        _set_status(db, number, "finalizing" if row["origin"] == "api" else "completed")


def _take_place_of(db: sqlite3.Connection, earlier: Job, job: Job, target: str | None) -> None:
    """Move an earlier run's memos and answers to `job`, and mark that run for deletion.

    The earlier run is kept if it has corrections of rows that `job` lacks.
    """
    if earlier.status == "in_progress" and earlier.target != target:
        raise RequestError(
            f"Job {earlier.id} is at work on the same question for {earlier.target}. "
            "Look at it with `makeway jobs export`, or pause or cancel it first."
        )
    if not job.options.fresh:
        db.execute("UPDATE memos SET job = ? WHERE job = ?", (job.number, earlier.number))
        if job.embedder is None:
            reuse.take_over(db, earlier, job)
    if not has_corrections_beyond(db, earlier, job):
        _set_status(db, earlier.number, "deleting")


def _set_status(db: sqlite3.Connection, number: int, status: Status) -> None:
    db.execute(
        "UPDATE jobs SET status = ?1, times = json_set(times, '$.' || ?1, ?2) WHERE number = ?3",
        (status, int(time.time()), number),
    )
