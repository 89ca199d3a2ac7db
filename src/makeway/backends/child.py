"""A model that runs in a child process, for as long as that process lives."""

import logging
import os
import queue
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from itertools import count
from typing import IO, Any, cast

import psutil

from makeway.backends.fit import ModelFile
from makeway.backends.pipe import Pipe
from makeway.backends.supervisor import Death
from makeway.errors import MakewayError, ModelError, UnavailableError
from makeway.machine.processes import how_it_ended
from makeway.protocol.backend import ModelInfo, Sink, Stats
from makeway.protocol.events import Done, Event
from makeway.protocol.request import Request

PULSE_SECONDS = 1.0
SILENT_PULSES = 20
"""Pulses are counted, and not timed, so that a machine's sleep doesn't look like a hang."""
STUCK_PULSES = 300
"""For one step or one prompt. Generous, because weights may have to come from the disk."""
_LOADING_SECONDS = 1800
_STATS_SECONDS = 0.2
_FROM_OUTSIDE = (-9, -15)

log = logging.getLogger("makeway.engine")


class Child:
    def __init__(self, file: ModelFile, free_memory: int) -> None:
        self._arguments = file, free_memory
        self._process = process = subprocess.Popen(
            [sys.executable, "-P", "-m", "makeway.backends.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            # ggml would start a debugger, and OpenBLAS a team of threads that nothing uses.
            env={"GGML_NO_BACKTRACE": "1", "OPENBLAS_NUM_THREADS": "1", **os.environ},
            start_new_session=True,  # Ctrl-C is for the server, which lets requests finish.
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        self._pipe = Pipe(cast(IO[bytes], process.stdout), cast(IO[bytes], process.stdin))
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._keys = map(str, count())
        self._calls: dict[str, Future[Any]] = {}
        self._sinks: dict[str, Sink] = {}
        self._lock = threading.Lock()
        self._error: MakewayError | None = None
        self._stats, self._steps = Stats(), 0
        self._pulse: Future[Any] | None = None
        self._reader, *self._helpers = (
            threading.Thread(target=target, name="makeway-child", daemon=True)
            for target in (self._read, self._write, self._relay_log)
        )
        for thread in (self._reader, *self._helpers):
            thread.start()

    def load(self) -> ModelInfo:
        loaded = self._call(next(self._keys), "load", *self._arguments)
        for _ in range(10 * _LOADING_SECONDS):
            if loaded.done() or not self._reader.is_alive():
                break
            with suppress(TimeoutError):
                loaded.exception(0.1)
        else:
            raise ModelError(f"The model did not load within {_LOADING_SECONDS // 60} minutes.")
        if not loaded.done():
            ending = how_it_ended(self._process.wait())
            raise ModelError(f"The model's process {ending} while it loaded. Is memory short?")
        return cast(ModelInfo, loaded.result())

    def generate(self, request: Request, sink: Sink) -> None:
        self._call(request.id, "generate", request, sink=sink).result()

    def tokenize(self, request: Request) -> list[int]:
        return cast(list[int], self._call(next(self._keys), "tokenize", request).result())

    def detokenize(self, tokens: list[int]) -> str:
        return cast(str, self._call(next(self._keys), "detokenize", tokens).result())

    def cancel(self, request_id: str) -> None:
        if request_id in self._sinks:
            self._outbox.put(Pipe.frame((request_id, "cancel")))

    def hold(self, held: bool) -> None:
        self._outbox.put(Pipe.frame(("", "hold", held)))

    def take_turn(self, brief: bool) -> Future[Any]:
        return self._call(next(self._keys), "take_turn", brief)

    def stats(self) -> Stats:
        with suppress(TimeoutError, MakewayError):
            self._stats, self._steps = self._feel_pulse().result(_STATS_SECONDS)
        with suppress(psutil.Error):
            return replace(
                self._stats, memory_bytes=psutil.Process(self._process.pid).memory_info().rss
            )
        return self._stats

    def wait(self) -> Death:
        """Until the process dies. One that hangs is killed."""
        ages: Counter[str] = Counter()
        while True:
            pulse = self._feel_pulse()
            self._reader.join(PULSE_SECONDS)
            if not self._reader.is_alive():
                status = self._process.wait()
                return Death(how_it_ended(status), by_fault=status not in _FROM_OUTSIDE)
            if pulse.done():
                self._stats, self._steps = pulse.result()
            pending = [*self._calls, *[f"step {self._steps}"] * (self._steps % 2)]
            silence = [] if pulse.done() else ["silence"]
            ages = Counter({name: ages[name] + 1 for name in pending + silence})
            if ages["silence"] >= SILENT_PULSES or max(ages.values(), default=0) >= STUCK_PULSES:
                return Death("hung", by_fault=True)

    def kill(self) -> None:
        self._process.kill()

    def end(self, error: MakewayError) -> None:
        """Free everything, and give `error` to the requests that are left."""
        self.kill()
        self._outbox.put(None)
        for thread in (self._reader, *self._helpers):
            thread.join()
        with suppress(OSError), self._process:  # Closes the pipes, and waits.
            pass
        self._process.wait()
        with self._lock:
            self._error = error
        for key, call in self._calls.items():
            self._sinks.pop(key, None)
            call.set_exception(error)
        for sink in self._sinks.values():
            sink(Done("error", error=error))

    def _feel_pulse(self) -> Future[Any]:
        """One at a time, so that they don't pile up before a process that hangs."""
        if self._pulse is None or self._pulse.done():
            self._pulse = self._call(next(self._keys), "pulse")
        return self._pulse

    def _call(self, key: str, *message: Any, sink: Sink | None = None) -> Future[Any]:
        frame, call = Pipe.frame((key, *message)), Future[Any]()
        with self._lock:
            if self._error:
                raise UnavailableError(str(self._error))
            self._calls[key] = call
            if sink:
                self._sinks[key] = sink
        self._outbox.put(frame)
        return call

    def _read(self) -> None:
        for messages in self._pipe:
            for key, value in messages:
                # A request's first event may overtake the word that it was accepted.
                call = self._calls.pop(key, None)
                if call and isinstance(value, MakewayError):
                    self._sinks.pop(key, None)
                    call.set_exception(value)
                elif call:
                    call.set_result(value)
                if isinstance(value, Event):
                    (self._sinks.pop(key) if isinstance(value, Done) else self._sinks[key])(value)

    def _write(self) -> None:
        """A thread of its own, because writing to a process that hangs would block."""
        for frame in iter(self._outbox.get, None):
            self._pipe.write(frame)

    def _relay_log(self) -> None:
        for line in cast(IO[bytes], self._process.stderr):
            log.warning("%s", line.decode(errors="replace").rstrip())
