"""Write and read the results of a job's rows, a page at a time so that memory stays flat."""

import json
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache, partial
from typing import NamedTuple

from makeway.errors import RequestError
from makeway.jobs.rows import SKIPPED, Answered, Row, author_of
from makeway.jobs.store import reuse
from makeway.jobs.store.job import Job, Provenance
from makeway.jobs.store.jobs import JobStore, notice_completion
from makeway.protocol import Json

_PAGE_ROWS = 2048
_PAGE_BYTES = 8 * 2**20
_ROWS = "SELECT position, digest, content, images FROM rows"
_FINISHED = """SELECT position, rows.content, answers.content, answers.rowid
FROM answers CROSS JOIN rows USING (job, position)"""

_EARLIER = """SELECT position, rows.content, earlier_answers.content
FROM earlier_answers CROSS JOIN rows USING (job, position)"""
_LATEST = """SELECT position, cells, result FROM (
    SELECT job, position, rows.content AS cells,
        coalesce(answers.content, earlier_answers.content) AS result
    FROM rows LEFT JOIN answers USING (job, position)
    LEFT JOIN earlier_answers USING (job, position)
    WHERE result IS NOT NULL
)"""


class Finished(NamedTuple):
    row: Row
    failed: bool
    result: Json


class Answers:
    """The rows of one job, and their results."""

    def __init__(self, store: JobStore, job: Job) -> None:
        self._store = store
        self._database = store.database
        self._job = job

    def record(self, finished: list[Finished]) -> None:
        """Commit results together with the job's counts, so that none is lost or counted twice.

        Each result is also given to the later rows that are equal to its row.
        """
        number, counts = self._job.number, Counter[str]()
        with self._database.transaction() as db:
            # A job that was relabelled has other examples, and wants no answers from before.
            wanted = """SELECT 1 FROM jobs WHERE number = ? AND status IN ('in_progress', 'paused')
                AND json_extract(options, '$.examples[1]') IS ?"""
            _, examples = getattr(self._job.options, "examples", None) or (0, None)
            if not db.execute(wanted, (number, examples)).fetchone():
                return
            provenance_of = cache(partial(reuse.provenance_number, db, self._job))
            for row, failed, result in finished:
                provenance = provenance_of(author_of(result))
                values = number, row.position, row.digest, failed, json.dumps(result), provenance
                inserted = db.execute(
                    "INSERT OR IGNORE INTO answers VALUES (?, ?, ?, ?, ?, ?)", values
                )
                equal = db.execute(
                    """INSERT OR IGNORE INTO answers SELECT ?1, position, ?3, ?4, ?5, ?6
                    FROM rows INDEXED BY equal_rows WHERE job = ?1 AND same_as = ?2""",
                    values,
                )
                added = inserted.rowcount + equal.rowcount
                counts["failed" if failed else "done"] += added
                if result == SKIPPED:
                    counts["skipped"] += added
            db.execute(
                """UPDATE jobs SET done = done + ?, failed = failed + ?, skipped = skipped + ?
                WHERE number = ?""",
                (counts["done"], counts["failed"], counts["skipped"], number),
            )
            notice_completion(db, number)

    def withdraw(self, author: str) -> None:
        """Delete the answers that this author gave, so that their rows are open again."""
        with self._database.transaction() as db:
            key = self._job.number, reuse.provenance_number(db, self._job, author)
            count = db.execute("DELETE FROM answers WHERE (job, provenance) = (?, ?)", key).rowcount
            db.execute("UPDATE jobs SET done = done - ? WHERE number = ?", (count, key[0]))

    def distinct_rows(self, after: int) -> list[Row]:
        """Return the next page of rows that are not equal to an earlier row."""
        distinct = f"{_ROWS} WHERE job = ? AND position > ? AND same_as IS NULL ORDER BY position"
        return list(map(_row, self._page(distinct, after)))

    def repeats(self) -> dict[int, int]:
        """For each row that later rows are equal to, return the count of those later rows."""
        counts = """SELECT same_as, count(*) FROM rows INDEXED BY equal_rows
            WHERE job = ? AND same_as IS NOT NULL GROUP BY 1"""
        return dict(map(tuple, self._database.query(counts, self._job.number)))

    def sample(self, size: int) -> list[Row]:
        """Return distinct rows in a pseudo-random order. Adding a row seldom changes the sample."""
        lowest = (
            "SELECT min(position) FROM rows WHERE job = ? GROUP BY digest ORDER BY digest LIMIT ?"
        )
        return [
            self.row(position)
            for (position,) in self._database.query(lowest, self._job.number, size)
        ]

    def open_rows(self, after: int = -1) -> list[Row]:
        """Return the next page of rows that have no result, and are not equal to an earlier row."""
        page = self._page(
            f"""{_ROWS} WHERE job = ?1 AND position > ?2 AND same_as IS NULL
            AND NOT EXISTS (SELECT 1 FROM answers WHERE job = ?1 AND position = rows.position)
            ORDER BY position""",
            after,
        )
        return list(map(_row, page))

    def rows(self) -> Iterator[Row]:
        return map(_row, self._all(_ROWS))

    def row(self, position: int) -> Row:
        for row in self._page(f"{_ROWS} WHERE job = ? AND position = ?", position):
            return _row(row)
        raise RequestError(f"The job has no row {position + 1}.")

    def __iter__(self) -> Iterator[Answered]:
        return map(_answered, self._all(_FINISHED))

    def page(self, after: int) -> list[Answered]:
        return list(map(_answered, self._page_after(_FINISHED, after)))

    def latest(self) -> Iterator[Answered]:
        """Yield each row's answer, or its earlier answer if the row is still to be relabelled."""
        return map(_answered, self._all(_LATEST if "lessons" in self._job.notes else _FINISHED))

    def at(self, position: int) -> Answered:
        """Return a row with its latest answer. A row without any answer is returned as skipped."""
        for row in self._page(f"{_LATEST} WHERE job = ? AND position = ?", position):
            return _answered(row)
        return position, self.row(position).content, dict(SKIPPED)

    def earlier(self) -> Iterator[Answered]:
        """Yield the answers that the rows had when the job was last relabelled."""
        return map(_answered, self._all(_EARLIER))

    def earlier_at(self, positions: Iterable[int]) -> list[Answered]:
        select = f"{_EARLIER} WHERE job = ? AND position = ?"
        return [_answered(row) for position in positions for row in self._page(select, position)]

    def arrivals(self, mark: int | None) -> tuple[list[Answered], int | None]:
        """Return the results stored after `mark`, in that order, and the mark for the next call."""
        if mark is None:
            first = "SELECT min(+rowid) - 1 FROM answers WHERE job = ?"
            if (mark := self._database.query(first, self._job.number)[0][0]) is None:
                return [], None
        newer = f"{_FINISHED} WHERE +job = ? AND answers.rowid > ? ORDER BY answers.rowid"
        page = self._page(newer, mark)
        return list(map(_answered, page)), page[-1][3] if page else mark

    def failures(self) -> dict[str | None, tuple[int, int]]:
        """For each error code, return the count of its failed rows and the first one's position."""
        by_code = """SELECT json_extract(content, '$.code'), count(*), min(position) FROM answers
            WHERE job = ? AND failed GROUP BY 1"""
        rows = self._database.query(by_code, self._job.number) if self._job.failed else []
        return {code: (count, first) for code, count, first in rows}

    def provenances(self) -> dict[Provenance, int]:
        """Count the answers of each provenance."""
        rows = self._database.query(
            """SELECT author, model, wording, count FROM provenances JOIN (
                SELECT provenance, count(*) AS count FROM answers
                WHERE job = ?1 AND NOT failed AND content != ?2 GROUP BY provenance
            ) ON provenance = number WHERE job = ?1""",
            self._job.number,
            json.dumps(SKIPPED),
        )
        return {Provenance(author, model, wording): count for author, model, wording, count in rows}

    def _all(self, select: str) -> Iterator[sqlite3.Row]:
        after = -1
        while page := self._page_after(select, after):
            yield from page
            after = page[-1][0]
        self._store.get(self._job.id)  # A job that was deleted meanwhile must not seem complete.

    def _page_after(self, select: str, after: int) -> list[sqlite3.Row]:
        return self._page(f"{select} WHERE job = ? AND position > ? ORDER BY position", after)

    def _page(self, sql: str, parameter: int) -> list[sqlite3.Row]:
        page, size = [], 0
        with self._database.cursor(sql, self._job.number, parameter) as rows:
            for row in rows:
                page.append(row)
                size += sum(len(column) for column in row if isinstance(column, str))
                if len(page) == _PAGE_ROWS or size > _PAGE_BYTES:
                    break
        return page


def _row(row: sqlite3.Row) -> Row:
    position, digest, content, images = row
    return Row(position, digest, json.loads(content), images and json.loads(images))


def _answered(row: sqlite3.Row) -> Answered:
    return row[0], json.loads(row[1]), json.loads(row[2])
