"""Keep a model available, though its process may die, hang or be unloaded.

A supervisor restarts the process with a growing delay. Callers wait for a restart that is near.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Generic, NamedTuple, Protocol, TypeVar

from makeway.errors import ClosedError, CrashError, MakewayError, ModelError, UnavailableError
from makeway.machine.processes import how_it_ended
from makeway.protocol.backend import ModelInfo, Sink, State, Stats, check_length
from makeway.protocol.events import Done, Event
from makeway.protocol.request import Request
from makeway.workers.quarantine import CrashQuarantine

FIRST_BACKOFF, LONGEST_BACKOFF = 0.25, 30.0
_PATIENCE = 5.0
"""A request waits for a restart that is due within this many seconds, and is refused otherwise."""
_FROM_OUTSIDE = (-9, -15)
"""These are the exit statuses after SIGKILL and SIGTERM."""
MODEL_CHANGED = 75
"""The exit status of a process whose model file was overwritten."""

log = logging.getLogger("makeway.engine")


class ProcessExit(NamedTuple):
    how: str
    by_fault: bool
    """Whether a request may be to blame. After a kill from outside, no request is."""
    ours: bool = True
    """Whether makeway can restart the process, or must wait for its owner to do that."""

    @staticmethod
    def of(status: int) -> "ProcessExit":
        if status == MODEL_CHANGED:
            return ProcessExit("found its file overwritten", by_fault=False)
        return ProcessExit(how_it_ended(status), by_fault=status not in _FROM_OUTSIDE)


class Process(Protocol):
    """A model's process. One thread starts it, and calls `load`, `wait` and `end` in that order."""

    def load(self) -> ModelInfo: ...

    def wait(self) -> ProcessExit: ...

    def end(self, error: MakewayError) -> None: ...

    def kill(self) -> None: ...

    def generate(self, request: Request, sink: Sink) -> None: ...

    def tokenize(self, request: Request) -> list[int]: ...

    def detokenize(self, tokens: list[int]) -> str: ...

    def cancel(self, request_id: str) -> None: ...

    def stats(self) -> Stats: ...


AnyProcess = TypeVar("AnyProcess", bound=Process)


@dataclass(slots=True)
class ActiveRequest:
    request: Request
    isolated: bool
    answering: bool = False


