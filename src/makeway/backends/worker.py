"""A model's process: `python -m makeway.backends.worker`, started by `child.Child`.

It reads `(key, method, *arguments)`, and writes lists of `(key, value)`. A value is a call's
result, an error, or an event of the request with that key.
"""

import gc
import logging
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from makeway.backends.fit import ModelFile
from makeway.backends.local import LocalBackend
from makeway.backends.pipe import Pipe
from makeway.errors import MakewayError, ModelError, RequestError
from makeway.machine.processes import end_with_parent
from makeway.protocol.request import LANES, Request

log = logging.getLogger("makeway.engine")


class Worker:
    def __init__(self, pipe: Pipe) -> None:
        self._pipe = pipe
        self._unsent: list[tuple[str, Any]] = []
        """Only the engine's thread touches these."""
        self._preparers = {lane: ThreadPoolExecutor(4) for lane in LANES}

    def serve(self) -> None:
        """This thread does nothing slow, so that it sees at once when the server is gone."""
        for key, method, *arguments in self._pipe:
            getattr(self, method)(key, *arguments)

    def load(self, key: str, file: ModelFile, free_memory: int) -> None:
        def load() -> Any:
            self._backend = LocalBackend(file, free_memory, self._flush)
            gc.freeze()  # A full collection over the imports would hold up a step.
            return self._backend.info

        self._preparers["batch"].submit(self._answer, key, load)

    def generate(self, key: str, request: Request) -> None:
        call = partial(self._backend.generate, request, partial(self._queue, key))
        self._preparers[request.lane].submit(self._answer, key, call)

    def tokenize(self, key: str, request: Request) -> None:
        call = partial(self._backend.tokenize, request)
        self._preparers[request.lane].submit(self._answer, key, call)

    def detokenize(self, key: str, tokens: list[int]) -> None:
        call = partial(self._backend.detokenize, tokens)
        self._preparers["interactive"].submit(self._answer, key, call)

    def cancel(self, key: str) -> None:
        self._backend.cancel(key)

    def hold(self, _: str, held: bool) -> None:
        self._backend.loop.hold(held)

    def take_turn(self, key: str, brief: bool) -> None:
        self._backend.loop.take_turn(brief, partial(self._queue, key, None))

    def pulse(self, key: str) -> None:
        self._end_if_broken()
        self._answer(key, lambda: (self._backend.stats(), self._backend.loop.steps))

    def _end_if_broken(self) -> None:
        """As a crash, so that the server restarts the model and jobs run their rows again."""
        if not self._backend.loop.is_alive:
            os._exit(1)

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
        self._pipe.write(Pipe.frame([(key, value)]))

    def _queue(self, key: str, value: Any) -> None:
        self._unsent.append((key, value))

    def _flush(self) -> None:
        if self._unsent:
            self._end_if_broken()
            self._pipe.write(Pipe.frame(self._unsent))
            self._unsent.clear()


def main() -> None:
    end_with_parent()
    outgoing = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Nothing else may write into the pipe.
    logging.basicConfig(format="%(message)s")
    sys.setswitchinterval(0.001)  # The engine waits for the GIL after every step.
    try:
        Worker(Pipe(sys.stdin.buffer, outgoing)).serve()
    except Exception:
        log.exception("The model's process failed.")
    os._exit(0)  # Without waiting for a step or a prompt.


if __name__ == "__main__":
    main()
