"""Choose the examples that the model is shown with each text.

Every row gets the same few examples, which the model reads only once. If the job has more
examples, a row also gets its nearest examples, after the shared examples.
"""

import json
from collections.abc import Callable, Iterable

from makeway.extraction.examples import excerpt_of
from makeway.jobs.options import MOST_SHARED_QUOTING, Example
from makeway.jobs.rows import Row
from makeway.jobs.store.answers import Answers
from makeway.jobs.tasks.learning.text_vectors import TextVectors
from makeway.jobs.tasks.preparation import Preparation
from makeway.jobs.tasks.shown_examples import fitting, varied_first
from makeway.learn.neighbours import nearest

_SHARED_BESIDE_NEAREST = 8
_NEAREST = 8
_EMBEDDED = 1000
"""The number of characters at the start of a text that are embedded to find its nearest examples.
"""


class ExampleChooser:
    def __init__(self) -> None:
        self._examples = list[Example]()
        self._shared = list[int]()
        self._ctx = 0
        self._frame = 0
        self._vectors: TextVectors | None = None

    def prepare(self, work: Preparation, text_of: Callable[[Row], str]) -> None:
        run = work.run
        self._ctx = work.run.backend.info.ctx
        known = dict(run.store.examples(run.job))  # Of two equal examples, the later counts.
        self._examples = [(excerpt_of(text, answer), answer) for text, answer in known.items()]
        self._frame = len(run.job.wording.reworded(""))
        varied = varied_first(_stated_fields(answer) for answer in known.values())
        if run.job.embedder is None:
            self._shared = sorted(self._fitting(varied, MOST_SHARED_QUOTING))
            self._say_if_some_are_unused(work)
            return
        self._shared = sorted(self._fitting(varied, _SHARED_BESIDE_NEAREST, 1 / 3))
        work.stage = "embedding the examples"
        self._vectors = TextVectors(work)
        self._of_examples = self._vectors.of([text[:_EMBEDDED] for text in known])
        work.stage = "embedding the rows"
        after = -1
        while page := Answers(run.store, run.job).open_rows(after):
            self._vectors.of([text_of(row)[:_EMBEDDED] for row in page])
            after = page[-1].position

    def _fitting(self, wanted: Iterable[int], count: int, share: float = 1) -> list[int]:
        return fitting(self._examples, wanted, count, int(share * self._ctx), self._frame)

    def _say_if_some_are_unused(self, work: Preparation) -> None:
        shown, count = len(self._shared), len(self._examples)
        if shown < count:
            why = "there is no embedding model to find a row's nearest"
            why = why if count > MOST_SHARED_QUOTING else "the others don't fit the context"
            sentence = f"The model was shown {shown:,} of the {count:,} examples, since {why}."
            work.run.store.note_findings(work.run.job, {"method": sentence})

    def examples_for(self, text: str) -> list[Example]:
        """Return the shared examples, and then the text's nearest examples, the nearest last."""
        near: list[int] = []
        if self._vectors:
            (vector,) = self._vectors.of([text[:_EMBEDDED]])
            ranked = nearest(self._of_examples, vector, _NEAREST).tolist()
            near = self._fitting(ranked, _NEAREST, 2 / 3)
        return [self._examples[at] for at in [*self._shared, *reversed(near)]]


def _stated_fields(answer: str) -> str:
    return json.dumps([name for name, value in json.loads(answer).items() if value])
