"""Run the stages that a task needs before its rows, in a thread beside the runner.

Stages are plain blocking code. What they ask a model is kept as memos, so after a kill they run
again from the start, quickly, and reach the same results.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial

from makeway.errors import CrashError, MakewayError, OverloadedError, RequestError, UnavailableError
from makeway.jobs.rows import Row
from makeway.jobs.store.answers import Finished
from makeway.jobs.tasks.replies import Replies
from makeway.jobs.tasks.run import Run
from makeway.protocol import Json
from makeway.protocol.answer import Answer
from makeway.protocol.backend import Backend
from makeway.protocol.events import Done, Event
from makeway.protocol.request import Request

_RETRY_SECONDS, _MOST_CRASHES = 0.5, 3
_LONGEST_PAUSE, _PAUSE_STEP = 1.0, 0.02
"""Seconds. Under a steady stream of chats, a calculation still gets on."""

log = logging.getLogger("makeway.jobs")


class _Abandoned(Exception):
    """The job was paused, deleted or started anew, or the server ends."""


class Preparation:
    def __init__(self, run: Run, stages: Callable[["Preparation"], None]) -> None:
        self.run = run
        self.stage: str | None = None
        """What is being done just now, in words for the user."""
        self.is_done = False
        self.problem: str | None = None
        self.ended_at = 0.0
        self._rows: deque[Row] = deque()
        self._results: dict[int, Json | None] = {}
        self._changed, self._is_abandoned = threading.Condition(), False
        threading.Thread(
            target=self._main, args=(stages,), name="makeway-stages", daemon=True
        ).start()

    def _main(self, stages: Callable[["Preparation"], None]) -> None:
        try:
            stages(self)
            self.is_done = True
        except _Abandoned:
            return
        except Exception as error:
            is_foreseen = isinstance(error, MakewayError)
            log.error("%s is held up: %s", self.run.job.id, error, exc_info=not is_foreseen)
            self.ended_at = time.monotonic()
            self.problem = str(error) if is_foreseen else repr(error)
        self.stage = None
        self.run.wake()

    # The runner calls these.

    def take_rows(self) -> list[Row]:
        """Return the rows that a stage wants answered now."""
        return [self._rows.popleft() for _ in range(len(self._rows))]

    def deliver(self, finished: list[Finished]) -> None:
        with self._changed:
            self._results |= {f.row.position: f.result for f in finished if self._awaits(f.row)}
            self._changed.notify()

    def _awaits(self, row: Row) -> bool:
        return row.position in self._results

    def abandon(self) -> None:
        with self._changed:
            self._is_abandoned = True
            self._changed.notify()

    # Stages call these.

    def make_way(self) -> None:
        """Wait for a while if someone is waiting for a chat."""
        until = time.monotonic() + _LONGEST_PAUSE
        self._wait(lambda: True)
        while self.run.models.has_chats() and time.monotonic() < until:
            time.sleep(_PAUSE_STEP)

    def results_of(self, rows: list[Row]) -> list[Json]:
        """Have the runner answer and store these rows."""
        with self._changed:
            self._results = dict.fromkeys(row.position for row in rows)
        self._rows.extend(rows)
        self.run.wake()
        self._wait(lambda: None not in self._results.values())
        return [self._results[row.position] or {} for row in rows]

    def replies_to(self, requests: list[Request]) -> list[Answer]:
        """Ask the job's model. The answer to a request that fails has its error."""
        replies, window = Replies(self.run), 2 * self.run.backend.info.max_seqs
        answers: list[Answer] = []
        for start in range(0, len(requests), window):
            part = requests[start : start + window]
            known = replies.recalled(part)
            unknown = [request for request, answer in zip(part, known, strict=True) if not answer]
            new = self.answers_of(self.run.backend, unknown)
            replies.memos.keep(replies.worth_keeping(unknown, new))
            arriving = iter(new)
            answers += [answer or next(arriving) for answer in known]
        return answers

    def answers_of(self, backend: Backend, requests: list[Request]) -> list[Answer]:
        """Send requests together. A request is sent again if the model was busy or crashed."""
        answers, crashes = self._sent(backend, requests), 0
        while lost := [at for at, answer in enumerate(answers) if is_lost(answer.done)]:
            errors = [answers[at].done.error for at in lost]
            crashes += any(isinstance(error, UnavailableError) for error in errors)
            if crashes > _MOST_CRASHES:
                raise next(filter(None, errors))
            time.sleep(_RETRY_SECONDS)
            again = self._sent(backend, [requests[at] for at in lost])
            for at, answer in zip(lost, again, strict=True):
                answers[at] = answer
        return answers

    def _sent(self, backend: Backend, requests: list[Request]) -> list[Answer]:
        answers, ended = [Answer() for _ in requests], list[Done]()

        def add(answer: Answer, event: Event) -> None:
            answer.add(event)
            if isinstance(event, Done):
                with self._changed:
                    ended.append(event)
                    self._changed.notify()

        try:
            for request, answer in zip(requests, answers, strict=True):
                self._wait(lambda: True)
                try:
                    self.run.send(request, partial(add, answer), backend)
                except (RequestError, OverloadedError, CrashError) as error:
                    add(answer, Done("error", error=error))
            self._wait(lambda: len(ended) == len(requests))
        except Exception:
            for request in requests:
                backend.cancel(request.id)
            raise
        return answers

    def _wait(self, has_happened: Callable[[], bool]) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._is_abandoned or has_happened())
            if self._is_abandoned:
                raise _Abandoned


def is_lost(done: Done) -> bool:
    """Whether a request ended through no fault of its own, and should be sent again."""
    return done.finish_reason == "cancelled" or isinstance(
        done.error, UnavailableError | OverloadedError
    )
