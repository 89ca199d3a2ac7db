"""Give a starting job the corrections that were made in other runs of the same question.

Rows are matched by their text, so the corrections survive a file whose rows were moved or added to.
"""

import sqlite3

from makeway.jobs.answer_form import AnswerForm
from makeway.jobs.options import ChatOptions
from makeway.jobs.store.job import Job

TAKEN_BACK = ""
"""This stands in the column `label`, which otherwise holds JSON."""
KEEP_NEWER = """ON CONFLICT DO UPDATE SET (label, time, place, in_sample)
= (excluded.label, excluded.time, excluded.place, excluded.in_sample) WHERE excluded.time > time"""


def inherit_corrections(db: sqlite3.Connection, source: Job, job: Job) -> None:
    if not (isinstance(job.options, ChatOptions) and _has_records(db, source)):
        return
    form = AnswerForm(job.options)
    renamed = None if form.fields else form.names[0]  # `--column` may name a lone answer anew.
    db.execute(
        f"""INSERT INTO corrections
        WITH firsts AS MATERIALIZED (
            SELECT digest, min(position) AS first FROM rows WHERE job = :new GROUP BY digest
        )
        SELECT :new, coalesce(:renamed, field), coalesce((
            SELECT position FROM rows
            WHERE job = :new AND position = old.position AND digest = old.digest
        ), first), label, time, place, in_sample
        FROM corrections JOIN rows AS old USING (job, position) JOIN firsts USING (digest)
        WHERE corrections.job = :old {KEEP_NEWER}""",
        {"old": source.number, "new": job.number, "renamed": renamed},
    )


def has_corrections_beyond(db: sqlite3.Connection, source: Job, job: Job) -> bool:
    """Return whether the user corrected a row of `source` that `job` doesn't have."""
    beyond = """SELECT 1 FROM corrections JOIN rows USING (job, position)
        WHERE job = ? AND label != ? AND digest NOT IN (SELECT digest FROM rows WHERE job = ?)"""
    return bool(db.execute(beyond, (source.number, TAKEN_BACK, job.number)).fetchone())


def _has_records(db: sqlite3.Connection, job: Job) -> bool:
    return bool(db.execute("SELECT 1 FROM corrections WHERE job = ?", (job.number,)).fetchone())
