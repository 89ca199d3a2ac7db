"""Hold the runner's state for each job that it is working on, and for each row in flight."""

import time
from collections import Counter, deque
from dataclasses import dataclass, field

from makeway.jobs.rows import Row
from makeway.jobs.tasks.base import Attempt, Task
from makeway.jobs.tasks.choose import task_of
from makeway.jobs.tasks.preparation import Preparation
from makeway.jobs.tasks.run import Run
from makeway.protocol.backend import ModelInfo
from makeway.protocol.conversation import Conversation
from makeway.protocol.request import Request

ALONE_AFTER = 2
"""A row that was in flight for this many crashes runs alone, to show whether it is the cause."""
FAILED_AFTER = 4
"""A row fails once it has been in flight for this many crashes."""
RETRY_SECONDS = 30
_MOST_UNREAD = 8000
"""A job's share of the model while other jobs run, in prompt characters that are not yet read."""


@dataclass(eq=False)
class ActiveJob:
    run: Run
    task: Task
    model: ModelInfo
    """The model as it was when the job was found to be meant for it."""
    preparation: Preparation | None = None
    rows: deque[Row] = field(default_factory=deque)
    read_up_to: int = -1
    """The position of the last row that was read from the store."""
    in_flight: dict[int, "RunningRow"] = field(default_factory=dict)
    crashes: Counter[int] = field(default_factory=Counter)
    """The number of crashes for which each row was in flight, by the row's position."""
    further: dict[int, Attempt] = field(default_factory=dict)
    """The next attempt of each waiting row whose earlier attempt called for more requests."""
    unsaved_memos: dict[bytes, bytes] = field(default_factory=dict)

    def begin(self, run: Run) -> None:
        """Start the job over: run the task's stages, if it has any, and then the open rows."""
        self.abandon()
        self.run, self.task, self.read_up_to = run, task_of(run.job), -1
        self.rows.clear()
        self.further.clear()
        if self.task.has_stages(run):
            self.cancel_rows()  # They must not begin again before the new stages have ended.
            self.preparation = Preparation(run, self.task.prepare)

    def cancel_rows(self) -> None:
        while self.in_flight:
            self.in_flight.popitem()[1].cancel()

    def abandon(self) -> None:
        if self.preparation:
            self.preparation.abandon()

    @property
    def wants_another_try(self) -> bool:
        work = self.preparation
        return bool(work and work.problem and time.monotonic() > work.ended_at + RETRY_SECONDS)

    def is_suspect(self, position: int) -> bool:
        return self.crashes[position] >= ALONE_AFTER

    @property
    def is_held_up(self) -> bool:
        return bool(self.preparation and self.preparation.problem)

    @property
    def has_its_share(self) -> bool:
        return sum(running.unread for running in self.in_flight.values()) >= _MOST_UNREAD

    def withdraw_beyond_share(self) -> None:
        """Requeue the newest rows that have no token yet, so that a new job needn't wait."""
        for running in reversed(list(self.in_flight.values())):
            others = sum(other.unread for other in self.in_flight.values()) - running.unread
            if others >= _MOST_UNREAD and not running.begun:
                self.in_flight.pop(running.row.position).cancel()
                self.rows.appendleft(running.row)


@dataclass(eq=False)
class RunningRow:
    active: ActiveJob
    row: Row
    attempt: Attempt
    open: int
    """The number of the attempt's requests that have not ended."""
    begun: set[int] = field(default_factory=set)
    """The indexes of the requests whose prompts the model has read."""

    @property
    def unread(self) -> int:
        """The length of the row's prompts that the model has still to read."""
        requests = enumerate(self.attempt.requests)
        return sum(
            _unshared_length(request) for index, request in requests if index not in self.begun
        )

    def cancel(self) -> None:
        for request in self.attempt.requests:
            self.active.run.backend.cancel(request.id)


def _unshared_length(request: Request) -> int:
    """Return the length of a chat's last message, or of any other kind of prompt as a whole.

    All rows share the earlier messages, so the model reads those only once.
    """
    chat = request.prompt
    return (
        len(chat.messages[-1].content or "") if isinstance(chat, Conversation) else request.length
    )
