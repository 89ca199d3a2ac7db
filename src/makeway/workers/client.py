"""Call a `Worker` in another process and receive its events, whatever carries the messages.

A heartbeat finds a process that hangs. When the process ends, every open request gets an error.
"""

import pickle
import queue
import threading
from abc import ABC, abstractmethod
from collections import Counter
from concurrent.futures import Future
from contextlib import suppress
from itertools import count
from typing import Any, cast

from makeway.errors import MakewayError, ModelError, UnavailableError
from makeway.protocol.backend import ModelInfo, Sink, Stats
from makeway.protocol.events import Done, Event
from makeway.protocol.request import Request
from makeway.workers.opener import Opener
from makeway.workers.supervisor import ProcessExit

HEARTBEAT_SECONDS = 1.0
SILENT_HEARTBEATS = 20
"""Heartbeats are counted, and not timed, so that a machine's sleep doesn't look like a hang."""
STUCK_HEARTBEATS = 300
"""A step or a call that lasts this many heartbeats counts as hung.

The limit is generous, because weights may have to come from the disk.
"""
_LOADING_SECONDS = 1800
_STATS_SECONDS = 0.07


class WorkerClient(ABC):
    """A subclass sends what is in `_outbox`, calls `_receive`, and sets `_gone` at the end."""

    def __init__(self, opener: Opener) -> None:
        self._opener = opener
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._gone = threading.Event()
        self._keys = map(str, count())
        self._calls: dict[str, Future[Any]] = {}
        self._sinks: dict[str, Sink] = {}
        self._lock = threading.Lock()
        self._error: MakewayError | None = None
        self._stats, self._steps = Stats(), 0
        self._heartbeat: Future[Any] | None = None

    @abstractmethod
    def kill(self) -> None: ...

    @abstractmethod
    def _process_exit(self) -> ProcessExit:
        """Return how the process ended."""

    @abstractmethod
    def _disconnect(self) -> None:
        """Close the connection, so that `_receive` is never called again."""

    def load(self) -> ModelInfo:
        loaded = self._call(next(self._keys), "load", self._opener)
        for _ in range(10 * _LOADING_SECONDS):
            if loaded.done() or self._gone.is_set():
                break
            with suppress(TimeoutError):
                loaded.exception(0.1)
        else:
            raise ModelError(f"The model did not load within {_LOADING_SECONDS // 60} minutes.")
        if not loaded.done():
            ending = self._process_exit().how
            raise ModelError(f"The model's process {ending} while it loaded. Is memory short?")
        return cast(ModelInfo, loaded.result())

    def generate(self, request: Request, sink: Sink) -> None:
        self._call(request.id, "generate", request, sink=sink).result()

    def tokenize(self, request: Request) -> list[int]:
        return cast(list[int], self._call(next(self._keys), "tokenize", request).result())

    def detokenize(self, tokens: list[int]) -> str:
        return cast(str, self._call(next(self._keys), "detokenize", tokens).result())

    def cancel(self, request_id: str) -> None:
        if accepted := self._calls.get(request_id):  # Cancel only once the worker has it.
            accepted.add_done_callback(lambda _: self._post(request_id, "cancel"))
        elif request_id in self._sinks:
            self._post(request_id, "cancel")

    def stats(self) -> Stats:
        with suppress(TimeoutError, MakewayError):
            self._stats, self._steps = self._send_heartbeat().result(_STATS_SECONDS)
        return self._stats

    def wait(self) -> ProcessExit:
        """Block until the process dies or hangs, and return which happened."""
        ages: Counter[str] = Counter()
        while True:
            heartbeat = self._send_heartbeat()
            if self._gone.wait(HEARTBEAT_SECONDS):
                return self._process_exit()
            if heartbeat.done():
                self._stats, self._steps = heartbeat.result()
            pending = list(self._calls)
            steps = self._steps
            if steps % 2:  # The engine's count is odd while a step runs.
                pending.append(f"step {steps}")
            silence = [] if heartbeat.done() else ["silence"]
            ages = Counter({name: ages[name] + 1 for name in pending + silence})
            if (
                ages["silence"] >= SILENT_HEARTBEATS
                or max(ages.values(), default=0) >= STUCK_HEARTBEATS
            ):
                return ProcessExit("hung", by_fault=True)

    def end(self, error: MakewayError) -> None:
        """Free everything, and give `error` to the requests that are left."""
        self.kill()
        self._outbox.put(None)
        self._disconnect()
        with self._lock:
            self._error = error
        for key, call in self._calls.items():
            self._sinks.pop(key, None)
            call.set_exception(error)
        for sink in self._sinks.values():
            sink(Done("error", error=error))

    def _send_heartbeat(self) -> Future[Any]:
        """Return the open heartbeat or send a new one, so that none pile up during a hang."""
        if self._heartbeat is None or self._heartbeat.done():
            self._heartbeat = self._call(next(self._keys), "heartbeat")
        return self._heartbeat

    def _post(self, *message: Any) -> None:
        self._outbox.put(pickle.dumps(message))

    def _call(self, key: str, *message: Any, sink: Sink | None = None) -> Future[Any]:
        frame, call = pickle.dumps((key, *message)), Future[Any]()
        with self._lock:
            if self._error:
                raise UnavailableError(str(self._error))
            self._calls[key] = call
            if sink:
                self._sinks[key] = sink
        self._outbox.put(frame)
        return call

    def _receive(self, frame: bytes) -> None:
        for key, value in pickle.loads(frame):  # Both ends are ours, so pickle is safe.
            # A request's first event may come before the reply that it was accepted.
            call = self._calls.pop(key, None)
            if call and isinstance(value, MakewayError):
                self._sinks.pop(key, None)
                call.set_exception(value)
            elif call:
                call.set_result(value)
            if isinstance(value, Event):
                sink = self._sinks.pop(key) if isinstance(value, Done) else self._sinks[key]
                sink(value)
