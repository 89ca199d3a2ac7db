"""Give a starting job the answers that the store has, and let its equal rows run once.

Answers are copied, so deleting one job never takes an answer from another.
"""

import json
import sqlite3
from collections.abc import Mapping

Sources = Mapping[int, bool]
"""The numbers of jobs that ask the same, each with whether it shortened rows in the same way."""

_UNANSWERED = "NOT EXISTS (SELECT 1 FROM results WHERE job = :job AND position = rows.position)"


def copy_answers(db: sqlite3.Connection, job: int, sources: Sources) -> None:
    """Of several answers to one row, that of the newest job wins."""
    same_cut = [number for number, is_same in sources.items() if is_same]
    db.execute(
        f"""INSERT INTO results
        WITH open AS MATERIALIZED (
            SELECT position, digest FROM rows WHERE job = :job AND {_UNANSWERED}
        ), known AS MATERIALIZED (
            SELECT digest, max(job), rowid AS answer FROM results
            WHERE job IN (SELECT value FROM json_each(:sources)) AND NOT failed
                AND (job IN (SELECT value FROM json_each(:same_cut))
                    OR json_extract(content, '$.truncated') IS NULL)
                AND +digest IN (SELECT digest FROM open)
            GROUP BY digest
        )
        SELECT :job, open.position, open.digest, 0, content
        FROM open JOIN known USING (digest) CROSS JOIN results ON results.rowid = answer
        ORDER BY 2""",
        {"job": job, "sources": json.dumps(list(sources)), "same_cut": json.dumps(same_cut)},
    )


def link_equal_rows(db: sqlite3.Connection, job: int) -> None:
    """A linked row is not run. It gets the result of the first row that is equal to it."""
    db.execute(
        f"""UPDATE rows SET same_as = nullif(first, own) FROM (
            SELECT rowid AS place, position AS own,
                min(position) OVER (PARTITION BY digest) AS first
            FROM rows WHERE job = :job AND {_UNANSWERED}
        ) WHERE rows.rowid = place AND same_as IS NOT nullif(first, own)""",
        {"job": job},
    )


def take_over(db: sqlite3.Connection, old: int, new: int, *, same_cut: bool) -> None:
    """Give each answer to the row that asks the same, wherever that row has moved.

    Equal rows are matched one to one. An answer that no row wants now is kept at a negative
    position, because the rows beyond a `--limit` will be back.
    """
    db.execute(
        """INSERT INTO results
        WITH everything AS (
            SELECT 0 AS is_row, rowid AS place, digest,
                row_number() OVER (PARTITION BY digest ORDER BY position < 0, abs(position)) AS nth
            FROM results WHERE job = :old AND NOT failed
                AND (:same_cut OR json_extract(content, '$.truncated') IS NULL)
            UNION ALL
            SELECT 1, position, digest, row_number() OVER (PARTITION BY digest ORDER BY position)
            FROM rows WHERE job = :new
        ), pairs AS (
            SELECT max(iif(is_row, NULL, place)) AS answer, max(iif(is_row, place, NULL)) AS row
            FROM everything GROUP BY digest, nth
        )
        SELECT :new, coalesce(pairs.row, -answer), digest, 0, content
        FROM pairs JOIN results ON results.rowid = answer ORDER BY 2""",
        {"old": old, "new": new, "same_cut": same_cut},
    )
