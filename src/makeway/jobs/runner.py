"""Feed the rows of a model's jobs to the batch lane, and store each result as it comes.

A file lock lets only one process run a model's jobs, so no row runs twice at once.
"""

import logging
import queue
import threading
import time
from collections import deque
from contextlib import ExitStack
from functools import partial

from filelock import FileLock, Timeout
from wakepy import keep

from makeway.errors import CrashError, MakewayError, ModelError, OverloadedError, UnavailableError
from makeway.jobs.active import FAILED_AFTER, RETRY_SECONDS, ActiveJob, RunningRow
from makeway.jobs.export import finalize
from makeway.jobs.rows import SKIPPED, Row
from makeway.jobs.store.answers import Answers, Finished
from makeway.jobs.store.job import Job
from makeway.jobs.store.jobs import JobStore
from makeway.jobs.store.memos import Memos
from makeway.jobs.tasks.base import Attempt
from makeway.jobs.tasks.choose import task_of
from makeway.jobs.tasks.preparation import Preparation, is_lost
from makeway.jobs.tasks.run import Models, Run, Translator
from makeway.machine.waiting import MAY_BE_SUSPENDED
from makeway.models.weights import is_known, sampled
from makeway.protocol.backend import Backend
from makeway.protocol.events import Done, Event

POLL_SECONDS = 0.5
"""How often the store is polled for changes by other processes, such as `makeway jobs cancel`."""
_DIGEST = "the model's files to be read once, which tells them from others."

log = logging.getLogger("makeway.jobs")


