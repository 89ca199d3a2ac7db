"""What the engine's loop keeps for each request: where its events go, and its times."""

import time
from dataclasses import dataclass

from makeway.core.sequence import Sequence
from makeway.engine.warm_start import Parts
from makeway.machine import peak_memory
from makeway.protocol.backend import Sink
from makeway.protocol.events import Done, Metrics

_LONGEST_IDLE_STEP = 1.0


@dataclass(slots=True)
class RequestState:
    sequence: Sequence
    sink: Sink
    submitted: float
    time_left: float
    streamed: bool
    """If not, the text after the first piece is sent only when the request ends."""
    started: float | None = None
    first_token: float | None = None
    stored: Parts | None = None
    """Its prefix, as it was read from the disk."""

    def done(self) -> Done:
        now, sequence, output = time.perf_counter(), self.sequence, self.sequence.output
        started = self.started or now
        metrics = Metrics(
            queue_time=started - self.submitted,
            generation_time=now - started,
            tokens=output.count,
            tps=output.count / (now - started) if output.count else 0.0,
            prompt_tokens=output.prompt_tokens,
            cached_tokens=min(sequence.cached_tokens, output.prompt_tokens),
            ttft=(self.first_token or now) - self.submitted,
            preemptions=sequence.preemptions,
            peak_rss_bytes=peak_memory(),
        )
        reason = output.finished or "error"
        return Done(reason, output.stop_reason, metrics, output.error, output.reasoning_count)


class Stopwatch:
    """Times a step. Some clocks run on while the machine sleeps, but CPU time never does."""

    def __init__(self) -> None:
        self.started = time.perf_counter()
        self._cpu = time.process_time()

    def read(self) -> float:
        seconds = time.perf_counter() - self.started
        if seconds <= _LONGEST_IDLE_STEP:
            return seconds
        return min(seconds, time.process_time() - self._cpu + _LONGEST_IDLE_STEP)
