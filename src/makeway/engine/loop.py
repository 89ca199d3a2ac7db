"""Run the engine's thread, which plans a step, runs it and commits it, over and over.

Only this thread touches the scheduler and the runner. If the thread fails, its requests fail too.
"""

import logging
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from makeway.core.plan import Capabilities, Outcome, Plan, Runner
from makeway.core.scheduler import Scheduler
from makeway.core.sequence import Sequence
from makeway.engine.disk_cache import DiskCache
from makeway.engine.requests import OpenRequests, RequestState, Stopwatch
from makeway.engine.warm_start import Parts, WarmStart
from makeway.errors import ClosedError, ModelChangedError, ModelError, UnavailableError
from makeway.protocol.backend import Sink, Stats
from makeway.protocol.request import LANES, Lane
from makeway.protocol.settings import EngineSettings

_DISK_POLL = 0.005

Action = Callable[[], None]

log = logging.getLogger("makeway.engine")


class _TimeSlice(NamedTuple):
    short: bool
    when_done: Callable[[bool], None]


class EngineLoop:
    """Steps hold no lock. Other threads post messages, and read counts that may be a step old."""

    def __init__(
        self,
        create_runner: Callable[[], Runner],
        create_scheduler: Callable[[Capabilities], Scheduler],
        settings: EngineSettings,
        flush: Action = lambda: None,
        check_weights: Action = lambda: None,
        disk: DiskCache | None = None,
    ) -> None:
        """`flush` is called after each round of events, so that they can be sent together.

        `check_weights` is called before a step's logits are used. Its error stops the engine.
        """
        self._settings, self._disk = settings, disk
        self._warm: WarmStart | None = None
        self._flush, self._check_weights = flush, check_weights
        # A SimpleQueue may be used from a finalizer, as when a stream is dropped.
        self._inbox: queue.SimpleQueue[tuple[RequestState, Parts] | Action | None] = (
            queue.SimpleQueue()
        )
        self._busy_seconds: dict[Lane, float] = dict.fromkeys(LANES, 0.0)
        self._gather_until = 0.0
        """Batch work waits until this time, so that more requests can join its first step."""
        self._held = self._was_draft_step = False
        self._time_slice: _TimeSlice | None = None
        self._stopped: ModelError | None = None
        self._posting = threading.Lock()
        self.steps = 0
        """This count is odd while a step runs. One odd value for minutes means a hung step."""
        ready: Future[None] = Future()
        self._thread = threading.Thread(
            target=self._main,
            args=(create_runner, create_scheduler, ready),
            name="makeway-engine",
            daemon=True,
        )
        self._thread.start()
        try:
            ready.result()
        except BaseException:
            self.close()
            raise

    @property
    def capabilities(self) -> Capabilities:
        return self._runner.capabilities

    def queued(self, lane: Lane) -> int:
        return self._scheduler.queued(lane)

    def submit(self, sequence: Sequence, sink: Sink, submitted: float, *, streamed: bool) -> None:
        limit = self._settings.time_limit(sequence.output.timeout)
        state = RequestState(sequence, sink, submitted, limit, streamed)
        stored = self._warm.read(sequence) if self._warm else []
        self._post((state, stored), sequence.lane == "interactive")

    def settle(self) -> None:
        """Wait a while for the disk cache to be written."""
        if self._warm:
            self._warm.settle()

    def _post(self, message: tuple[RequestState, Parts] | Action, urgent: bool) -> None:
        with self._posting:
            if self._stopped:
                raise self._stopped
            self._inbox.put(message)
        if urgent:
            self._runner.set_abort(True)

    def cancel(self, request_id: str) -> None:
        self._inbox.put(partial(self._requests.cancel, request_id))

    def hold(self, held: bool) -> None:
        """While held, the engine steps only in its time slices, because another model has work."""
        self._inbox.put(partial(self._set_held, held))
        if held:
            self._runner.set_abort(True)

    def take_time_slice(self, short: bool, when_done: Callable[[bool], None]) -> None:
        """Give a held engine a time slice: one step, and any draft model's steps before it.

        With `short`, chats on another model are waiting. `when_done` is told whether the step was
        completed.
        """
        self._inbox.put(partial(setattr, self, "_time_slice", _TimeSlice(short, when_done)))

    def stats(self) -> Stats:
        return replace(self._scheduler.stats(), busy_seconds=dict(self._busy_seconds))

    def close(self) -> None:
        self._inbox.put(None)
        self._thread.join()

    @property
    def stopped_by(self) -> ModelError | None:
        return self._stopped

    @property
    def is_current_thread(self) -> bool:
        return threading.current_thread() is self._thread

    def _main(
        self,
        create_runner: Callable[[], Runner],
        create_scheduler: Callable[[Capabilities], Scheduler],
        ready: Future[None],
    ) -> None:
        try:
            self._runner = create_runner()
        except Exception as error:
            ready.set_exception(error)
            return
        try:
            self._scheduler = create_scheduler(self._runner.capabilities)
            if self._disk and self._scheduler.kv and self._runner.capabilities.can_save:
                self._warm = WarmStart(
                    self._disk, self._runner.capabilities, self._scheduler.kv, self._post
                )
        except Exception as error:
            self._runner.close()
            ready.set_exception(error)
            return
        on_end = self._warm.note if self._warm else lambda _: None
        self._requests = OpenRequests(self._scheduler, self._flush, on_end)
        ready.set_result(None)
        reason: UnavailableError = ClosedError()
        try:
            while self._read_inbox():
                time_slice, self._time_slice = self._time_slice, None
                self.steps += 1
                started = time.perf_counter()
                completed = self._step(short=bool(time_slice and time_slice.short))
                self.steps += 1
                if time_slice and self._was_draft_step:
                    # Another model's step between any two guesses would cost more than they save.
                    self._time_slice = time_slice
                elif time_slice:
                    time_slice.when_done(completed)
                if time_slice or not self._requests.can_wait(time.perf_counter() - started):
                    self._requests.send()
        except ModelChangedError as error:
            log.error("%s", error)
            reason = error
        except Exception as error:
            log.exception("The engine stopped.")
            reason = UnavailableError(f"The engine stopped after an internal error: {error!r}")
        finally:
            self._end_all(reason)
            if self._warm:
                self._warm.close()
            self._runner.close()

    def _step(self, *, short: bool) -> bool:
        """Plan, run and commit one step. Return whether the step was completed."""
        watch = Stopwatch()
        completed, outcome = False, None
        plan = self._scheduler.plan(short=short)
        self._was_draft_step = bool(plan.for_draft_model)
        carried = [self._requests.all[sequence.id] for sequence in self._scheduler.step]
        for state in carried:
            state.started = state.started or watch.started
        try:
            outcome = self._run(plan)
        except Exception as error:
            if plan.for_draft_model:
                log.warning("The draft model failed, so answers go on without it: %s", error)
            else:
                log.warning("A step failed, so its requests run again one by one: %s", error)
            self._runner.reset()
            advanced = self._scheduler.recover(error)
        else:
            self._check_weights()
            completed = outcome.logits is not None or plan.encode_for is not None
            advanced = self._scheduler.commit(outcome)
        if self._warm:
            self._warm.commit(outcome)
        for sequence in advanced:
            self._requests.note_output(sequence)
        seconds = watch.read()
        if carried:
            self._busy_seconds[carried[0].sequence.lane] += seconds
        self._requests.charge(seconds, carried)
        return completed

    def _run(self, plan: Plan) -> Outcome:
        if plan.time_limit is None:
            return self._runner.run(plan)
        timer = threading.Timer(plan.time_limit, self._runner.set_abort, [True])
        timer.start()
        try:
            return self._runner.run(plan)
        finally:
            timer.cancel()

    def _read_inbox(self) -> bool:
        """Handle messages until a step is due. Return false if the engine was closed."""
        while True:
            # Cleared before looking, so that a chat is either seen here or aborts the next step.
            self._runner.set_abort(False)
            timeout = self._seconds_until_step()
            if timeout == 0 and self._inbox.empty():
                return True
            try:
                message = self._inbox.get(timeout=timeout)
            except queue.Empty:
                continue
            if message is None:
                return False
            self._requests.send()  # The next step may be long, or may not come.
            if isinstance(message, tuple):
                self._add(*message)
            else:
                message()
            del message  # A prefix that was read from the disk is large.

    def _seconds_until_step(self) -> float | None:
        """Return the seconds until the next step, or `None` to wait for a message."""
        if self._time_slice:
            return 0
        warm, has_chats = self._warm, bool(self._requests.chats)
        # A model that is being unloaded may write its cache, though another model has work.
        only_writes_cache = bool(warm and warm.settling) and not self._requests.all
        is_held = self._held and not only_writes_cache
        is_writing = warm and not (is_held or has_chats) and warm.plan(may_copy=self._inbox.empty())
        if is_held or self._scheduler.idle:
            return _DISK_POLL if is_writing else None
        if has_chats or self._scheduler.queued("batch") >= self._settings.seqs_in_step:
            self._gather_until = 0
        return max(0, self._gather_until - time.monotonic())

    def _add(self, state: RequestState, stored: Parts) -> None:
        if not self._requests.all:
            self._gather_until = time.monotonic() + self._settings.batch_wait
        if stored and self._warm:
            self._warm.adopt(state.sequence, stored)
        self._requests.add(state)

    def _set_held(self, held: bool) -> None:
        self._held = held
        if held:
            self._scheduler.pause_batch()

    def _end_all(self, error: ModelError) -> None:
        with self._posting:
            self._stopped = error
        while not self._inbox.empty():
            if isinstance(message := self._inbox.get(), tuple):
                self._requests.all[message[0].sequence.id] = message[0]
        self._requests.fail_all(error)
