"""The engine's thread, which plans a step, runs it and commits it, over and over.

Only this thread touches the scheduler and the runner. Every request that it takes gets exactly one
`Done`, even if the thread fails.
"""

import logging
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial

from makeway.core.embedding import EmbeddingScheduler
from makeway.core.plan import Capabilities, Outcome, Plan, Runner
from makeway.core.scheduler import Scheduler
from makeway.core.sequence import Sequence
from makeway.engine.disk_cache import DiskCache
from makeway.engine.request_state import RequestState, Stopwatch
from makeway.engine.warm_start import BLOCK, WarmStart
from makeway.errors import (
    ClosedError,
    InvalidAnswerError,
    MakewayError,
    ModelChangedError,
    ModelError,
    UnavailableError,
)
from makeway.protocol.backend import Sink, Stats
from makeway.protocol.events import Event, FirstToken, Restart
from makeway.protocol.request import LANES, Lane
from makeway.protocol.settings import EngineSettings

FRAME = 0.07
"""Seconds. A lone stream is sent this often at most: each sending takes a core from the step."""

_PATIENCE, _DISK_POLL = 10, 0.005

Action = Callable[[], None]

log = logging.getLogger("makeway.engine")


class EngineLoop:
    """Steps hold no lock: other threads post messages, and read counts up to a step old."""

    def __init__(
        self,
        create_runner: Callable[[], Runner],
        create_scheduler: Callable[[Capabilities], Scheduler | EmbeddingScheduler],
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
        self._settling: list[Future[int]] = []
        self._flush, self._check_weights = flush, check_weights
        # A SimpleQueue may be used from a finalizer, as when a stream is dropped.
        self._inbox: queue.SimpleQueue[RequestState | Action | None] = queue.SimpleQueue()
        self._requests: dict[str, RequestState] = {}
        self._chats: dict[str, RequestState] = {}
        self._news: dict[str, RequestState] = {}
        """Streams whose text goes with the next sending."""
        self._busy_seconds: dict[Lane, float] = dict.fromkeys(LANES, 0.0)
        self._gather_until = 0.0
        self._held = self._ended_since_sent = False
        self._sent = 0.0
        self._turn: tuple[bool, Callable[[bool], None]] | None = None
        self._stopped: ModelError | None = None
        self._posting = threading.Lock()
        self.steps = 0
        """Odd while a step runs. One odd number for minutes means that the step hangs."""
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

    def queued(self, lane: Lane) -> int:
        return self._scheduler.queued(lane)

    def submit(self, sequence: Sequence, sink: Sink, submitted: float, *, streamed: bool) -> None:
        limit = self._settings.time_limit(sequence.output.timeout)
        state = RequestState(sequence, sink, submitted, limit, streamed)
        if self._warm and (chain := self._warm.find(sequence)):
            in_memory = self._ask(partial(self._tell_cached, sequence), urgent=True)
            if in_memory + BLOCK < chain[-1].end:
                state.stored = self._warm.read(chain)
        self._post(state, urgent=sequence.lane == "interactive")

    def settle(self) -> None:
        """Wait until what belongs on the disk is there, but not for long."""
        if self._warm:
            with suppress(ModelError):
                self._ask(self._settling.append, urgent=False)

    def _post(self, message: RequestState | Action, *, urgent: bool) -> None:
        with self._posting:
            if self._stopped:
                raise self._stopped
            self._inbox.put(message)
        if urgent:
            self._runner.set_abort(True)

    def _ask(self, question: Callable[[Future[int]], None], *, urgent: bool) -> int:
        answer: Future[int] = Future()
        self._post(lambda: question(answer), urgent=urgent)
        with suppress(TimeoutError):
            return answer.result(_PATIENCE)
        return 0

    def _tell_cached(self, sequence: Sequence, answer: Future[int]) -> None:
        assert isinstance(self._scheduler, Scheduler)
        answer.set_result(self._scheduler.kv.find_hit(sequence).length)

    def cancel(self, request_id: str) -> None:
        self._inbox.put(partial(self._cancel, request_id))

    def hold(self, held: bool) -> None:
        """While held, the engine steps only when it is given a turn: another model has work."""
        self._inbox.put(partial(self._set_held, held))
        if held:
            self._runner.set_abort(True)

    def take_turn(self, short: bool, when_done: Callable[[bool], None]) -> None:
        """`when_done` is told whether the step was completed."""
        self._inbox.put(partial(setattr, self, "_turn", (short, when_done)))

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
        create_scheduler: Callable[[Capabilities], Scheduler | EmbeddingScheduler],
        ready: Future[None],
    ) -> None:
        try:
            self._runner = create_runner()
        except Exception as error:
            ready.set_exception(error)
            return
        self._scheduler = create_scheduler(self._runner.capabilities)
        if self._disk and self._runner.capabilities.can_save:
            self._warm = WarmStart(self._disk, self._runner.capabilities)
        ready.set_result(None)
        reason: UnavailableError = ClosedError()
        try:
            while self._read_inbox():
                turn, self._turn = self._turn, None
                self.steps += 1
                started = time.perf_counter()
                completed = self._step(short=bool(turn and turn[0]))
                self.steps += 1
                if turn:
                    turn[1](completed)
                if turn or not self._events_can_wait(time.perf_counter() - started):
                    self._send()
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
        watch, completed, outcome = Stopwatch(), False, None
        plan = self._scheduler.plan(short=short)
        carried = [self._requests[sequence.id] for sequence in self._scheduler.step]
        for state in carried:
            state.started = state.started or watch.started
        try:
            outcome = self._run(plan)
        except Exception as error:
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
            state = self._requests[sequence.id]
            if sequence.output.finished or not state.first_token:
                self._report(state)
            elif state.streamed or sequence.output.has_scores:
                self._news[sequence.id] = state
        self._charge(watch.read(), carried)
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

    def _events_can_wait(self, step_seconds: float) -> bool:
        """Whether a lone stream's events may be sent with the next step's, within one frame."""
        if len(self._requests) != 1 or self._ended_since_sent:
            return False
        (state,) = self._requests.values()
        has_begun = bool(state.first_token and state.first_token < self._sent)
        return has_begun and time.perf_counter() + step_seconds < self._sent + FRAME

    def _send(self) -> None:
        for state in list(self._news.values()):
            self._report(state)
        self._sent, self._ended_since_sent = time.perf_counter(), False
        self._flush()

    def _charge(self, seconds: float, carried: list[RequestState]) -> None:
        """Count a step against the time limits of all chats, and of the batch rows in it."""
        if carried:
            self._busy_seconds[carried[0].sequence.lane] += seconds
        rows = [state for state in carried if state.sequence.lane == "batch"]
        for state in [*self._chats.values(), *rows]:
            state.time_left -= seconds
            if state.time_left <= 0 and not state.sequence.output.finished:
                self._scheduler.remove(state.sequence)
                state.sequence.output.cut_off("timeout")
                self._report(state)

    def _read_inbox(self) -> bool:
        """Wait until a step is due. Returns whether to go on."""
        while True:
            # Cleared before looking, so that a chat is either seen here or aborts the next step.
            self._runner.set_abort(False)
            patience = self._patience()
            if patience == 0 and self._inbox.empty():
                return True
            try:
                message = self._inbox.get(timeout=patience)
            except queue.Empty:
                continue
            if message is None:
                return False
            self._send()  # The next step may be long, or may not come.
            if isinstance(message, RequestState):
                self._add(message)
            else:
                message()

    def _patience(self) -> float | None:
        """Seconds until the next step, or `None` if that depends on the inbox."""
        if self._turn:
            return 0
        is_held = self._held and bool(self._requests or not self._settling)
        is_writing = not is_held and self._plan_writing()
        if is_held or self._scheduler.idle:
            return _DISK_POLL if is_writing else None
        if self._chats or self._scheduler.queued("batch") >= self._settings.seqs_in_step:
            self._gather_until = 0
        return max(0, self._gather_until - time.monotonic())

    def _plan_writing(self) -> bool:
        """Returns whether more is still to reach the disk."""
        if not (self._warm and isinstance(self._scheduler, Scheduler)) or self._chats:
            return False
        if self._inbox.empty():
            self._warm.plan(self._scheduler.kv)
        is_busy = self._warm.is_busy
        while self._settling and not is_busy:
            self._settling.pop().set_result(0)
        return is_busy

    def _add(self, state: RequestState) -> None:
        if not self._requests:
            self._gather_until = time.monotonic() + self._settings.batch_wait
        self._requests[state.sequence.id] = state
        if state.sequence.lane == "interactive":
            self._chats[state.sequence.id] = state
        if state.stored and isinstance(self._scheduler, Scheduler):
            state.sequence.saved = self._scheduler.kv.host.adopt(state.sequence.key, state.stored)
            state.stored = None
        self._scheduler.add(state.sequence)

    def _cancel(self, request_id: str) -> None:
        if state := self._requests.get(request_id):
            self._scheduler.remove(state.sequence)
            state.sequence.output.finish("cancelled")
            self._report(state)
            self._send()

    def _set_held(self, held: bool) -> None:
        self._held = held
        if held:
            self._scheduler.pause_batch()

    def _report(self, state: RequestState) -> None:
        output = state.sequence.output
        self._news.pop(state.sequence.id, None)
        pieces: list[Event] = [*output.take_pieces()]
        if output.count and not state.first_token:
            state.first_token = time.perf_counter()
            pieces = pieces or [FirstToken()]
        for piece in pieces:
            state.sink(piece)
        if isinstance(output.error, InvalidAnswerError) and self._try_again(state):
            state.sink(Restart())
        elif output.finished:
            del self._requests[state.sequence.id]
            self._chats.pop(state.sequence.id, None)
            if self._warm:
                self._warm.note(state.sequence)
            state.sink(state.done())
            self._ended_since_sent = True

    def _try_again(self, state: RequestState) -> bool:
        if state.sequence.again is None or state.time_left <= 0:
            return False
        try:
            state.sequence = state.sequence.again()
        except MakewayError:
            return False
        self._scheduler.add(state.sequence)
        return True

    def _end_all(self, error: ModelError) -> None:
        with self._posting:
            self._stopped = error
        while not self._inbox.empty():
            if isinstance(message := self._inbox.get(), RequestState):
                self._requests[message.sequence.id] = message
        for state in list(self._requests.values()):
            state.sequence.output.fail(error)
            self._report(state)
        self._flush()
