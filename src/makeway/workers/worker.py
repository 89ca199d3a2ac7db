"""Run a model for a `WorkerClient` in another process.

`ChildWorker` runs this module as a program. A worker takes `(key, method, *arguments)`, and sends
lists of `(key, value)`. A value is a call's result, an error, or an event of the request with that
key.
"""

import gc
import logging
import os
import pickle
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

import psutil

from makeway.errors import MakewayError, ModelChangedError, ModelError, RequestError
from makeway.machine.processes import end_with_parent
from makeway.protocol.backend import Stats
from makeway.protocol.preparers import Preparers
from makeway.protocol.request import Request
from makeway.workers.opener import Opener
from makeway.workers.pipe import Pipe
from makeway.workers.supervisor import MODEL_CHANGED

log = logging.getLogger("makeway.engine")


class Worker:
    def __init__(self, send: Callable[[bytes], None]) -> None:
        self._send = send
        self._unsent: list[tuple[str, Any]] = []
        """The events that await `_flush`. Only the engine's thread touches this list."""
        self._preparers = Preparers()
        sys.setswitchinterval(0.001)  # The engine waits for the GIL after every step.

    def handle(self, frame: bytes) -> None:
        """Dispatch a message.

        This never blocks, so the caller sees at once when the server is gone.
        """
        key, method, *arguments = pickle.loads(frame)
        getattr(self, method)(key, *arguments)

    def load(self, key: str, opener: Opener) -> None:
        def load() -> Any:
            self._backend = opener(self._flush)
            gc.freeze()  # A full collection over the imports would hold up a step.
            return self._backend.info

        threading.Thread(target=self._answer, args=(key, load)).start()

    def generate(self, key: str, request: Request) -> None:
        call = partial(self._backend.generate, request, partial(self._queue, key))
        self._preparers.of(request).submit(self._answer, key, call)

    def tokenize(self, key: str, request: Request) -> None:
        call = partial(self._backend.tokenize, request)
        self._preparers.of(request).submit(self._answer, key, call)

    def detokenize(self, key: str, tokens: list[int]) -> None:
        call = partial(self._backend.detokenize, tokens)
        self._preparers.of(Request(tokens)).submit(self._answer, key, call)

    def cancel(self, key: str) -> None:
        self._backend.cancel(key)

    def hold(self, _: str, held: bool) -> None:
        self._backend.loop.hold(held)

    def settle(self, key: str) -> None:
        threading.Thread(target=self._answer, args=(key, self._backend.loop.settle)).start()

    def take_time_slice(self, key: str, short: bool) -> None:
        self._backend.loop.take_time_slice(short, partial(self._queue, key))

    def heartbeat(self, key: str) -> None:
        self._end_if_broken()
        self._answer(key, lambda: (self._stats(), self._backend.loop.steps))

    def _stats(self) -> Stats:
        return replace(self._backend.stats(), memory_bytes=psutil.Process().memory_info().rss)

    def _end_if_broken(self) -> None:
        """If the engine's thread has failed, exit: the server then restarts the model."""
        if error := self._backend.loop.stopped_by:
            os._exit(MODEL_CHANGED if isinstance(error, ModelChangedError) else 1)

    def _answer(self, key: str, call: Callable[[], Any]) -> None:
        try:
            value = call()
        except MakewayError as error:
            value = error
        except RecursionError:
            value = RequestError("The request is nested too deeply.")
        except Exception as error:
            log.exception("A call failed.")
            value = ModelError(
                f"An internal {type(error).__name__} occurred. See the server's log."
            )
        self._send(pickle.dumps([(key, value)]))

    def _queue(self, key: str, value: Any) -> None:
        self._unsent.append((key, value))

    def _flush(self) -> None:
        if self._unsent:
            self._end_if_broken()
            self._send(pickle.dumps(self._unsent))
            self._unsent.clear()


def main() -> None:
    end_with_parent()
    outgoing = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Nothing else may write into the pipe.
    logging.basicConfig(format="%(message)s")
    pipe = Pipe(sys.stdin.buffer, outgoing)
    worker = Worker(pipe.write)
    with suppress(Exception):  # Loading reports what fails here.
        import_module("makeway.engine.local")  # This overlaps with the server's imports.
    try:
        for frame in pipe:
            worker.handle(frame)
    except Exception:
        log.exception("The model's process failed.")
    os._exit(0)  # Exit without waiting for a step or a prompt.


if __name__ == "__main__":
    main()
