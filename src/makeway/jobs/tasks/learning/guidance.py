"""Choose the examples that the model is shown, where it can't be shown them all.

There are three manners. With `shared`, every row gets the same few examples, which are read only
once. With `nearest`, a row gets its nearest examples as earlier turns of the chat. With `hint`, a
row is preceded by its likeliest labels, each with its nearest example. Among many labels, a hint
serves a small model far better than earlier turns, because the model would repeat the last turn's
answer.
"""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from makeway.jobs.answer_form import AnswerForm, yes_and_no
from makeway.jobs.options import Example
from makeway.jobs.tasks.generate import Question
from makeway.jobs.tasks.learning.training_set import TrainingSet
from makeway.jobs.tasks.shown_examples import fitting, varied_first
from makeway.learn import Indexes, Matrix, Vectors
from makeway.learn.neighbours import nearest
from makeway.tables.cells import label_text

MOST_SHARED = 16
"""The most examples that all rows share where a classifier works beside the model."""
MOST_ALONE = 32
"""The most examples that all rows share where the model answers alone."""
_NEAREST = 8
_LIKELIEST = 4
_LONGEST_IN_A_HINT = 300


def guide_for(form: AnswerForm, training: TrainingSet, method: str, ctx: int) -> "Guide":
    count = len(training.examples)
    if form.has_only_labels and form.has_many_labels and count > MOST_ALONE:
        return Guide(training, "hint", ctx)
    if count > MOST_SHARED and (method == "model" or not form.has_only_labels):
        return Guide(training, "nearest", ctx)
    shared = shared_examples(form, training.in_given_order, ctx, MOST_SHARED)
    return Guide(training, "shared", ctx, shared)


def shared_examples(
    form: AnswerForm, answers: dict[str, str], ctx: int, most: int
) -> list[Example]:
    """Pick the first example of each answer, then the second, and so on, and keep their order.

    A yes/no question gets no examples, since a small model then answers at chance.
    """
    is_yes_or_no = not form.label_lists and all(map(yes_and_no, form.labels.values()))
    if form.has_only_labels and is_yes_or_no:
        return []
    examples = list(answers.items())
    varied = varied_first(answers.values())
    return [examples[index] for index in sorted(fitting(examples, varied, most, ctx))]


@dataclass(frozen=True)
class Guide:
    training: TrainingSet
    manner: Literal["shared", "nearest", "hint"]
    ctx: int
    shared: list[Example] = field(default_factory=list)

    def question(
        self, asked: str, vector: Vectors, logits: Matrix, held_out: int | None
    ) -> Question:
        """Return the question for a row. If the row is an example, `held_out` is its index.

        A held-out example is never shown with itself.
        """
        if self.manner == "nearest":
            return Question(asked, examples=self._nearest_examples(vector, held_out))
        return Question(
            asked, hint=self._hint(vector, logits, held_out) if self.manner == "hint" else ""
        )

    def _nearest_examples(self, vector: Vectors, held_out: int | None) -> list[Example]:
        """Return the nearest examples. The nearest of all comes last, just before the row."""
        examples = self.training.examples
        near = nearest(self.training.solved.vectors, vector, _NEAREST + 1).tolist()
        others = (at for at in near if at != held_out)
        return [examples[at] for at in reversed(fitting(examples, others, _NEAREST, self.ctx))]

    def _hint(self, vector: Vectors, logits: Matrix, held_out: int | None) -> str:
        """List the likeliest labels. The model may still give a label that is not listed."""
        lines, space = [], self.training.space
        for name, learnt in space.fields.items():
            of_field = f' for "{name}"' if len(space.fields) > 1 else ""
            lines.append(f"The likeliest labels{of_field}, each with an example:")
            for index in np.argsort(-logits[learnt.columns], kind="stable")[:_LIKELIEST].tolist():
                having = self.training.solved.targets[:, learnt.columns.start + index].nonzero()[0]
                if space.is_label(label := space.labels[name][index]):
                    example = self._quoted(having[having != held_out], vector)
                    lines.append(f"- {label_text(label)}{example}")
        return "\n".join(lines) + "\n\n"

    def _quoted(self, candidates: Indexes, vector: Vectors) -> str:
        if not len(candidates):
            return ""
        training = self.training
        (at,) = candidates[nearest(training.solved.vectors[candidates], vector, 1)]
        text = " ".join(training.text_of(training.examples[at][0]).split())
        ellipsis = "..." if len(text) > _LONGEST_IN_A_HINT else ""
        return f': "{text[:_LONGEST_IN_A_HINT]}{ellipsis}"'
