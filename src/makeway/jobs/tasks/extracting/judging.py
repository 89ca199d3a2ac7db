"""Judge an enum or a boolean in a separate request, just as a labelling job would.

Within the JSON of an extraction, a small model answers yes or no at chance. So the label is settled
first, and the extraction then only finds the quote that supports the label.
"""

from dataclasses import replace
from typing import Any

from makeway.extraction.fields import Field
from makeway.jobs.tasks.classify import ClassifyTask
from makeway.jobs.tasks.generate import Question
from makeway.jobs.tasks.preparation import Preparation
from makeway.jobs.tasks.run import Run
from makeway.jobs.wording import labelling_of
from makeway.protocol.answer import Answer
from makeway.protocol.request import Request


class Judge:
    def __init__(self, field: Field, work: Preparation) -> None:
        self.name = field.name
        self._task = ClassifyTask(*labelling_of(field))
        job = work.run.job
        self._run: Run = replace(work.run, job=replace(job, wording=job.wording.apart[field.name]))
        self._task.measure_bias(work, self._run)

    def request(self, text: str) -> Request:
        (request,) = self._task.requests(Question(text), self._run)
        return request

    def verdict(self, answer: Answer) -> tuple[Any, float | None]:
        """Return the label, and its confidence if the back end gives probabilities."""
        verdict = self._task.verdict_of([answer], self._run)
        return verdict.values[self.name], verdict.scores.get(self.name, [None])[0]
