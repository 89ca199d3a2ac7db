"""Embed a job's examples and the names of its labels, and train a classifier on them."""

from collections.abc import Callable
from functools import cache

import numpy as np

from makeway.jobs.answer_form import AnswerForm
from makeway.jobs.options import Example
from makeway.jobs.store.memos import memo_key
from makeway.jobs.tasks.learning.label_space import LabelSpace
from makeway.jobs.tasks.learning.text_vectors import TextVectors
from makeway.jobs.tasks.preparation import Preparation
from makeway.learn import Targets, Vectors
from makeway.learn.classifier import Classifier, Examples


class TrainingSet:
    def __init__(
        self,
        work: Preparation,
        form: AnswerForm,
        answers: dict[str, str],
        text_of: Callable[[str], str],
    ) -> None:
        """`answers` has each example's answer by its prompt. `text_of` finds a prompt's text."""
        self._work = work
        self.text_of = text_of
        self.space = LabelSpace(form)
        self._texts = TextVectors(work)
        self.in_given_order = answers
        self.examples: list[Example] = sorted(answers.items(), key=lambda each: memo_key(each[0]))
        """The examples in a pseudo-random order, which adding an example changes little."""
        work.stage = "embedding the examples"
        names, named = self.space.names()
        texts = [*(text_of(asked) for asked, _ in self.examples), *names]
        vectors = self._texts.of(texts or ["-"])[: len(texts)]

        @cache
        def targets_of(answer: str) -> Targets:
            return self.space.targets_of(form.values_of_example(answer) if form.learnable else {})

        targets = np.array([targets_of(answer) for _, answer in self.examples], bool)
        count = len(self.examples)
        self.solved = Examples(vectors[:count], targets.reshape(count, self.space.width))
        """The vectors and labels of `examples`, in the same order."""
        self.names = Examples(vectors[count:], named)
        """The vectors and labels of the labels' names and descriptions."""

    def vectors_of(self, prompts: list[str]) -> Vectors:
        return (
            self._texts.of(list(map(self.text_of, prompts))) if prompts else self.solved.vectors[:0]
        )

    def classifier(self) -> Classifier:
        return Classifier(
            list(self.space.fields.values()), self.solved, self.names, self._work.make_way
        )
