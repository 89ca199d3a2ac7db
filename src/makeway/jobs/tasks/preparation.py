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

_RETRY_SECONDS = 0.5
_MOST_CRASHES = 3
_LONGEST_PAUSE = 1.0
"""The longest wait for chats in seconds, so that a calculation advances under steady load."""
_PAUSE_STEP = 0.02

log = logging.getLogger("makeway.jobs")


class _Abandoned(Exception):
    """The job was paused, deleted or started anew, or the server ends."""


class Preparation:
    """The thread that runs a job's stages, and the means by which the stages reach the runner."""

    def __init__(self, run: Run, stages: Callable[["Preparation"], None]) -> None:
        self.run = run
        self.stage: str | None = None
        """What is being done just now, in words for the user."""
        self.is_done = False
        self.problem: str | None = None
        """The error that ended the stages, in words for the user."""
        self.ended_at = 0.0
        self._rows: deque[Row] = deque()
        self._results: dict[int, Json | None] = {}
        self._changed = threading.Condition()
        self._is_abandoned = False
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
        """Wait briefly while chats are running. End the stage if the job was abandoned."""
        until = time.monotonic() + _LONGEST_PAUSE
        self._raise_if_abandoned()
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
        """Ask the job's model, unless a memo has the reply. A failed answer has its error."""
        replies = Replies(self.run)
        window = 2 * self.run.backend.info.max_seqs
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
        while lost := [index for index, answer in enumerate(answers) if is_lost(answer.done)]:
            errors = [answers[index].done.error for index in lost]
            crashes += any(isinstance(error, UnavailableError) for error in errors)
            if crashes > _MOST_CRASHES:
                raise next(filter(None, errors))
            time.sleep(_RETRY_SECONDS)
            again = self._sent(backend, [requests[index] for index in lost])
            for index, answer in zip(lost, again, strict=True):
                answers[index] = answer
        return answers

    def _sent(self, backend: Backend, requests: list[Request]) -> list[Answer]:
        answers = [Answer() for _ in requests]
        ended = list[Done]()

        def add(answer: Answer, event: Event) -> None:
            answer.add(event)
            if isinstance(event, Done):
                with self._changed:
                    ended.append(event)
                    self._changed.notify()

        try:
            for request, answer in zip(requests, answers, strict=True):
                self._raise_if_abandoned()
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

    def _raise_if_abandoned(self) -> None:
        self._wait(lambda: True)

    def _wait(self, has_happened: Callable[[], bool]) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._is_abandoned or has_happened())
            if self._is_abandoned:
                raise _Abandoned


def is_lost(done: Done) -> bool:
    """Whether a request was cancelled, or met a busy or crashed model, and should be sent again."""
    return done.finish_reason == "cancelled" or isinstance(
        done.error, UnavailableError | OverloadedError
    )
