"""Run the stage of `--method auto` that tries the model, and chooses a policy from the outcome."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from makeway.jobs.rows import Row
from makeway.jobs.tasks.classify import ClassifyTask
from makeway.jobs.tasks.generate import Question
from makeway.jobs.tasks.learning import findings
from makeway.jobs.tasks.learning.guidance import Guide
from makeway.jobs.tasks.preparation import Preparation
from makeway.learn import Indexes, Matrix
from makeway.learn.classifier import Classifier
from makeway.learn.fields import EVEN
from makeway.learn.policy import Policy, can_compare, compare, weighing_without_truth

SAMPLE = 48
"""The number of rows that the model is tried on where examples are too few."""
_FIRST_LOOK = 24
"""The examples in the model's first trial. Shared examples make prompts cheap, which doubles it."""


@dataclass(frozen=True)
class Choosing:
    task: ClassifyTask
    guide: Guide
    classifier: Classifier
    work: Preparation

    def policy(self, sample: Sequence[Row]) -> tuple[Policy, str]:
        """Return the policy, and a sentence on why it was chosen."""
        classifier, guide, examples = self.classifier, self.guide, self.guide.training.examples
        held_out = examples[: len(classifier.held_out_targets)]
        usable = np.flatnonzero([example not in guide.shared for example in held_out])
        if can_compare(classifier, len(usable)):
            self.work.stage = "comparing the classifier with the model"
            first_look = _FIRST_LOOK * (2 if guide.manner == "shared" else 1)
            comparison = compare(classifier, usable, self._on_examples, first_look)
            return comparison.policy, findings.after_comparison(comparison, classifier)
        weighing = EVEN
        is_one_label = bool(self.work.run.job.wording.choices)
        if sample and is_one_label and (self.task.form.has_many_labels or not examples):
            self.work.stage = "trying the model on a sample"
            prompts = [self.task.asked(row.content) for row in sample]
            logits = classifier.logits(guide.training.vectors_of(prompts))
            orders = None, range(1), range(1, 2)
            beliefs = (self._beliefs(list(map(Question, prompts)), votes) for votes in orders)
            weighing = weighing_without_truth(logits, *beliefs)
        sentence = findings.without_comparison(weighing, len(examples))
        return Policy.uniform(classifier, weighing), sentence

    def _on_examples(self, chosen: Indexes) -> Matrix:
        training, logits = self.guide.training, self.classifier.held_out_logits
        questions = [
            self.guide.question(
                training.examples[at][0], training.solved.vectors[at], logits[at], at
            )
            for at in chosen.tolist()
        ]
        return self._beliefs(questions, None)

    def _beliefs(self, questions: list[Question], votes: range | None) -> Matrix:
        """Return the model's probabilities for each question, or NaN where the model fails.

        With `votes`, only those votes are asked, and the model's bias is not corrected.
        """
        task, run, space = self.task, self.work.run, self.guide.training.space
        fitted = [task.fitted(question, run) for question in questions]
        beliefs = np.full((len(questions), space.width), np.nan)
        for at, answers in enumerate(task.answers_to(fitted, self.work, votes)):
            if answers:
                verdict = task.verdict_of(answers, run, is_corrected=votes is None)
                beliefs[at] = space.beliefs_of(verdict)
        return beliefs
