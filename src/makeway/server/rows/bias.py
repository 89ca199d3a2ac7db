"""Measure which labels a model prefers for a blank row, once for each vote of a job."""

from functools import partial

from makeway.errors import OverloadedError, UnavailableError
from makeway.jobs.labels import Scores, mean
from makeway.protocol.answer import Answer
from makeway.protocol.backend import Backend
from makeway.protocol.events import Done, Event
from makeway.protocol.request import Request


class Bias:
    def __init__(self, backend: Backend, blanks: list[list[Request]]) -> None:
        """`blanks` has the requests of each vote."""
        self._answers = [[Answer() for _ in requests] for requests in blanks]
        self._endings: list[Done] = []
        self._expected = sum(map(len, blanks))
        for requests, answers in zip(blanks, self._answers, strict=True):
            for request, answer in zip(requests, answers, strict=True):
                backend.generate(request, partial(self._add, answer))

    def _add(self, answer: Answer, event: Event) -> None:
        answer.add(event)
        if isinstance(event, Done):
            self._endings.append(event)

    @property
    def is_lost(self) -> bool:
        """Whether it has to be measured again, as after a crash."""
        return any(
            done.finish_reason == "cancelled"
            or isinstance(done.error, UnavailableError | OverloadedError)
            for done in self._endings
        )

    def scores(self) -> list[Scores]:
        """Until they are known, rows wait as they would for a full queue."""
        if len(self._endings) < self._expected or self.is_lost:
            raise OverloadedError("The model's bias is being measured.")
        return [mean([answer.label_scores for answer in answers]) for answers in self._answers]
