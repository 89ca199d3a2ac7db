"""The engine's thread: plan, run, commit."""

import logging
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass

from makeway.core.plan import Runner
from makeway.core.scheduler import Scheduler
from makeway.core.sequence import Sequence
from makeway.errors import ModelError, OverloadedError
from makeway.machine import peak_memory
from makeway.protocol.backend import Sink, Stats
from makeway.protocol.events import Done, Metrics
from makeway.protocol.settings import EngineSettings

MAX_QUEUED = 4096
"""Requests in each lane that wait to start."""

log = logging.getLogger("makeway.engine")


@dataclass(slots=True)
class _Ticket:
    sequence: Sequence
    sink: Sink
    submitted: float
    started: float | None = None
    first_token: float | None = None

    def done(self) -> Done:
        now, sequence, writer = time.perf_counter(), self.sequence, self.sequence.writer
        started = self.started or now
        metrics = Metrics(
            queue_time=started - self.submitted,
            generation_time=now - started,
            tokens=writer.count,
            tps=writer.count / (now - started) if writer.count else 0.0,
            prompt_tokens=writer.prompt_tokens,
            cached_tokens=min(sequence.cached_tokens, writer.prompt_tokens),
            ttft=(self.first_token or now) - self.submitted,
            preemptions=sequence.preemptions,
            peak_rss_bytes=peak_memory(),
        )
        reason = writer.finished or "error"
        return Done(reason, writer.stop_reason, metrics, writer.error, writer.reasoning_count)


class EngineLoop:
    """Other threads only post messages, so neither the scheduler nor the runner needs a lock."""

    def __init__(
        self, create_runner: Callable[[], Runner], settings: EngineSettings, host_budget: int
    ) -> None:
        self._settings = settings
        # A SimpleQueue may be used from a finalizer, as when a stream is dropped.
        self._inbox: queue.SimpleQueue[_Ticket | str | None] = queue.SimpleQueue()
        self._tickets: dict[str, _Ticket] = {}
        self._stopped: ModelError | None = None
        self._posting = threading.Lock()
        ready: Future[None] = Future()
        self._thread = threading.Thread(
            target=self._main,
            args=(create_runner, host_budget, ready),
            name="makeway-engine",
            daemon=True,
        )
        self._thread.start()
        try:
            ready.result()
        except BaseException:
            self.close()
            raise

    def submit(self, sequence: Sequence, sink: Sink, submitted: float) -> None:
        if self._scheduler.queued(sequence.lane) >= MAX_QUEUED:
            raise OverloadedError(f"{MAX_QUEUED} {sequence.lane} requests are already waiting.")
        with self._posting:
            if self._stopped:
                raise self._stopped
            self._inbox.put(_Ticket(sequence, sink, submitted))
        if sequence.lane == "interactive":
            self._runner.set_abort(True)

    def cancel(self, request_id: str) -> None:
        self._inbox.put(request_id)

    def stats(self) -> Stats:
        return self._scheduler.stats()

    def close(self) -> None:
        self._inbox.put(None)
        self._thread.join()

    @property
    def is_current_thread(self) -> bool:
        return threading.current_thread() is self._thread

    def _main(
        self, create_runner: Callable[[], Runner], host_budget: int, ready: Future[None]
    ) -> None:
        try:
            self._runner = create_runner()
        except Exception as error:
            ready.set_exception(error)
            return
        self._scheduler = Scheduler(
            self._runner.traits, self._settings.max_seqs, self._settings.batch_share, host_budget
        )
        ready.set_result(None)
        reason = "The engine is closed."
        try:
            while self._read_inbox():
                self._step()
        except Exception as error:
            log.exception("The engine stopped.")
            reason = f"The engine stopped after an internal error: {error!r}"
        finally:
            self._end_all(ModelError(reason))
            self._runner.close()

    def _step(self) -> None:
        plan = self._scheduler.plan()
        now = time.perf_counter()
        for sequence in self._scheduler.step:
            ticket = self._tickets[sequence.id]
            ticket.started = ticket.started or now
        try:
            outcome = self._runner.run(plan)
        except Exception as error:
            log.warning("A step failed, so its requests run again one by one: %s", error)
            self._runner.reset()
            advanced = self._scheduler.recover(error)
        else:
            advanced = self._scheduler.commit(outcome)
        for sequence in advanced:
            self._report(self._tickets[sequence.id])

    def _read_inbox(self) -> bool:
        """Wait for work, if there is none. Returns whether to go on."""
        gather_until = 0.0
        while True:
            # Cleared before looking, so that a chat is either seen here or aborts the next step.
            self._runner.set_abort(False)
            idle = self._scheduler.idle
            patience = gather_until - time.monotonic() if self._may_gather(gather_until) else 0
            if not idle and patience <= 0 and self._inbox.empty():
                return True
            try:
                message = self._inbox.get(timeout=None if idle else max(0, patience))
            except queue.Empty:
                continue
            if message is None:
                return False
            if isinstance(message, str):
                self._cancel(message)
                continue
            if not self._tickets and self._settings.batch_wait:
                gather_until = time.monotonic() + self._settings.batch_wait
            self._tickets[message.sequence.id] = message
            self._scheduler.add(message.sequence)

    def _may_gather(self, until: float) -> bool:
        queued = self._scheduler.queued
        return (
            bool(until) and not queued("interactive") and queued("batch") < self._settings.max_seqs
        )

    def _cancel(self, request_id: str) -> None:
        if ticket := self._tickets.get(request_id):
            self._scheduler.remove(ticket.sequence)
            ticket.sequence.writer.finish("cancelled")
            self._report(ticket)

    def _report(self, ticket: _Ticket) -> None:
        writer = ticket.sequence.writer
        if writer.count and not ticket.first_token:
            ticket.first_token = time.perf_counter()
        for piece in writer.take_pieces():
            ticket.sink(piece)
        if writer.finished:
            del self._tickets[ticket.sequence.id]
            ticket.sink(ticket.done())

    def _end_all(self, error: ModelError) -> None:
        with self._posting:
            self._stopped = error
        while not self._inbox.empty():
            if isinstance(message := self._inbox.get(), _Ticket):
                self._tickets[message.sequence.id] = message
        for ticket in list(self._tickets.values()):
            ticket.sequence.writer.fail(error)
            self._report(ticket)
