"""Run the stages of `--agree`.

They embed all rows, ask the model until an audit passes, and let the classifier answer the rest.
"""

import tempfile
from collections.abc import Callable

import numpy as np

from makeway.jobs.rows import Row, has_answer
from makeway.jobs.store.answers import Answers, Finished
from makeway.jobs.tasks.classify import ClassifyTask
from makeway.jobs.tasks.learning import findings
from makeway.jobs.tasks.learning.text_vectors import STORED
from makeway.jobs.tasks.learning.training_set import TrainingSet
from makeway.jobs.tasks.preparation import Preparation
from makeway.learn import Indexes, Targets
from makeway.learn.agreement import Certificate, Certifier
from makeway.tables.cells import label_text

_PAGE = 2048


class Agreeing:
    def __init__(self, task: ClassifyTask, training: TrainingSet, work: Preparation) -> None:
        self._task = task
        self._training = training
        self._work = work
        self._answers = Answers(work.run.store, work.run.job)
        self._positions: list[int] = []

    def run(self, share: float, is_eligible: Callable[[Row], bool]) -> None:
        """Certify an agreement of `share`, and store the classifier's answers.

        Rows that are not eligible stay open. If nothing is certified, all unanswered rows stay
        open.
        """
        work, run, training = self._work, self._work.run, self._training
        self._answers.withdraw("classifier")  # Retrying a failed row may change the outcome.
        run.store.note_findings(run.job, {})
        with tempfile.TemporaryFile(dir=run.store.database.folder) as file:
            work.stage = "embedding the rows"
            after = -1
            while page := self._answers.distinct_rows(after):
                rows = list(filter(is_eligible, page))
                after = page[-1].position
                prompts = [self._task.asked(row.content) for row in rows]
                file.write(self._training.vectors_of(prompts).tobytes())
                self._positions += [row.position for row in rows]
            if not self._positions:
                return
            vectors = np.memmap(file, STORED, "r+").reshape(len(self._positions), -1)
            repeats = self._answers.repeats()
            copies = np.array([1 + repeats.get(position, 0) for position in self._positions])
            certifier = Certifier(
                vectors=vectors,
                copies=copies,
                share=share,
                ask=self._ask,
                fields=list(training.space.fields.values()),
                examples=training.solved,
                names=training.names,
                pause=work.make_way,
                on_stage=lambda stage: setattr(work, "stage", stage),
            )
            certificate = certifier.run()
            counts = len(certifier.answers), int(copies.sum()), self._rare_labels(certifier)
            run.store.note_findings(run.job, findings.of_agreement(certificate, share, *counts))
            if certificate:
                self._fill_in(certifier, certificate)

    def _rows(self, indexes: Indexes) -> list[Row]:
        return [self._answers.row(self._positions[at]) for at in indexes]

    def _ask(self, indexes: Indexes) -> list[Targets | None]:
        return [
            self._training.space.targets_of(self._task.form.given(result))
            if has_answer(result)
            else None
            for result in self._work.results_of(self._rows(indexes))
        ]

    def _rare_labels(self, certifier: Certifier) -> list[str]:
        space = self._training.space
        given = (targets for targets in certifier.answers.values() if targets is not None)
        counts = sum(given, np.zeros(space.width, int))
        return [
            (f"{name}=" if len(space.fields) > 1 else "") + label_text(label)
            for name, field in space.fields.items()
            for label, count in zip(space.labels[name], counts[field.columns], strict=True)
            if count < findings.RARE and space.is_label(label)
        ]

    def _fill_in(self, certifier: Certifier, certificate: Certificate) -> None:
        self._work.stage = "classifying the other rows"
        classifier = certificate.classifier
        rest = np.setdiff1d(np.arange(len(self._positions)), list(certifier.answers))
        for start in range(0, len(rest), _PAGE):
            self._work.make_way()
            page = rest[start : start + _PAGE]
            decisions = classifier.decide(classifier.logits(certifier.vectors[page]))
            verdicts = (self._training.space.verdict_of(decisions, at) for at in range(len(page)))
            pairs = zip(self._rows(page), verdicts, strict=True)
            self._answers.record([Finished(r, False, self._task.result_of(v)) for r, v in pairs])
