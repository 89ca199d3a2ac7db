"""Store the files of OpenAI's Files API: their content on disk, and their list in the database.

The list names a file only once its content is whole on disk.
"""

import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from makeway.home import private_file
from makeway.jobs.store.database import StoreError, sortable_id
from makeway.jobs.store.jobs import JobStore

File = dict[str, Any]


class FileStore:
    def __init__(self, jobs: JobStore) -> None:
        """Make a store that sees the files of the same owners as `jobs` does."""
        self._database = jobs.database
        self._owners = jobs.owners

    def add(
        self,
        content: Iterable[bytes],
        filename: str,
        purpose: str,
        owner: str,
        lifetime: int | None = None,
        file_id: str | None = None,
    ) -> File:
        """Store a file. It expires after `lifetime` seconds, if that is given."""
        self.expire()
        now = int(time.time())
        file_id = file_id or f"file-{sortable_id()}"
        path = self._database.folder / file_id
        try:
            with private_file(path) as file:
                file.writelines(content)
        except OSError as error:
            raise StoreError(f"Can't store {filename}: {error.strerror}.") from None
        with self._database.transaction() as db:
            db.execute(
                "INSERT OR IGNORE INTO files VALUES (?, ?, ?, ?, ?, ?, ?)",
                (
                    file_id,
                    filename,
                    purpose,
                    os.path.getsize(path),
                    now,
                    lifetime and now + lifetime,
                    owner,
                ),
            )
        return self._select("id = ?", file_id)[0]

    def get(self, file_id: str) -> File | None:
        self.expire()
        return next(iter(self._select("id = ?", file_id)), None)

    def listed(self) -> list[File]:
        self.expire()
        return self._select("true")

    def path(self, file: File) -> Path:
        return self._database.folder / str(file["id"])

    def delete(self, file: File) -> None:
        with self._database.transaction() as db:
            db.execute("DELETE FROM files WHERE id = ?", (file["id"],))
        self.path(file).unlink(missing_ok=True)

    def expire(self) -> None:
        for file in self._select("expires_at < ?", time.time()):
            self.delete(file)

    def _select(self, condition: str, *parameters: Any) -> list[File]:
        rows = self._database.query(f"SELECT * FROM files WHERE {condition}", *parameters)
        return [dict(row) for row in rows if self._owners is None or row["owner"] in self._owners]
