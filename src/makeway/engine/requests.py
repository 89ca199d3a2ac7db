"""Keep the engine's open requests: send their events, and hold them to their time limits.

Every request gets exactly one `Done`. Only the engine's thread uses these classes.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass

from makeway.core.scheduler import Scheduler
from makeway.core.sequence import Sequence
from makeway.errors import InvalidAnswerError, MakewayError
from makeway.machine import peak_memory
from makeway.protocol.backend import Sink
from makeway.protocol.events import Done, Event, FirstToken, Metrics, Restart

FRAME = 0.07
"""A lone stream is sent at most once in these seconds, as sending takes a core from the step."""
_LONGEST_IDLE_STEP = 1.0


@dataclass(slots=True)
class RequestState:
    sequence: Sequence
    sink: Sink
    submitted: float
    time_left: float
    streamed: bool
    """Whether text is sent as it comes. If not, all but the first piece waits for the end."""
    started: float | None = None
    first_token: float | None = None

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


class OpenRequests:
    def __init__(
        self, scheduler: Scheduler, flush: Callable[[], None], on_end: Callable[[Sequence], None]
    ) -> None:
        """`flush` is called after each round of events, so that they can be sent together."""
        self._scheduler, self._flush, self._on_end = scheduler, flush, on_end
        self.all: dict[str, RequestState] = {}
        self.chats: dict[str, RequestState] = {}
        self._unsent: dict[str, RequestState] = {}
        """The streams whose new text goes out with the next `send`."""
        self._sent, self._ended_since_sent = 0.0, False

    def add(self, state: RequestState) -> None:
        self.all[state.sequence.id] = state
        if state.sequence.lane == "interactive":
            self.chats[state.sequence.id] = state
        self._scheduler.add(state.sequence)

    def cancel(self, request_id: str) -> None:
        if state := self.all.get(request_id):
            self._scheduler.remove(state.sequence)
            state.sequence.output.finish("cancelled")
            self._report(state)
            self.send()

    def note_output(self, sequence: Sequence) -> None:
        state = self.all[sequence.id]
        if sequence.output.finished or not state.first_token:
            self._report(state)
        elif state.streamed or sequence.output.has_scores:
            self._unsent[sequence.id] = state

    def charge(self, seconds: float, carried: list[RequestState]) -> None:
        """Count a step against the time limits of all chats, and of its batch requests."""
        batch = [state for state in carried if state.sequence.lane == "batch"]
        for state in [*self.chats.values(), *batch]:
            state.time_left -= seconds
            if state.time_left <= 0 and not state.sequence.output.finished:
                self._scheduler.remove(state.sequence)
                state.sequence.output.cut_off("timeout")
                self._report(state)

    def can_wait(self, step_seconds: float) -> bool:
        """Say whether a lone stream's events can wait for the next step's, within one `FRAME`."""
        if len(self.all) != 1 or self._ended_since_sent:
            return False
        (state,) = self.all.values()
        has_begun = bool(state.first_token and state.first_token < self._sent)
        return has_begun and time.perf_counter() + step_seconds < self._sent + FRAME

    def send(self) -> None:
        for state in list(self._unsent.values()):
            self._report(state)
        self._sent, self._ended_since_sent = time.perf_counter(), False
        self._flush()

    def fail_all(self, error: MakewayError) -> None:
        for state in list(self.all.values()):
            state.sequence.output.fail(error)
            self._report(state)
        self._flush()

    def _report(self, state: RequestState) -> None:
        output = state.sequence.output
        self._unsent.pop(state.sequence.id, None)
        pieces: list[Event] = [*output.take_pieces()]
        if output.count and not state.first_token:
            state.first_token = time.perf_counter()
            pieces = pieces or [FirstToken()]
        for piece in pieces:
            state.sink(piece)
        if isinstance(output.error, InvalidAnswerError) and self._try_again(state):
            state.sink(Restart())
        elif output.finished:
            del self.all[state.sequence.id]
            self.chats.pop(state.sequence.id, None)
            self._on_end(state.sequence)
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


class Stopwatch:
    """Times a step, without counting most of the time that the machine slept.

    Some clocks run on while the machine sleeps, but CPU time never does.
    """

    def __init__(self) -> None:
        self.started = time.perf_counter()
        self._cpu = time.process_time()

    def read(self) -> float:
        seconds = time.perf_counter() - self.started
        if seconds <= _LONGEST_IDLE_STEP:
            return seconds
        return min(seconds, time.process_time() - self._cpu + _LONGEST_IDLE_STEP)
