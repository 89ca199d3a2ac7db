"""Give a starting job the answers that the store has, and let its equal rows run once.

Answers are copied, so deleting one job never takes an answer from another. A job also keeps spare
answers, which none of its rows wants now, because the rows beyond a `--limit` will be back.
"""

import json
import sqlite3

from makeway.jobs.store.job import Job

_UNANSWERED = "NOT EXISTS (SELECT 1 FROM answers WHERE job = :job AND position = rows.position)"
_WHOLE_ROW = "json_extract(content, '$.truncated') IS NULL"
_KEPT = {"answers": "NOT failed", "spare_answers": "true"}
"""The tables that hold answers, each with the condition for an answer that is worth keeping."""


def provenance_number(db: sqlite3.Connection, job: Job, author: str = "model") -> int:
    """Return the number by which the job's new answers name their provenance."""
    key = (job.number, *job.provenance_of(author))
    db.execute(
        """INSERT OR IGNORE INTO provenances
        SELECT ?1, count(*), ?2, ?3, ?4 FROM provenances WHERE job = ?1""",
        key,
    )
    found = "SELECT number FROM provenances WHERE (job, author, model, wording) = (?, ?, ?, ?)"
    return int(db.execute(found, key).fetchone()[0])


def copy_answers(db: sqlite3.Connection, job: Job, sources: list[Job]) -> None:
    """Copy answers that have the job's provenance to its open rows. The newest source wins."""
    parameters = job.provenance._asdict() | {
        "job": job.number,
        "provenance": provenance_number(db, job),
        "sources": json.dumps([source.number for source in sources]),
        "same_cut": json.dumps([source.number for source in sources if job.shortens_as(source)]),
    }
    for table, is_kept in _KEPT.items():
        db.execute(
            f"""INSERT INTO answers (job, position, digest, failed, content, provenance)
            WITH open AS MATERIALIZED (
                SELECT position, digest FROM rows WHERE job = :job AND {_UNANSWERED}
            ), known AS MATERIALIZED (
                SELECT digest, max(job), rowid AS answer FROM {table}
                WHERE job IN (SELECT value FROM json_each(:sources)) AND {is_kept}
                    AND (+job, provenance) IN (
                        SELECT job, number FROM provenances
                        WHERE (author, model, wording) = (:author, :model, :wording)
                    )
                    AND (job IN (SELECT value FROM json_each(:same_cut)) OR {_WHOLE_ROW})
                    AND +digest IN (SELECT digest FROM open)
                GROUP BY digest
            )
            SELECT :job, open.position, open.digest, 0, content, :provenance
            FROM known CROSS JOIN open USING (digest) CROSS JOIN {table} ON {table}.rowid = answer
            ORDER BY 2""",
            parameters,
        )


def link_equal_rows(db: sqlite3.Connection, job: Job) -> None:
    """Link each open row to the first open row that equals it, so that only the first row runs."""
    db.execute(
        f"""UPDATE rows SET same_as = nullif(first, own) FROM (
            SELECT rowid AS place, position AS own,
                min(position) OVER (PARTITION BY digest) AS first
            FROM rows WHERE job = :job AND {_UNANSWERED}
        ) WHERE rows.rowid = place AND same_as IS NOT nullif(first, own)""",
        {"job": job.number},
    )


def take_over(db: sqlite3.Connection, old: Job, new: Job) -> None:
    """Give each of the old job's answers to the new row that asks the same, wherever that is.

    Equal rows are matched one to one, since their answers may be random. The answers keep their
    provenance, and those that are left over become spare.
    """
    parameters = {"old": old.number, "new": new.number, "same_cut": new.shortens_as(old)}
    db.execute(
        "INSERT INTO provenances SELECT :new, number, author, model, wording FROM provenances "
        "WHERE job = :old",
        parameters,
    )
    db.execute(
        f"""CREATE TEMP TABLE pairs AS
        WITH old AS (
            SELECT 'answers' AS kept_in, rowid AS answer, digest, position AS rank FROM answers
            WHERE job = :old AND NOT failed AND (:same_cut OR {_WHOLE_ROW})
            UNION ALL
            SELECT 'spare_answers', rowid, digest, rowid FROM spare_answers
            WHERE job = :old AND (:same_cut OR {_WHOLE_ROW})
        ), both_sides AS (
            SELECT kept_in, answer, NULL AS row, digest,
                row_number() OVER (PARTITION BY digest ORDER BY kept_in, rank) AS nth
            FROM old
            UNION ALL
            SELECT NULL, NULL, position, digest,
                row_number() OVER (PARTITION BY digest ORDER BY position)
            FROM rows WHERE job = :new
        )
        SELECT max(kept_in) AS kept_in, max(answer) AS answer, max(row) AS row
        FROM both_sides GROUP BY digest, nth""",
        parameters,
    )
    for table in _KEPT:
        paired = f"FROM pairs JOIN {table} ON {table}.rowid = answer WHERE kept_in = '{table}'"
        db.execute(
            f"""INSERT INTO answers (job, position, digest, failed, content, provenance)
            SELECT :new, row, digest, 0, content, provenance {paired} AND row IS NOT NULL
            ORDER BY row""",
            parameters,
        )
        db.execute(
            f"""INSERT INTO spare_answers (job, digest, content, provenance)
            SELECT :new, digest, content, provenance {paired} AND row IS NULL ORDER BY answer""",
            parameters,
        )
    db.execute("DROP TABLE pairs")