class Supervisor(Generic[AnyProcess]):
    def __init__(
        self,
        info: ModelInfo,
        start: Callable[[], AnyProcess],
        on_request: Callable[[Request], None] = lambda _: None,
        *,
        has_siblings: bool = False,
        before_end: Callable[[AnyProcess], None] = lambda _: None,
        fall_back: Callable[[], bool] = lambda: False,
    ) -> None:
        """A model with sibling replicas refuses requests during a restart, so that they move.

        `fall_back` is called after a failed start, and says whether a simpler start is to follow.
        """
        self._has_siblings, self._before_end = has_siblings, before_end
        self.info = info
        self.process: AnyProcess | None = None
        """The process while it is ready for requests, and otherwise `None`."""
        self.requests: dict[str, ActiveRequest] = {}
        self.last_used = time.monotonic()
        self.restarts = 0
        self._start, self._on_request, self._fall_back = start, on_request, fall_back
        self._changed = threading.Condition()
        self._living: AnyProcess | None = None
        """The process from its start until its end, whether it is ready or not."""
        self._wanted = self._closed = False
        self._callers = self._failures_in_a_row = 0
        self._down = self._owner_waits = False
        self._restart_at = 0.0
        self._load_error: MakewayError | None = None
        self._quarantine = CrashQuarantine()
        # This thread lives as long as the model may, because Linux ends a child process with the
        # thread that started it.
        self._thread = threading.Thread(target=self._main, name="makeway-supervisor", daemon=True)
        self._thread.start()

    def preload(self) -> None:
        """Start loading without waiting. The caller must then call `load` to learn of a failure."""
        with self._changed:
            self._wanted = self._owner_waits = True
            self._changed.notify_all()

    def load(self) -> None:
        """Wait until the model is loaded.

        This is for the model's owner: a failure raises its real cause, which clients don't get.
        """
        self._owner_waits = True
        try:
            with self._running():
                return
        except UnavailableError as error:
            raise self._load_error or error from None
        finally:
            self._owner_waits = False

    def generate(self, request: Request, sink: Sink) -> None:
        self._quarantine.check(request)
        active = ActiveRequest(request, self._quarantine.isolate(request))
        try:
            with self._running() as process:
                check_length(request, self.info)
                self.requests[request.id] = active
                self._on_request(request)
                process.generate(request, partial(self._deliver, active, sink))
        except BaseException:
            self._forget(active)
            raise

    def tokenize(self, request: Request) -> list[int]:
        with self._running() as process:
            return process.tokenize(request)

    def detokenize(self, tokens: list[int]) -> str:
        with self._running() as process:
            return process.detokenize(tokens)

    def cancel(self, request_id: str) -> None:
        if process := self.process:
            process.cancel(request_id)

    def stats(self) -> Stats:
        process = self.process
        stats = process.stats() if process else Stats()
        return replace(stats, state=self.state, restarts=self.restarts)

    @property
    def state(self) -> State:
        if self.process:
            return "ready"
        if self._closed or not self._wanted:
            return "unloaded"
        return "restarting" if self._down else "loading"

    @property
    def is_idle(self) -> bool:
        return bool(self.process) and not (self.requests or self._callers)

    def unload(self) -> bool:
        """End the process if it is idle, and wait until its memory is free.

        Return whether it ended.
        """
        self._prepare_to_end()
        with self._changed:
            process = self.process
            if not (process and self.is_idle):
                return False
            self._wanted, self.process = False, None
            process.kill()
            self._changed.wait_for(lambda: self._living is not process)
            return True

    def _prepare_to_end(self) -> None:
        process = self.process
        requests = list(self.requests.values())
        if process and all(active.request.lane == "batch" for active in requests):
            self._before_end(process)

    def close(self) -> None:
        self._prepare_to_end()
        with self._changed:
            self._closed, self.process = True, None
            if self._living:
                self._living.kill()
            self._changed.notify_all()
        self._thread.join()

    @contextmanager
    def _running(self) -> Iterator[AnyProcess]:
        with self._changed:
            self._callers += 1
        try:
            yield self._wait_until_ready()
        finally:
            with self._changed:
                self._callers -= 1
                self.last_used = time.monotonic()

    def _wait_until_ready(self) -> AnyProcess:
        with self._changed:
            while not self.process:
                if self._closed:
                    raise ClosedError()
                if self._has_siblings and not self._owner_waits:
                    raise UnavailableError(f"A replica of {self.info.name} was just lost.")
                due = self._restart_at - time.monotonic()
                if due > _PATIENCE or (self._load_error and due > 0):
                    cause = "could not be loaded" if self._load_error else "keeps crashing"
                    raise UnavailableError(
                        f"{self.info.name} {cause}, and is tried again in {max(0, due):.0f} s. "
                        "See the server's log."
                    )
                if not self._wanted:
                    self._wanted = True
                    self._changed.notify_all()
                self._changed.wait()
            return self.process

    def _deliver(self, active: ActiveRequest, sink: Sink, event: Event) -> None:
        active.answering = True
        if isinstance(event, Done):
            self.last_used = time.monotonic()
            self._forget(active)
            if not event.error:
                self._failures_in_a_row = 0
                self._quarantine.clear(active.request)
        sink(event)

    def _forget(self, active: ActiveRequest) -> None:
        self.requests.pop(active.request.id, None)
        if active.isolated:
            self._quarantine.release()

    def _main(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._wanted or self._closed)
                if self._changed.wait_for(
                    lambda: self._closed, self._restart_at - time.monotonic()
                ):
                    return
            ending: MakewayError = ClosedError()
            try:
                ending = self._live() or ending
            except Exception as error:
                if self._closed or not self._fall_back():
                    self._note_load_error(error)
            try:
                if self._living:
                    self._living.end(ending)
            except Exception as error:  # This thread must live on, to start the next process.
                log.error("Can't clear up after the process of %s: %r", self.info.name, error)
            with self._changed:
                self._living = None
                self._changed.notify_all()

    def _live(self) -> CrashError | None:
        """Start a process, wait for its end, and return its requests' error if it crashed."""
        started = time.monotonic()
        process = self._living = self._start()
        if self._closed:
            return None
        self.info = info = process.load()
        seconds = time.monotonic() - started
        log.info("Loaded %s in %.1f s (%s, context %d).", info.name, seconds, info.device, info.ctx)
        with self._changed:
            if self._closed:
                return None
            self.process, self._load_error, self._down = process, None, False
            self.last_used = time.monotonic()
            self._changed.notify_all()
        try:
            process_exit = process.wait()
        except Exception as error:
            process_exit = ProcessExit(f"was lost ({type(error).__name__})", by_fault=False)
        with self._changed:
            if self.process is None:  # Unloaded or closed.
                return None
            self.process = None
            self.restarts += 1
            delay = self._back_off()
        if process_exit.by_fault:
            self._quarantine.blame([active.request for active in list(self.requests.values())])
        sequel = "is restarting" if process_exit.ours else "is being waited for"
        log.error(
            "The process of %s %s. Trying again in %g s.", self.info.name, process_exit.how, delay
        )
        return CrashError(f"The model's process {process_exit.how}, and {sequel}. Try again.")

    def _note_load_error(self, error: Exception) -> None:
        with self._changed:
            known = error if isinstance(error, MakewayError) else ModelError(repr(error))
            self._load_error = known
            silent = self._owner_waits or self._closed
            # A model that never ran is tried again only when a request comes.
            self._wanted = bool(self.restarts)
            self._back_off()
            self._changed.notify_all()
        if not silent:
            log.error("Can't load %s: %s", self.info.name, known)

    def _back_off(self) -> float:
        delay: float = min(FIRST_BACKOFF * 2 ** min(self._failures_in_a_row, 16), LONGEST_BACKOFF)
        self._failures_in_a_row += 1
        self._down, self._restart_at = True, time.monotonic() + delay
        return delay
