"""Submit a job to the server, follow its progress, and fetch its results.

However the caller ends, the finished rows stay in the server's store.
"""

import json
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from makeway import __version__
from makeway.client.http import Client
from makeway.errors import MakewayError, RequestError
from makeway.jobs.inputs.table import TableInput
from makeway.jobs.options import Example
from makeway.jobs.rows import SKIPPED, Answered, Correction, CorrectionsByField
from makeway.jobs.submit import NewRows, Submission, submit
from makeway.machine.waiting import PATIENCE_SECONDS
from makeway.protocol import Json
from makeway.tables.cells import Cell, as_text
from makeway.tables.history import note_job
from makeway.tables.output import OutputFile

_JOBS = "/internal/jobs"
_OPENING = (
    "Waiting for the server to open the job. Before a model's first job, it reads all its files."
)
_POLL_SECONDS, _LAST_POLL_SECONDS, _LAST_ROWS, _FIRST_SECONDS = 1.0, 0.2, 16, 10
"""Each poll takes a core from the model, so polls are frequent only at first and near the end."""
_MOST_FILES_NAMED = 10
_REMEDIES = {"batch": " See also --truncate and --max-tokens.", "embed": " See also --truncate."}


class Progress(Protocol):
    def show(self, finished: int, failed: int, stage: str | None) -> None: ...


@dataclass(frozen=True)
class Display:
    """How the user is told about a job."""

    say: Callable[[str], None]
    progress: Callable[[int, int], AbstractContextManager[Progress]]
    """Opens a progress display, given the number of finished rows and the number of all rows."""
    command: str
    """What messages call the thing that the user ran: "command", "call" or "query"."""


