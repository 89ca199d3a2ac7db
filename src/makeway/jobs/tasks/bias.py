"""Measure which labels a model favours for a row that says nothing, once for each vote of a job."""

from functools import partial

from makeway.errors import OverloadedError, UnavailableError
from makeway.jobs.tasks.base import Run
from makeway.jobs.tasks.votes import Scores, mean
from makeway.protocol.answer import Answer
from makeway.protocol.events import Done, Event
from makeway.protocol.request import Request

BLANKS = (
    *("N/A", "", "...", "I have a question.", "Can you help me with this?"),
    *("There is a problem.", "This is some text."),
)


class BiasProbe:
    def __init__(self, run: Run, requests: list[list[Request]]) -> None:
        """Send the requests, which are listed by vote."""
        self._answers = [[Answer() for _ in of_a_vote] for of_a_vote in requests]
        self._endings: list[Done] = []
        self._expected, self._wake = sum(map(len, requests)), run.wake
        for of_a_vote, answers in zip(requests, self._answers, strict=True):
            for request, answer in zip(of_a_vote, answers, strict=True):
                run.send(request, partial(self._add, answer))

    def _add(self, answer: Answer, event: Event) -> None:
        answer.add(event)
        if isinstance(event, Done):
            self._endings.append(event)
            if len(self._endings) == self._expected and not self.is_lost:
                self._wake()

    @property
    def is_lost(self) -> bool:
        """Whether the bias has to be measured again, as after a crash."""
        return any(
            done.finish_reason == "cancelled"
            or isinstance(done.error, UnavailableError | OverloadedError)
            for done in self._endings
        )

    def biases(self) -> list[Scores] | None:
        """Return each vote's mean scores, once all answers are there."""
        if len(self._endings) < self._expected or self.is_lost:
            return None
        return [mean([answer.label_scores for answer in answers]) for answers in self._answers]
