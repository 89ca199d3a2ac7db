"""Ask for labels with their probabilities, in one or more votes, and join the votes."""

from dataclasses import replace
from typing import Any

from makeway.errors import OptionError
from makeway.jobs.options import MOST_LABELS
from makeway.jobs.rows import Images, Row
from makeway.jobs.tasks import votes
from makeway.jobs.tasks.base import Attempt, NotReady, Run
from makeway.jobs.tasks.bias import BLANKS, BiasProbe
from makeway.jobs.tasks.generate import GenerateTask
from makeway.protocol import Json
from makeway.protocol.answer import Answer
from makeway.protocol.backend import ModelInfo, check_scoring
from makeway.protocol.constraint import WHOLE_ANSWER, parse_answer
from makeway.protocol.request import Request
from makeway.tables.cells import Cell

_TIE_FIELDS_TOGETHER = {"if", "not", "dependentSchemas", "dependencies", "enum", "const"}
"""With one of these keywords, labels from different votes may not make a valid answer."""


class ClassifyTask(GenerateTask):
    _probe: BiasProbe | None = None
    _biases: list[votes.Scores] | None = None
    """For each vote, how much the model favours each label whatever it reads."""

    def check(self) -> None:
        super().check()
        if "properties" in self.form.schema and not self.form.fields:
            raise OptionError(
                "{confidence} and {votes} need a schema that lists all its fields: without "
                "additionalProperties, patternProperties, or alternatives for the whole answer."
            )
        if not self.form.labels:
            raise OptionError(
                "{confidence} and {votes} need choices, or a schema with an enum or boolean field."
            )
        if max(map(len, self.form.labels.values())) > MOST_LABELS:
            raise OptionError(f"{{confidence}} and {{votes}} take up to {MOST_LABELS:,} labels.")

    def check_model(self, model: ModelInfo) -> None:
        check_scoring(model)
        super().check_model(model)

    def request(self, cells: list[Cell], images: Images, run: Run, vote: int = 0) -> Request:
        labels = self.form.labels
        if WHOLE_ANSWER in labels:
            labels = {WHOLE_ANSWER: list(map(run.job.wording.framed, labels[WHOLE_ANSWER]))}
        return replace(super().request(cells, images, run, vote), labels=labels)

    def _attempt(self, row: Row, run: Run) -> Attempt:
        if self._biases is None and self.options.votes > 1 and WHOLE_ANSWER in self.form.labels:
            self._biases = self._measured_biases(run)
        return super()._attempt(row, run)

    def _measured_biases(self, run: Run) -> list[votes.Scores]:
        if self._probe is None or self._probe.is_lost:
            rows = [[blank] * len(self.layout.columns) for blank in BLANKS]
            requests = [
                [self.request(cells, None, run, vote) for cells in rows]
                for vote in range(self.options.votes)
            ]
            self._probe = BiasProbe(run, requests)
        if (biases := self._probe.biases()) is None:
            raise NotReady
        return biases

    def _result(self, request: Request, answers: list[Answer], run: Run) -> Json:
        labels, is_choice = self.form.labels, WHOLE_ANSWER in self.form.labels
        scores = [answer.label_scores for answer in answers]
        means = votes.mean(
            list(map(votes.without_bias, scores, self._biases)) if self._biases else scores
        )

        def fields_of(answer: Answer) -> dict[str, Any]:
            if is_choice:
                return {WHOLE_ANSWER: run.job.wording.unframed(answer.text)}
            return dict(parse_answer(answer.text))

        def agreement(answer: Answer) -> float:
            own = fields_of(answer)
            return sum(means[f][votes.index_of(own[f], labels[f])] for f in answer.label_scores)

        # The other fields of the vote that agrees best, such as a reason, suit the labels best.
        best = max(answers, key=agreement)
        fields, confidences = fields_of(best), {}
        takes_likeliest = len(answers) > 1 and not _TIE_FIELDS_TOGETHER & self.form.root.keys()
        for name in best.label_scores:
            if takes_likeliest:
                fields[name] = labels[name][means[name].index(max(means[name]))]
            confidences[name] = votes.confidence(fields[name], labels[name], means[name])
        answer = {"text": fields[WHOLE_ANSWER]} if is_choice else {"data": fields}
        return answer | {"scores": confidences}
