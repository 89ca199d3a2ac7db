"""Open and migrate the SQLite file that holds jobs and the list of uploaded files.

A commit survives a power cut, and a file from a newer makeway is left untouched. The file has a
rollback journal: in WAL mode, SQLite before 3.51.3 can corrupt a file that two connections write.
"""

import os
import secrets
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from makeway.errors import MakewayError
from makeway.jobs.store.migrations import MIGRATIONS
from makeway.machine.waiting import locked

_BUSY_SECONDS = 120
_INCREMENTAL = 2
_LARGEST_STEP = 8192


def sortable_id() -> str:
    """Return an id that sorts by time, so that paging can go on from a deleted item's id."""
    return f"{time.time_ns() // 1000:013x}{secrets.token_hex(2)}"


class StoreError(MakewayError):
    pass


class DiskFullError(StoreError):
    pass


class Database:
    """The store's SQLite file. Each thread opens a separate connection on first use."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path = folder / "jobs.sqlite"
        self._local = threading.local()

    def query(self, sql: str, *parameters: Any) -> list[sqlite3.Row]:
        with self.cursor(sql, *parameters) as rows:
            return rows.fetchall()

    @contextmanager
    def cursor(self, sql: str, *parameters: Any) -> Iterator[sqlite3.Cursor]:
        with self._explained(), closing(self._connection().execute(sql, parameters)) as cursor:
            yield cursor

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._explained(), (connection := self._connection()):
            connection.execute("BEGIN IMMEDIATE")
            yield connection

    def delete_in_steps(self, table: str, job: int) -> None:
        """Delete a job's rows from a table, even if the disk is nearly full."""
        chosen = f"SELECT rowid FROM {table} WHERE job = ? LIMIT ?"
        delete = f"DELETE FROM {table} WHERE rowid IN ({chosen})"
        self._in_steps(lambda db, size: bool(db.execute(delete, (job, size)).rowcount))

    def shrink(self) -> None:
        """Give free pages back to the system."""

        def step(db: sqlite3.Connection, size: int) -> bool:
            before = db.execute("PRAGMA freelist_count").fetchone()[0]
            db.executescript(f"PRAGMA incremental_vacuum({size})")  # `execute` frees one page.
            return bool(0 < db.execute("PRAGMA freelist_count").fetchone()[0] < before)

        self._in_steps(step)

    def _in_steps(self, step: Callable[[sqlite3.Connection, int], bool]) -> None:
        """Call `step` until it returns false, and halve its size whenever the disk is full.

        Each call is a transaction, whose journal must fit on the disk.
        """
        size, goes_on = _LARGEST_STEP, True
        while goes_on:
            try:
                with self._explained():
                    goes_on = step(self._connection(), size)
            except DiskFullError:
                if not (size := size // 2):
                    raise

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Turn errors of SQLite and the system into a `StoreError` that names the file."""
        try:
            yield
        except (sqlite3.DatabaseError, OSError) as error:
            is_full = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
            kind = DiskFullError if is_full else StoreError
            raise kind(f"Can't use the job store {self.path}: {error}.") from None

    def _connection(self) -> sqlite3.Connection:
        if not hasattr(self._local, "connection"):
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            # The lock lets migrations run once.
            with locked(self.folder / "open.lock", "opening the job store"):
                self._local.connection = self._open()
        connection: sqlite3.Connection = self._local.connection
        return connection

    def _open(self) -> sqlite3.Connection:
        # Never open an existing file here: closing any descriptor drops SQLite's locks on the file.
        if not self.path.exists():
            os.close(os.open(self.path, os.O_CREAT, 0o600))
        connection = sqlite3.connect(self.path, timeout=_BUSY_SECONDS, isolation_level=None)
        connection.row_factory = sqlite3.Row
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version > len(MIGRATIONS):
            connection.close()
            raise StoreError(
                f"The job store {self.path} has format {version}, from a newer makeway, and was "
                "left as it is. Upgrade makeway to use it."
            )
        # Unlike FULL, this gives space back in steps, and so needs little free space to do it.
        if connection.execute("PRAGMA auto_vacuum").fetchone()[0] != _INCREMENTAL:
            connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
        connection.execute("PRAGMA secure_delete = FAST")  # Wiping freed pages would journal them.
        self._leave_wal(connection)
        # A row counts as finished once it is committed, so a commit must survive a power cut.
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA fullfsync = ON")
        for number, steps in list(enumerate(MIGRATIONS.values(), 1))[version:]:
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                for step in steps:
                    if isinstance(step, str):
                        connection.execute(step)
                    else:
                        step(connection)
                connection.execute(f"PRAGMA user_version = {number}")
        return connection

    def _leave_wal(self, connection: sqlite3.Connection) -> None:
        """Switch to a rollback journal. Format 1 used WAL, which only a sole user can leave."""
        try:
            connection.execute("PRAGMA journal_mode = TRUNCATE")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            connection.close()
            raise StoreError(
                f"An older makeway has the job store {self.path} open. End it with `makeway stop`."
            ) from None
