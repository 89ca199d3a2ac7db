"""Keep memos: the vectors and the model's replies that a job's stages have computed.

A stage that runs again finds its memos, so a kill loses nothing. A job also finds the memos of its
owner's other jobs, and copies them, so that deleting one job takes nothing from another.
"""

import hashlib
import json
from typing import Any

from makeway.jobs.store.job import Job
from makeway.jobs.store.jobs import JobStore

_KEYS_IN_A_QUERY = 900


def memo_key(*identity: Any) -> bytes:
    return hashlib.blake2b(json.dumps(identity).encode(), digest_size=16).digest()


class Memos:
    def __init__(self, store: JobStore, job: Job) -> None:
        self._database = store.database
        self._job = job
        self._shares = not (job.options.fresh or getattr(job.options, "is_random", False))

    def find(self, keys: list[bytes]) -> dict[bytes, bytes]:
        """Return the memos that exist for these keys. Copy those of other jobs to this job."""
        kept: dict[bytes, bytes] = {}
        borrowed: dict[bytes, bytes] = {}
        for start in range(0, len(keys), _KEYS_IN_A_QUERY):
            part = keys[start : start + _KEYS_IN_A_QUERY]
            # Many jobs may have a key, and the content of only one of them is read.
            rows = self._database.query(
                f"""SELECT key, job = ?1, content FROM memos WHERE rowid IN (
                    SELECT coalesce(max(CASE job WHEN ?1 THEN rowid END), max(rowid))
                    FROM memos WHERE key IN ({", ".join(f"?{4 + n}" for n in range(len(part)))})
                    AND +job IN (SELECT number FROM jobs WHERE number = ?1 OR (?2 AND owner = ?3))
                    GROUP BY key
                )""",
                *(self._job.number, self._shares, self._job.owner, *part),
            )
            for key, is_own, content in rows:
                (kept if is_own else borrowed)[key] = content
        self.keep(borrowed)
        return kept | borrowed

    def keep(self, memos: dict[bytes, bytes]) -> None:
        if not memos:
            return
        with self._database.transaction() as db:
            db.executemany(
                """INSERT OR IGNORE INTO memos
                SELECT number, ?, ? FROM jobs WHERE number = ? AND status != 'deleting'""",
                ((key, content, self._job.number) for key, content in memos.items()),
            )