class JobRunner:
    """The thread that runs the jobs of one model, taking their rows round-robin."""

    def __init__(
        self, store: JobStore, backend: Backend, translator: Translator, models: Models
    ) -> None:
        self._models = models
        self._store = store
        self._backend = backend
        self._translator = translator
        # The rows in flight must fill the engine, but be few, so that round-robin is fair to jobs.
        self._window = 2 * backend.info.max_seqs
        self._active_jobs: dict[int, ActiveJob] = {}
        self._rotation: deque[ActiveJob] = deque()
        self._ended: queue.SimpleQueue[RunningRow | None] = queue.SimpleQueue()
        self._unsaved: dict[ActiveJob, list[Finished]] = {}
        self._refresh_at = self._fill_at = 0.0
        self._finalize_at: dict[str, float] = {}
        self._closing = False
        self._while_busy = ExitStack()
        """While there are jobs, this stack holds the model's lock and keeps the machine awake."""
        self.problem: str | None = None
        """Why jobs can't go on just now, as when the disk is full."""
        self.waiting_for: str | None = None
        """What a job of this model waits for before it can begin."""
        self._identified = backend.info
        """The model as it was when the active jobs were last matched with it."""
        self._thread = threading.Thread(target=self._main, name="makeway-jobs", daemon=True)
        self._thread.start()

    @property
    def busy(self) -> bool:
        return bool(self._active_jobs or self._unsaved or self.waiting_for == _DIGEST)

    def preparation_of(self, job: Job) -> Preparation | None:
        active = self._active_jobs.get(job.number)
        return active.preparation if active and active.run.job.run == job.run else None

    def wake(self) -> None:
        self._refresh_at = 0.0
        self._ended.put(None)

    def close(self) -> None:
        """Stop the runner. Rows in flight have no result yet, so they run again next time."""
        self._closing = True
        self.wake()
        self._thread.join()

    def _main(self) -> None:
        while True:
            closing = self._closing
            try:
                self._save()
                if closing:
                    break
                if time.monotonic() >= self._refresh_at:
                    self._refresh()
                if time.monotonic() >= self._fill_at:
                    self._fill()
                self.problem = None
            except Exception as error:  # Results wait in memory, and no new row starts.
                if str(error) != self.problem:
                    log.error("Jobs are held up: %s", error)
                self.problem = str(error)
                if closing:
                    break
                time.sleep(POLL_SECONDS)
            self._collect()
        self._keep_only({})

    def _refresh(self) -> None:
        """Read the active jobs from the store, and take the model's lock if any are to run here."""
        self._refresh_at = time.monotonic() + POLL_SECONDS
        active = self._store.active() if self._store.database.path.exists() else []
        for job in active:
            if job.status != "in_progress":
                self._finalize(job)
        self.waiting_for = None
        ours = self._jobs_for_this_model(active)
        try:
            if ours and not self._active_jobs:
                lock = self._store.database.folder / f"runner-{ours[0].model}.lock"
                self._while_busy.close()
                self._while_busy.enter_context(FileLock(lock).acquire(timeout=0))
                self._while_busy.enter_context(keep.running(on_fail="pass"))
        except Timeout:
            self.waiting_for = (
                f"another makeway process that runs this model's jobs. {MAY_BE_SUSPENDED}"
            )
            ours = []
        self._keep_only({job.number: job for job in ours})

    def _jobs_for_this_model(self, active: list[Job]) -> list[Job]:
        """Return the jobs in progress that are meant for exactly this model.

        Computing the exact fingerprint reads the model's files whole, so it is done only when a job
        matches the cheap, sampled fingerprint.
        """
        info = self._backend.info
        likely = [
            job
            for job in active
            if job.status == "in_progress" and sampled(job.model) == info.fingerprint
        ]
        if not likely:
            return []
        if not is_known(info):
            self.waiting_for = _DIGEST
            return []
        exact = self._store.identify(info).fingerprint
        self._identified = info
        if any(job.model == info.fingerprint != exact for job in likely):
            likely = self._store.active()  # `identify` has renamed an older job's model.
        return [job for job in likely if job.status == "in_progress" and job.model == exact]

    def _finalize(self, job: Job) -> None:
        """End a job. A failure, as on a full disk, is retried later and holds up no other job."""
        if time.monotonic() >= self._finalize_at.get(job.id, 0):
            try:
                finalize(self._store, job)
            except MakewayError as error:
                log.error("%s can't end yet: %s", job.id, error)
                self._finalize_at[job.id] = time.monotonic() + RETRY_SECONDS

    def _keep_only(self, jobs: dict[int, Job]) -> None:
        """Make `jobs` the active jobs: drop all others, and begin any that are new or restarted."""
        for number, known_job in list(self._active_jobs.items()):
            # After a reload, a job begins afresh with the rows that have no result.
            if number not in jobs or not self._is_same_model(known_job):
                known_job.abandon()
                self._active_jobs.pop(number).cancel_rows()
        for number, job in jobs.items():
            active = self._active_jobs.get(number)
            run = Run(job, self._store, self._backend, self._translator, self._models, self.wake)
            if active is None:
                for other in self._active_jobs.values():
                    other.withdraw_beyond_share()
                self._active_jobs[number] = ActiveJob(run, task_of(job), self._identified)
                self._active_jobs[number].begin(run)
            elif active.run.job.run != job.run or active.wants_another_try:
                active.begin(run)  # After a resume, rows that were passed may be open again.
        known = [active for active in self._rotation if active in self._active_jobs.values()]
        self._rotation = deque(
            [*(active for active in self._active_jobs.values() if active not in known), *known]
        )
        if not jobs:
            self._while_busy.close()

    def _fill(self) -> None:
        """Start rows, round-robin among the jobs, until the window of rows in flight is full."""
        active_jobs = self._active_jobs.values()
        room = self._window - sum(len(active.in_flight) for active in active_jobs)
        # A row that is suspected of crashing the model runs alone.
        if any(
            active.is_suspect(row)
            for active in active_jobs
            if active.crashes
            for row in active.in_flight
        ):
            return
        is_shared = sum(not active.is_held_up for active in active_jobs) > 1
        passed_over = 0
        while room > 0 and len(self._rotation) > passed_over:
            active = self._rotation[0]
            if is_shared and active.has_its_share:
                passed_over += 1
                self._rotation.rotate(-1)
                continue
            if not (active.rows or self._read_page(active)):
                self._rotation.popleft()
                continue
            alone = active.is_suspect(active.rows[0].position)
            if (alone and room < self._window) or not self._start_row(active, active.rows[0]):
                return
            active.rows.popleft()
            room = 0 if alone else room - 1
            passed_over = 0
            self._rotation.rotate(-1)

    def _read_page(self, active: ActiveJob) -> bool:
        """Queue more of a job's rows, and return whether any row is waiting."""
        if active.preparation and not active.preparation.is_done:
            active.rows += active.preparation.take_rows()
            return bool(active.rows)
        page = Answers(self._store, active.run.job).open_rows(active.read_up_to)
        if page:
            active.read_up_to = page[-1].position
            # A row that is in flight now could finish before it is reached, and then run twice.
            waiting = [row for row in page if row.position not in active.in_flight]
            active.rows += sorted(waiting, key=active.task.prefix)
        return bool(active.rows) or (bool(page) and self._read_page(active))

    def _start_row(self, active: ActiveJob, row: Row) -> bool:
        """Send a row's requests. Return false if the engine can take no more just now."""
        running = None
        try:
            if active.crashes[row.position] >= FAILED_AFTER:
                raise ModelError(f"This row crashed the model's process {FAILED_AFTER} times.")
            attempt = active.further.pop(row.position, None) or active.task.begin(row, active.run)
            if not attempt:
                self._finish(active, Finished(row, False, SKIPPED))
                return True
            running = RunningRow(active, row, attempt, len(attempt.requests))
            if not attempt.requests:
                self._ended.put(running)
            for index, request in enumerate(attempt.requests):
                active.run.send(request, partial(self._deliver, running, index))
        except Exception as error:
            if running:
                running.cancel()
            if isinstance(error, CrashError):
                active.crashes[row.position] += 1
            elif isinstance(error, UnavailableError):
                raise
            if isinstance(error, OverloadedError | CrashError):
                return False
            self._finish(active, Finished(row, True, active.task.failure(error, active.run)))
        else:
            active.in_flight[row.position] = running
        return True

    def _deliver(self, running: RunningRow, index: int, event: Event) -> None:
        """Take an event on the back end's thread. Wake the runner only when a whole row is done."""
        running.attempt.answers[index].add(event)
        running.begun.add(index)
        if isinstance(event, Done):
            running.open -= 1
            if not running.open:
                self._ended.put(running)

    def _collect(self) -> None:
        """Wait briefly for rows to end, and handle all that have ended."""
        try:
            ended = [self._ended.get(timeout=0 if self._unsaved else POLL_SECONDS)]
        except queue.Empty:
            return
        while not self._ended.empty():
            ended.append(self._ended.get())
        for running in filter(None, ended):
            self._end_row(running)

    def _end_row(self, running: RunningRow) -> None:
        active, row = running.active, running.row
        if active.in_flight.get(row.position) is not running:  # The runner has cancelled the row.
            return
        del active.in_flight[row.position]
        endings = [answer.done for answer in running.attempt.answers]
        crashed = any(isinstance(done.error, UnavailableError) for done in endings)
        if any(map(is_lost, endings)):
            if crashed:
                active.crashes[row.position] += 1
            else:
                self._fill_at = time.monotonic() + POLL_SECONDS
            self._put_back(active, row)
        # A model that was reloaded may come from a file that was replaced.
        elif self._is_same_model(active):
            outcome = _outcome(running)
            if isinstance(outcome, Attempt) or not outcome.failed:
                active.unsaved_memos |= running.attempt.memos()
            if isinstance(outcome, Attempt):
                self._unsaved.setdefault(active, [])  # Save the memos before the row ends.
                active.further[row.position] = outcome
                self._put_back(active, row)
            else:
                self._finish(active, outcome)

    def _put_back(self, active: ActiveJob, row: Row) -> None:
        active.rows.appendleft(row)
        if active not in self._rotation and active in self._active_jobs.values():
            self._rotation.append(active)

    def _is_same_model(self, active: ActiveJob) -> bool:
        then, now = active.model, self._backend.info
        return (then.fingerprint, then.files, then.weights) == (
            now.fingerprint,
            now.files,
            now.weights,
        )

    def _finish(self, active: ActiveJob, finished: Finished) -> None:
        active.crashes.pop(finished.row.position, None)
        self._unsaved.setdefault(active, []).append(finished)

    def _save(self) -> None:
        """Commit the results and memos that wait in memory."""
        for active, finished in list(self._unsaved.items()):
            Memos(self._store, active.run.job).keep(active.unsaved_memos)
            active.unsaved_memos.clear()
            if finished:
                Answers(self._store, active.run.job).record(finished)
            del self._unsaved[active]
            if active.preparation:
                active.preparation.deliver(finished)
            if not any(job.in_flight or job.rows for job in self._active_jobs.values()):
                self._refresh_at = 0.0  # A batch may be ready for its output files.


def _outcome(running: RunningRow) -> Finished | Attempt:
    """Return the row's result, or the next attempt if the task needs more requests."""
    try:
        for answer in running.attempt.answers:
            if answer.done.error:
                raise answer.done.error
        result = running.attempt.result()
        if isinstance(result, Attempt):
            return result
        return Finished(running.row, "error" in result, result)
    except Exception as error:
        return Finished(running.row, True, running.active.task.failure(error, running.active.run))