class RemoteIntake:
    """Submits a job through the server's private routes, with the methods of its `Intake`."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self.job_id: str | None = None

    def open(self, submission: Submission) -> tuple[str, bool]:
        body = submission.model_dump() | {"model": self._client.model}
        body["embedder"] = self._client.embedder
        try:
            job = self._client.post(_JOBS, body, waiting=_OPENING)
        except RequestError:
            self._check_version()
            raise
        self.job_id = job["id"]
        return job["id"], job["wants_rows"]

    def _check_version(self) -> None:
        if (version := self._client.get("/health")["version"]) != __version__:
            raise MakewayError(
                f"The server is makeway {version}, and takes jobs only from that version, not from "
                f"{__version__}. End the server with `makeway stop`, or upgrade it."
            )

    def add_examples(self, job_id: str, examples: list[Example]) -> None:
        self._client.post(f"{_JOBS}/{job_id}/examples", {"examples": examples})

    def add_rows(self, job_id: str, rows: NewRows) -> None:
        self._client.post(f"{_JOBS}/{job_id}/rows", {"rows": list(map(json.dumps, rows))})

    def start(self, job_id: str, target: str | None) -> Json:
        return self._client.post(f"{_JOBS}/{job_id}/start", {"target": target})

    def pause(self, job_id: str) -> Json:
        return self._client.post(f"{_JOBS}/{job_id}/pause", {})


class RemoteJob:
    """One job over a table, as the command or the call that runs it sees it."""

    def __init__(self, table: TableInput, display: Display, report: OutputFile | None) -> None:
        self._table, self._display, self._report = table, display, report
        self._go_on = f"Finished rows are kept: run the same {display.command} to go on."
        self._failures: list[str] = []
        self._shortened = 0
        self.corrections: CorrectionsByField = {}
        """The corrections that the user made on the web page, fetched when the job ends."""
        self._job: Json = {"done": 0, "failed": 0, "model": None, "findings": {}}

    def note_as_author_of(self, output: Path) -> None:
        """Record that this job wrote the file, so that `compare` can find the job's settings."""
        if not self._table.has_nothing_to_do:
            note_job(output, self._job["id"], self._job["lineage"])

    @property
    def failed(self) -> int:
        return int(self._job["failed"])

    @contextmanager
    def finished(
        self, reach: Callable[[], Client], name: str, target: str | None = None
    ) -> Iterator[Iterable[Answered]]:
        """Run the job, yield its results, and then print a summary and write the report.

        Ctrl-C pauses the job. `reach` connects to the server, and is called only if there are rows
        to ask and the report can be written. `name` identifies the job's input, and `target` is the
        output's path.
        """
        with ExitStack() as stack:
            if self._report:
                stack.enter_context(self._report.reserved())
            checker = self._table.checker
            opening = f"Wrote {target}: " if target else ""
            if self._table.has_nothing_to_do:
                yield ((at, cells, SKIPPED) for at, cells in enumerate(self._table.rows()))
                why = "No row meets the condition" if self._table.count else "The table has no rows"
                self._display.say(f"{opening}{why}, so nothing was asked.")
            else:
                with closing(reach()) as client, self._paused_by_ctrl_c(client) as intake:
                    self._job = submit(intake, self._table, name, target)
                    self._follow(client)
                    self._fetch_corrections(client)
                    results = self._table.task.finished(self._results(client))
                    yield checker.counted(results) if checker else results
                self._sum_up(opening)
            if self._report and checker:
                prompt = self._table.task.options.prompt
                report = replace(checker.report(), model=self._job["model"], prompt=prompt)
                figures = report.to_dict() | self._job["findings"]
                if assumed := self._table.task.assumed:
                    figures["assumed"] = assumed
                with self._report.writing() as draft:
                    draft.write_text(json.dumps(figures, indent=2) + "\n")

    @contextmanager
    def _paused_by_ctrl_c(self, client: Client) -> Iterator[RemoteIntake]:
        intake = RemoteIntake(client)
        try:
            yield intake
        except KeyboardInterrupt:
            with suppress(MakewayError):
                if intake.job_id:
                    self._job = intake.pause(intake.job_id)
            self._display.say(
                f"Paused at {self._job['done']:,} of {self._table.count:,} rows. "
                f"Run the same {self._display.command} to go on."
            )
            raise

    def _sum_up(self, opening: str) -> None:
        job, say, checker = self._job, self._display.say, self._table.checker
        why = "" if self._table.task.options.where else " as empty"
        skipped = f", {job['skipped']:,} skipped{why}" if job["skipped"] else ""
        done = job["done"] - job["skipped"]
        say(f"{opening}{done:,} rows done, {job['failed']:,} failed{skipped}.")
        if corrected := sum(map(len, self.corrections.values())):
            say(
                f"Values that you reviewed on the web page, and that the output has: {corrected:,}."
            )
        if self._shortened:
            say(f"--truncate shortened {self._shortened:,} of them. Their `truncated` is true.")
        has_second_model = job["embedder"] not in (None, job["model"])
        embedder = f", and the embedding model {job['embedder']}" if has_second_model else ""
        say(f"The model was {job['model']}{embedder}.")
        for sentence in filter(None, [job["findings"].get("method"), self._table.task.summary]):
            say(sentence)
        options = self._table.task.options
        if assumed := " ".join(self._table.task.assumed):
            may_choose = options.kind == "extract" and not options.locale
            advice = " --locale chooses the way." if may_choose else ""
            say(f"Assumed: {assumed}{advice}")
        if self._failures:
            same = f"The same {self._display.command}"
            if options.fresh:
                same += " without --fresh"
            for line in self._failures:
                say(line)
            say(f"{same} retries only these.{_REMEDIES.get(options.kind, '')}")
        if checker and done:
            for line in str(checker.report()).splitlines():
                say(line)
            if checker.examples_seen:
                say(f"{checker.examples_seen:,} rows are also examples, so they were not checked.")

    def _follow(self, client: Client) -> None:
        """Poll the job and show its progress until it is complete. Raise if it stops otherwise."""
        job = self._job
        if job["done"]:
            self._display.say(f"{job['done']:,} of {job['total']:,} rows are already done.")
        if job["wording"]:
            self._display.say(f"{job['wording']} --fresh asks every row in today's words.")
        troubled_since = None
        announced_wait = None
        begun = last_change = time.monotonic()
        with self._display.progress(job["done"], job["total"]) as progress:
            while job["status"] == "in_progress":
                left = job["total"] - job["done"] - job["failed"]
                may_end_soon = left <= _LAST_ROWS or time.monotonic() - begun < _FIRST_SECONDS
                time.sleep(_LAST_POLL_SECONDS if may_end_soon else _POLL_SECONDS)
                try:
                    self._job = job = client.get(f"{_JOBS}/{job['id']}")
                except MakewayError as error:
                    raise MakewayError(f"{str(error).rstrip('.')}. {self._go_on}") from None
                progress.show(job["done"] + job["failed"], job["failed"], job["stage"])
                if job["total"] - job["done"] - job["failed"] != left:
                    last_change = time.monotonic()
                elif time.monotonic() - last_change > PATIENCE_SECONDS:
                    waiting_for = job["waiting_for"]
                    if waiting_for not in (None, announced_wait):
                        announced_wait = waiting_for
                        self._display.say(f"Waiting for {waiting_for}")
                troubled_since = (troubled_since or time.monotonic()) if job["problem"] else None
                if troubled_since and time.monotonic() - troubled_since > 2:
                    raise MakewayError(f"{job['problem']} {self._go_on}")
        if job["status"] != "completed":
            raise MakewayError(f"Job {job['id']} is now {job['status']}. {self._go_on}")

    def _fetch_corrections(self, client: Client) -> None:
        reply = client.get(f"{_JOBS}/{self._job['id']}/corrections")
        for other in reply["elsewhere"]:
            self._display.say(
                f"Your corrections in {other} are for other labels or fields, so this output lacks "
                "them. To carry them over, press New job from this on the web page."
            )
        for name, position, *correction in reply["corrections"]:
            self.corrections.setdefault(name, {})[position] = Correction(*correction)

    def _results(self, client: Client) -> Iterator[Answered]:
        """Yield the results in row order, a page at a time, and note failures for the summary."""
        expected, sample = 0, self._table.sample
        while expected < self._job["total"]:
            page = client.get(f"{_JOBS}/{self._job['id']}/results?after={expected - 1}")["results"]
            if not page or page[-1][0] != expected + len(page) - 1:
                raise MakewayError(f"Another command has restarted this job. {self._go_on}")
            for position, cells, result in page:
                if "error" in result:
                    self._note_failure(sample[position] if sample else position, cells, result)
                elif "truncated" in result:
                    self._shortened += 1
            yield from page
            expected += len(page)

    def _note_failure(self, position: int, cells: list[Cell], result: Json) -> None:
        """Add a failed row to the summary, by its file if rows have files, else by its number."""
        layout, count = self._table.task.layout, len(self._failures)
        column = 0 if layout.has_documents else layout.image_column
        if column is None and not count:
            self._failures.append(f"The first failure is in row {position + 1}: {result['error']}")
        elif column is not None and count < _MOST_FILES_NAMED:
            self._failures.append(f"Failed: {as_text(cells[column])}: {result['error']}")
        elif column is not None and count == _MOST_FILES_NAMED:
            self._failures.append("The column `error` names the other failures.")
