"""Give a starting job the corrections that were made in other runs of the same question.

Rows are matched by their text, so the corrections survive a file whose rows were moved or added to.
"""

import sqlite3

from makeway.jobs.answer_form import AnswerForm
from makeway.jobs.options import ChatOptions
from makeway.jobs.store.job import Job

TAKEN_BACK = ""
"""The value of the column `label` for a withdrawn correction. Otherwise the column holds JSON."""
KEEP_NEWER = """ON CONFLICT DO UPDATE SET (label, time, place, in_sample)
= (excluded.label, excluded.time, excluded.place, excluded.in_sample) WHERE excluded.time > time"""
_PAIRS = """WITH numbered AS (
    SELECT job, position, digest, row_number() OVER (PARTITION BY job, digest ORDER BY position) nth
    FROM rows WHERE job IN (:old, :new)
), pairs AS MATERIALIZED (
    SELECT max(iif(job = :old, position, NULL)) AS position,
        max(iif(job = :new, position, NULL)) AS new_position
    FROM numbered GROUP BY digest, nth HAVING count(*) = 2
)"""
"""Among rows with the same text, the old job's nth row is paired with the new job's nth row."""


def inherit_corrections(db: sqlite3.Connection, source: Job, job: Job) -> None:
    if not (isinstance(job.options, ChatOptions) and _has_records(db, source)):
        return
    form = AnswerForm(job.options)
    renamed = None if form.fields else form.names[0]  # `--column` may name a lone answer anew.
    db.execute(
        f"""INSERT INTO corrections {_PAIRS}
        SELECT :new, coalesce(:renamed, field), new_position, label, time, place, in_sample
        FROM corrections JOIN pairs USING (position) WHERE job = :old {KEEP_NEWER}""",
        {"old": source.number, "new": job.number, "renamed": renamed},
    )


def has_corrections_beyond(db: sqlite3.Connection, source: Job, job: Job) -> bool:
    """Return whether the user corrected a row of `source` that `job` doesn't have."""
    beyond = f"""{_PAIRS} SELECT 1 FROM corrections
        WHERE job = :old AND label != :none AND position NOT IN (SELECT position FROM pairs)"""
    jobs = {"old": source.number, "new": job.number, "none": TAKEN_BACK}
    return _has_records(db, source) and bool(db.execute(beyond, jobs).fetchone())


def _has_records(db: sqlite3.Connection, job: Job) -> bool:
    return bool(db.execute("SELECT 1 FROM corrections WHERE job = ?", (job.number,)).fetchone())
