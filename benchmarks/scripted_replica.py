"""This replica has no model, so that a benchmark measures only the cost of routing and of Ray."""

import queue
import threading
from collections.abc import Callable
from types import SimpleNamespace

from makeway.protocol.backend import ModelInfo, Sink, Stats
from makeway.protocol.events import Done, Metrics, Text
from makeway.protocol.request import Request

TOKENS = 32


class ScriptedEngine:
    """Like the real engine, this sends a token to each of up to 16 requests after every step."""

    info = ModelInfo("scripted", "cpu", 4096, 16, "scripted")
    loop = SimpleNamespace(steps=0, stopped_by=None)
    stats = Stats

    def __init__(self, flush: Callable[[], None]) -> None:
        self._inbox: queue.SimpleQueue[Sink] = queue.SimpleQueue()
        threading.Thread(target=self._main, args=[flush], daemon=True).start()

    def generate(self, request: Request, sink: Sink) -> None:
        self._inbox.put(sink)

    def cancel(self, request_id: str) -> None:
        pass

    def _main(self, flush: Callable[[], None]) -> None:
        while True:
            sinks = [self._inbox.get()]
            sinks += [self._inbox.get() for _ in range(min(15, self._inbox.qsize()))]
            for _ in range(TOKENS):
                for sink in sinks:
                    sink(Text(" word"))
                flush()
            for sink in sinks:
                sink(Done("stop", metrics=Metrics(tokens=TOKENS)))
            flush()
