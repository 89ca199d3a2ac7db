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
    """The answer to a row. Each attribute is keyed by the names of the answer's columns."""

    values: dict[str, Any]
    probabilities: votes.Scores = field(default_factory=dict)
    """The model's probabilities of a field's labels, if the back end gives them."""
    scores: dict[str, list[Any]] = field(default_factory=dict)
    """A field's confidence and its runner-up."""
    authors: dict[str, str] = field(default_factory=dict)
    """Who gave each field: `model`, `classifier` or `user`."""
    written: dict[str, Any] = field(default_factory=dict)
    """The values as the model wrote them."""


class ClassifyTask(GenerateTask):
    """A task whose answer has labels. Each *vote* asks about the row with the labels reordered."""

    _biases: list[votes.Scores] | None = None
    """For each vote, how much the model favours each label regardless of the row."""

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
        by_name = {name: self.form.labels_of(name) for name in self.form.labelled}
        return {name: labels for name, labels in by_name.items() if len(labels) <= MOST_LABELS}

    def _parts(self, run: Run) -> list[str | None]:
        """Return what a vote asks: `None` for the whole answer, and each field asked apart."""
        apart = list(run.job.wording.apart)
        return [*apart] if apart == self.form.names else [None, *apart]

    def requests(self, question: Question, run: Run, votes: range | None = None) -> list[Request]:
        if question.settled is not None:
            return [self.request(question, run)]
        return [
            self._scored(self.request(question, run, vote, part), run)
            for vote in votes or range(self.options.votes)
            for part in self._parts(run)
        ]

    def _scored(self, request: Request, run: Run) -> Request:
        """Return the request so that it asks for the labels' probabilities, if that is possible."""
        if not (self._labels and request.constraint and run.backend.info.scores_labels):
            return request
        if request.constraint.kind == "choice":
            return replace(request, labels={WHOLE_ANSWER: request.constraint.value})
        within = {
            name: labels
            for name, labels in self._labels.items()
            if name not in run.job.wording.apart
        }
        return replace(request, labels=within or None)

    def has_stages(self, run: Run) -> bool:
        return super().has_stages(run) or self._can_measure_bias(run)

    def _can_measure_bias(self, run: Run) -> bool:
        has_probes = run.job.wording.probes and self.form.leading_labelled
        return bool(has_probes and self._labels and run.backend.info.scores_labels)

    def prepare(self, work: Preparation) -> None:
        super().prepare(work)
        self.measure_bias(work)

    def measure_bias(self, work: Preparation, run: Run | None = None) -> None:
        """Measure the model's bias on the probes. A given `run` supplies another wording."""
        run = run or work.run
        if not self._can_measure_bias(run):
            return
        work.stage = "measuring which labels the model leans to"
        width = len(self.layout.columns)
        probes = [Question(self.asked([text] * width)) for text in run.job.wording.probes]
        by_probe = list(filter(None, self.answers_to(probes, work, run=run)))
        corrected = {
            name: labels
            for name, labels in self._labels.items()
            if name in self.form.leading_labelled
        }
        by_vote = zip(*(self._votes(answers, run) for answers in by_probe), strict=True)
        self._biases = [
            bias_of([verdict.probabilities for verdict in verdicts], corrected)
            for verdicts in by_vote
        ]

    def answers_to(
        self,
        questions: list[Question],
        work: Preparation,
        votes: range | None = None,
        run: Run | None = None,
    ) -> list[list[Answer] | None]:
        """Ask from a stage. Return each question's answers, or `None` if the model fails."""
        requests = [self.requests(question, run or work.run, votes) for question in questions]
        answers = iter(work.replies_to([request for group in requests for request in group]))
        grouped = ([next(answers) for _ in group] for group in requests)
        return [
            group if all(a.done.finish_reason == "stop" for a in group) else None
            for group in grouped
        ]

    def _votes(self, answers: list[Answer], run: Run) -> list[Verdict]:
        """Return a verdict for each vote. A field asked apart overrides the whole answer."""
        parts, verdicts = self._parts(run), list[Verdict]()
        for index, answer in enumerate(answers):
            if index % len(parts) == 0:
                verdicts.append(Verdict({}))
            verdict, apart = verdicts[-1], parts[index % len(parts)]
            verdict.values |= self.values_of(answer, run, apart)
            for key, scores in answer.label_scores.items():
                name = (apart or self.form.names[0]) if key == WHOLE_ANSWER else key
                verdict.probabilities[name] = scores
            if apart is None:
                verdict.written = dict(verdict.values)
        return verdicts

    def values_of(self, answer: Answer, run: Run, apart: str | None = None) -> dict[str, Any]:
        name = apart or self.form.names[0]
        if choices := (run.job.wording if apart is None else run.job.wording.apart[apart]).choices:
            return {name: self.form.labels_of(name)[choices.index(answer.text)]}
        data = parse_answer(answer.text)
        return dict(data) if self.form.fields else {name: data}

    def verdict_of(self, answers: list[Answer], run: Run, *, is_corrected: bool = True) -> Verdict:
        """Join the votes, and choose the labels with the highest mean probability."""
        labels = self._labels
        all_votes = self._votes(answers, run)
        scores = [vote_verdict.probabilities for vote_verdict in all_votes]
        if self._biases and is_corrected:
            scores = list(map(without_bias, scores, self._biases))
        means = votes.mean(scores)

        def agreement(vote: Verdict) -> float:
            scored = vote.probabilities
            return sum(means[f][votes.index_of(vote.values[f], labels[f])] for f in scored)

        # The other fields of the vote that agrees best, such as a reason, suit the labels best.
        best = max(all_votes, key=agreement)
        is_drawn = self.options.temperature and len(all_votes) == 1
        for name in best.probabilities:
            if not (is_drawn or self.form.has_tied_fields):
                best.values[name] = labels[name][means[name].index(max(means[name]))]
            best.scores[name] = votes.confidence(best.values[name], labels[name], means[name])
        return replace(best, probabilities=means)

    def _result(self, question: Question, answers: list[Answer], run: Run) -> Json | Attempt:
        verdict = self.verdict_of(answers, run, is_corrected=not question.images)
        return self.concluded(verdict, question, run)

    def concluded(self, verdict: Verdict, question: Question, run: Run) -> Json | Attempt:
        """Return the result. If labels changed, have the model write the other fields again."""
        labelled = {*self.form.labelled, *self.form.label_lists}
        if verdict.values == verdict.written or labelled.issuperset(self.form.names):
            return self.result_of(verdict)
        settled = {name: value for name, value in verdict.values.items() if name in labelled}
        request = self.request(replace(question, settled=settled), run)

        def result(answers: list[Answer]) -> Json:
            return self.result_of(replace(verdict, values=self.values_of(answers[0], run)))

        return self.attempt([request], result, run)

    def result_of(self, verdict: Verdict) -> Json:
        keys = self.form.labelled
        scores = {keys.get(name, name): value for name, value in verdict.scores.items()}
        parts = {"scores": scores, "by": verdict.authors}
        return self.form.result_of(verdict.values) | {
            key: value for key, value in parts.items() if value
        }
