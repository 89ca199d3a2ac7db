"""Hand a job to the server, follow its progress, and fetch its results.

However the caller ends, the finished rows stay in the server's store.
"""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Protocol

from makeway.client.http import Client
from makeway.errors import MakewayError
from makeway.jobs.checking import Checker
from makeway.jobs.table_input import TableInput

_JOBS = "/internal/jobs"
_POLL_SECONDS, _LAST_POLL_SECONDS, _LAST_ROWS = 1.0, 0.2, 16
"""Each poll takes a core from the model, so they are frequent only near the end."""


class Progress(Protocol):
    def show(self, finished: int, failed: int) -> None: ...


@dataclass(frozen=True)
class Front:
    """How the user is told."""

    say: Callable[[str], None]
    progress: Callable[[int, int], AbstractContextManager[Progress]]
    """From the rows that are finished, and all."""
    command: str
    """What the user runs."""


class RemoteJob:
    def __init__(
        self, client: Client, rows: TableInput, front: Front, source: str, target: str | None
    ) -> None:
        self._client, self._rows, self._front, self._target = client, rows, front, target
        about = {"spec": rows.spec.model_dump(), "source": source, "input": rows.digest}
        self._job = client.post(_JOBS, about | {"target": target, "model": client.model})
        self._path = f"{_JOBS}/{self._job['id']}"
        self._go_on = f"Finished rows are kept: run the same {front.command} to go on."
        self._first_error: str | None = None
        if self._job.get("has_older_instruction"):
            front.say(
                "An older makeway began this job, so it keeps that one's instruction to the model. "
                "--fresh asks again with today's."
            )

    @property
    def failed(self) -> int:
        return int(self._job["failed"])

    @contextmanager
    def finished(self) -> Iterator[Iterator[Any]]:
        """Runs the job, and gives its positions, rows and results. Ctrl-C pauses it."""
        try:
            if self._job["status"] == "uploading":
                self._upload()
            self._job = self._client.post(f"{self._path}/start", {"target": self._target})
            self._follow()
            yield self._results()
        except KeyboardInterrupt:
            self._pause()
            self._front.say(
                f"Paused at {self._job['done']:,} of {self._rows.count:,} rows. "
                f"Run the same {self._front.command} to go on."
            )
            raise

    def sum_up(self, opening: str, checker: Checker | None) -> None:
        job, say = self._job, self._front.say
        skipped = f", {job['skipped']:,} skipped as empty" if job.get("skipped") else ""
        done = job["done"] - job.get("skipped", 0)
        say(f"{opening}{done:,} rows done, {job['failed']:,} failed{skipped}.")
        if self._first_error:
            same = f"The same {self._front.command}" + " without --fresh" * self._rows.spec.fresh
            see = "--truncate" if self._rows.spec.embed else "--truncate and --max-tokens"
            say(f"The first failure is in row {self._first_error}")
            say(f"{same} retries only these. See also {see}.")
        if checker and done:
            for line in str(checker.report()).splitlines():
                say(line)
            if checker.examples_seen:
                say(f"{checker.examples_seen:,} rows are also examples, so they were not checked.")

    def _pause(self) -> None:
        with suppress(MakewayError):
            self._job = self._client.post(f"{self._path}/pause", {})

    def _upload(self) -> None:
        try:
            for rows in self._rows.groups():
                self._client.post(f"{self._path}/rows", {"rows": list(map(json.dumps, rows))})
        except (MakewayError, OSError):
            self._pause()  # That drops an upload.
            raise

    def _follow(self) -> None:
        job = self._job
        if job["done"]:
            self._front.say(f"{job['done']:,} of {job['total']:,} rows are already done.")
        troubled_since = None
        with self._front.progress(job["done"], job["total"]) as progress:
            while job["status"] == "in_progress":
                left = job["total"] - job["done"] - job["failed"]
                time.sleep(_POLL_SECONDS if left > _LAST_ROWS else _LAST_POLL_SECONDS)
                try:
                    self._job = job = self._client.get(self._path)
                except MakewayError as error:
                    raise MakewayError(f"{str(error).rstrip('.')}. {self._go_on}") from None
                progress.show(job["done"] + job["failed"], job["failed"])
                troubled_since = (troubled_since or time.monotonic()) if job["problem"] else None
                if troubled_since and time.monotonic() - troubled_since > 2:
                    raise MakewayError(f"{job['problem']} {self._go_on}")
        if job["status"] != "completed":
            raise MakewayError(f"Job {job['id']} is now {job['status']}. {self._go_on}")

    def _results(self) -> Iterator[Any]:
        expected, sample = 0, self._rows.sample
        while expected < self._job["total"]:
            page = self._client.get(f"{self._path}/results?after={expected - 1}")["results"]
            if not page or page[-1][0] != expected + len(page) - 1:
                raise MakewayError(f"Another command has restarted this job. {self._go_on}")
            for position, _, result in page:
                if "error" in result and not self._first_error:
                    number = 1 + (sample[position] if sample else position)
                    self._first_error = f"{number}: {result['error']}"
            yield from page
            expected += len(page)
