"""Ask for labels with their probabilities, correct the model's bias, and join the votes."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from makeway.errors import OptionError
from makeway.jobs.options import MOST_LABELS
from makeway.jobs.tasks import votes
from makeway.jobs.tasks.base import Attempt
from makeway.jobs.tasks.bias import bias_of, without_bias
from makeway.jobs.tasks.generate import GenerateTask, Question
from makeway.jobs.tasks.preparation import Preparation
from makeway.jobs.tasks.run import Run
from makeway.protocol import Json
from makeway.protocol.answer import Answer
from makeway.protocol.backend import ModelInfo, check_scoring
from makeway.protocol.constraint import WHOLE_ANSWER, Labels, parse_answer
from makeway.protocol.request import Request


@dataclass
class Verdict:
    """The answer to a row. All its parts are keyed by the names of the answer's columns."""

    values: dict[str, Any]
    probabilities: votes.Scores = field(default_factory=dict)
    """The model's probabilities of a field's labels, if the back end gives them."""
    scores: dict[str, list[Any]] = field(default_factory=dict)
    """A field's confidence and its runner-up."""
    authors: dict[str, str] = field(default_factory=dict)
    written: dict[str, Any] = field(default_factory=dict)
    """The values as the model wrote them."""


class ClassifyTask(GenerateTask):
    _biases: list[votes.Scores] | None = None
    """For each vote, how much the model favours each label whatever it reads."""

    def check(self) -> None:
        super().check()
        if not self.options.needs_scores:
            return
        if "properties" in self.form.schema and not self.form.fields:
            raise OptionError(
                "{confidence} and {votes} need a schema that lists all its fields: without "
                "additionalProperties, patternProperties, or alternatives for the whole answer."
            )
        if not self._scored_names:
            raise OptionError(
                "{confidence} and {votes} need choices, or a schema with an enum or boolean field."
            )
        if max(map(len, self.form.labels.values()), default=0) > MOST_LABELS:
            raise OptionError(f"{{confidence}} and {{votes}} take up to {MOST_LABELS:,} labels.")

    def check_model(self, model: ModelInfo) -> None:
        if self.options.needs_scores and self.options.method != "classifier":
            check_scoring(model)
        super().check_model(model)

    @cached_property
    def _labels(self) -> Labels:
        """The labels whose probabilities are asked for, by name."""
        own = {name: self.form.labels_of(name) for name in self.form.labelled}
        return {name: labels for name, labels in own.items() if len(labels) <= MOST_LABELS}

    def request(self, question: Question, run: Run, vote: int = 0) -> Request:
        request, choices = super().request(question, run, vote), run.job.wording.choices
        if question.settled or not (self._labels and run.backend.info.scores_labels):
            return request
        return replace(request, labels={WHOLE_ANSWER: choices} if choices else self._labels)

    def has_stages(self, run: Run) -> bool:
        return super().has_stages(run) or self._can_measure_bias(run)

    def _can_measure_bias(self, run: Run) -> bool:
        return bool(run.job.wording.probes and self._labels and run.backend.info.scores_labels)

    def prepare(self, work: Preparation) -> None:
        super().prepare(work)
        self._measure_bias(work)

    def _measure_bias(self, work: Preparation) -> None:
        if self._biases or not self._can_measure_bias(run := work.run):
            return
        work.stage = "measuring which labels the model leans to"
        width = len(self.layout.columns)
        probes = [Question(self.asked([text] * width)) for text in run.job.wording.probes]
        # A label that follows the model's own words, such as a reason, must suit those words.
        names = self.form.names
        leading = next((at for at, name in enumerate(names) if name not in self._labels), None)
        corrected = {name: self._labels[name] for name in names[:leading]}
        self._biases = []
        for vote in range(self.options.votes if corrected else 0):
            answers = work.replies_to([self.request(probe, run, vote) for probe in probes])
            self._biases.append(bias_of(list(map(self._scores_of, answers)), corrected))

    def _scores_of(self, answer: Answer) -> votes.Scores:
        scores = answer.label_scores
        return {self.form.names[0]: scores[WHOLE_ANSWER]} if WHOLE_ANSWER in scores else scores

    def _values_of(self, answer: Answer, run: Run) -> dict[str, Any]:
        if choices := run.job.wording.choices:
            name = self.form.names[0]
            return {name: self.form.labels_of(name)[choices.index(answer.text)]}
        data = parse_answer(answer.text)
        return dict(data) if self.form.fields else {self.form.names[0]: data}

    def verdict_of(self, answers: list[Answer], run: Run, *, is_corrected: bool = True) -> Verdict:
        labels, scores = self._labels, list(map(self._scores_of, answers))
        if self._biases and is_corrected:
            scores = list(map(without_bias, scores, self._biases))
        means = votes.mean(scores)

        def agreement(answer: Answer) -> float:
            own, scored = self._values_of(answer, run), self._scores_of(answer)
            return sum(means[f][votes.index_of(own[f], labels[f])] for f in scored)

        # The other fields of the vote that agrees best, such as a reason, suit the labels best.
        best = max(answers, key=agreement)
        values = self._values_of(best, run)
        verdict = Verdict(values, means, written=dict(values))
        is_drawn = self.options.temperature and len(answers) == 1
        for name in self._scores_of(best):
            if not (is_drawn or self.form.has_tied_fields):
                values[name] = labels[name][means[name].index(max(means[name]))]
            verdict.scores[name] = votes.confidence(values[name], labels[name], means[name])
        return verdict

    def _result(self, question: Question, answers: list[Answer], run: Run) -> Json | Attempt:
        verdict = self.verdict_of(answers, run, is_corrected=not question.images)
        return self.concluded(verdict, question, run)

    def concluded(self, verdict: Verdict, question: Question, run: Run) -> Json | Attempt:
        """If the labels are not those that the model wrote, it writes the other fields again."""
        labelled = {*self.form.labelled, *self.form.label_lists}
        if verdict.values == verdict.written or labelled.issuperset(self.form.names):
            return self.result_of(verdict)
        settled = {name: value for name, value in verdict.values.items() if name in labelled}
        request = self.request(replace(question, settled=settled), run)

        def result(answers: list[Answer]) -> Json:
            return self.result_of(replace(verdict, values=self._values_of(answers[0], run)))

        return self.attempt([request], result, run)

    def result_of(self, verdict: Verdict) -> Json:
        keys = self.form.labelled
        scores = {keys.get(name, name): own for name, own in verdict.scores.items()}
        parts = {"scores": scores, "by": verdict.authors}
        return self.form.result_of(verdict.values) | {key: own for key, own in parts.items() if own}
