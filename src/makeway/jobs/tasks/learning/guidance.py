"""Choose the examples that the model is shown, where it can't be shown them all."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain, zip_longest

import numpy as np

from makeway.jobs.options import Example
from makeway.jobs.tasks.learning.label_space import LabelSpace
from makeway.learn import Indexes, Matrix, Vectors
from makeway.learn.classifier import Examples
from makeway.learn.neighbours import nearest
from makeway.tables.cells import label_text

_NEAREST, _LIKELIEST, _LONGEST_IN_A_HINT = 8, 4, 300
_CHARACTERS_FOR_A_TOKEN_OF_CONTEXT = 2
"""Examples take about half of the context at most."""


def spread_over_answers(examples: list[Example], count: int, ctx: int) -> list[Example]:
    """Return the first example of each answer, then the second, and so on, in their own order."""
    by_answer = defaultdict(list)
    for at, (_, answer) in enumerate(examples):
        by_answer[answer].append(at)
    in_turn = (at for at in chain(*zip_longest(*by_answer.values())) if at is not None)
    return [examples[at] for at in sorted(_fitting(examples, in_turn, count, ctx))]


def _fitting(examples: list[Example], wanted: Iterable[int], count: int, ctx: int) -> list[int]:
    chosen, room = list[int](), _CHARACTERS_FOR_A_TOKEN_OF_CONTEXT * ctx
    for at in wanted:
        if len(chosen) < count and (length := sum(map(len, examples[at]))) <= room:
            chosen.append(at)
            room -= length
    return chosen


@dataclass(frozen=True)
class Guide:
    """Finds a row's nearest examples. A row that is itself an example is `held_out` of them."""

    examples: list[Example]
    taught: Examples
    space: LabelSpace
    text_of: Callable[[str], str]
    ctx: int

    def nearest_examples(self, vector: Vectors, held_out: int | None) -> list[Example]:
        """The nearest example comes last, just before the row."""
        near = nearest(self.taught.vectors, vector, _NEAREST + 1).tolist()
        others = (at for at in near if at != held_out)
        return [self.examples[at] for at in _fitting(self.examples, others, _NEAREST, self.ctx)][
            ::-1
        ]

    def hint(self, vector: Vectors, logits: Matrix, held_out: int | None) -> str:
        """Name the likeliest labels with their nearest examples. The others stay allowed."""
        lines = []
        for name, field in self.space.fields.items():
            of_field = f' for "{name}"' if len(self.space.fields) > 1 else ""
            lines.append(f"The likeliest labels{of_field}, each with an example:")
            for at in np.argsort(-logits[field.columns], kind="stable")[:_LIKELIEST].tolist():
                own = self.taught.targets[:, field.columns.start + at].nonzero()[0]
                if self.space.is_label(label := self.space.labels[name][at]):
                    lines.append(
                        f"- {label_text(label)}{self._quoted(own[own != held_out], vector)}"
                    )
        return "\n".join(lines) + "\n\n"

    def _quoted(self, candidates: Indexes, vector: Vectors) -> str:
        if not len(candidates):
            return ""
        (at,) = candidates[nearest(self.taught.vectors[candidates], vector, 1)]
        text = " ".join(self.text_of(self.examples[at][0]).split())
        return f': "{text[:_LONGEST_IN_A_HINT]}{"..." * (len(text) > _LONGEST_IN_A_HINT)}"'
