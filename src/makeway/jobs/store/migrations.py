"""The steps that build the store's tables, from an empty file to today's format.

The format's version is the count of migrations that have run. Each migration is one transaction,
so a kill leaves the format before it. Add a migration at the end, and never change an earlier one.
"""

import sqlite3
from collections.abc import Callable

from makeway.jobs.store.format_4 import convert_jobs

Step = str | Callable[[sqlite3.Connection], None]

MIGRATIONS: dict[str, list[Step]] = {
    "jobs, rows, results and files": [
        """CREATE TABLE jobs (
            number INTEGER PRIMARY KEY AUTOINCREMENT,
            id TEXT NOT NULL UNIQUE,
            kind TEXT NOT NULL,
            name TEXT NOT NULL,
            model TEXT NOT NULL,
            model_name TEXT NOT NULL,
            spec TEXT NOT NULL,
            key TEXT,
            input TEXT,
            target TEXT,
            status TEXT NOT NULL,
            times TEXT NOT NULL,
            run INTEGER NOT NULL DEFAULT 0,
            total INTEGER NOT NULL DEFAULT 0,
            done INTEGER NOT NULL DEFAULT 0,
            failed INTEGER NOT NULL DEFAULT 0
        )""",
        "CREATE INDEX jobs_by_status ON jobs (status)",
        """CREATE TABLE rows (
            job INTEGER NOT NULL,
            position INTEGER NOT NULL,
            digest BLOB NOT NULL,
            content TEXT NOT NULL,
            PRIMARY KEY (job, position)
        )""",
        """CREATE TABLE results (
            job INTEGER NOT NULL,
            position INTEGER NOT NULL,
            digest BLOB NOT NULL,
            failed INTEGER NOT NULL,
            content TEXT NOT NULL,
            PRIMARY KEY (job, position)
        )""",
        """CREATE TABLE files (
            id TEXT PRIMARY KEY,
            filename TEXT NOT NULL,
            purpose TEXT NOT NULL,
            bytes INTEGER NOT NULL,
            created_at INTEGER NOT NULL,
            expires_at INTEGER
        )""",
    ],
    "skipped rows": ["ALTER TABLE jobs ADD COLUMN skipped INTEGER NOT NULL DEFAULT 0"],
    "equal rows": [
        "ALTER TABLE rows ADD COLUMN same_as INTEGER",
        "CREATE INDEX equal_rows ON rows (job, same_as) WHERE same_as IS NOT NULL",
    ],
    "corrections": [
        """CREATE TABLE corrections (
            job INTEGER NOT NULL,
            field TEXT NOT NULL,
            position INTEGER NOT NULL,
            label TEXT NOT NULL,
            time REAL NOT NULL,
            PRIMARY KEY (job, field, position)
        )"""
    ],
    "owners, wordings, provenances and learning": [
        "ALTER TABLE jobs RENAME TO format_4_jobs",
        "DROP INDEX jobs_by_status",
        """CREATE TABLE jobs (
            number INTEGER PRIMARY KEY AUTOINCREMENT,
            id TEXT NOT NULL UNIQUE,
            name TEXT NOT NULL,
            origin TEXT NOT NULL,
            owner TEXT NOT NULL,
            options TEXT NOT NULL,
            layout TEXT NOT NULL,
            wording TEXT NOT NULL,
            notes TEXT NOT NULL,
            model TEXT NOT NULL,
            model_name TEXT NOT NULL,
            embedder TEXT,
            embedder_name TEXT,
            findings TEXT NOT NULL DEFAULT '{}',
            projector TEXT,
            truncated_for INTEGER,
            input TEXT,
            target TEXT,
            status TEXT NOT NULL,
            times TEXT NOT NULL,
            run INTEGER NOT NULL,
            total INTEGER NOT NULL,
            done INTEGER NOT NULL,
            failed INTEGER NOT NULL,
            skipped INTEGER NOT NULL
        )""",
        "CREATE INDEX jobs_by_status ON jobs (status)",
        # Each job numbers its own provenances, so that no stored answer has to be written again.
        """CREATE TABLE provenances (
            job INTEGER NOT NULL,
            number INTEGER NOT NULL,
            author TEXT NOT NULL,
            model TEXT NOT NULL,
            wording TEXT NOT NULL,
            UNIQUE (job, author, model, wording)
        )""",
        "ALTER TABLE results RENAME TO answers",
        "ALTER TABLE answers ADD COLUMN provenance INTEGER NOT NULL DEFAULT 0",
        """CREATE TABLE spare_answers (
            job INTEGER NOT NULL,
            digest BLOB NOT NULL,
            content TEXT NOT NULL,
            provenance INTEGER NOT NULL
        )""",
        "CREATE INDEX spare_answers_by_job ON spare_answers (job)",
        """CREATE TABLE examples (
            job INTEGER NOT NULL,
            asked TEXT NOT NULL,
            answer TEXT NOT NULL
        )""",
        "CREATE INDEX examples_by_job ON examples (job)",
        """CREATE TABLE memos (
            job INTEGER NOT NULL,
            key BLOB NOT NULL,
            content BLOB NOT NULL,
            UNIQUE (key, job)
        )""",
        "CREATE INDEX memos_by_job ON memos (job)",
        """CREATE TABLE earlier_answers (
            job INTEGER NOT NULL,
            position INTEGER NOT NULL,
            content TEXT NOT NULL,
            PRIMARY KEY (job, position)
        )""",
        "ALTER TABLE corrections ADD COLUMN place TEXT",
        "ALTER TABLE corrections ADD COLUMN in_sample INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE rows ADD COLUMN images TEXT",
        "ALTER TABLE files ADD COLUMN owner TEXT NOT NULL DEFAULT 'key'",
        convert_jobs,
        "DROP TABLE format_4_jobs",
    ],
}
