"""Label rows with a classifier that learns from examples, and ask the model where that helps.

The stages embed the examples, train the classifier, choose a policy, and give the classifier's
answers to all rows that the model is not needed for. The runner then asks the model about the rest.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from makeway.errors import OptionError
from makeway.jobs.rows import Row
from makeway.jobs.store.answers import Answers, Finished
from makeway.jobs.tasks.base import Attempt
from makeway.jobs.tasks.classify import ClassifyTask, Verdict
from makeway.jobs.tasks.generate import Conclusion, GenerateTask, Question
from makeway.jobs.tasks.learning import findings
from makeway.jobs.tasks.learning.agreeing import Agreeing
from makeway.jobs.tasks.learning.choosing import SAMPLE, Choosing
from makeway.jobs.tasks.learning.guidance import MOST_ALONE, Guide, guide_for, shared_examples
from makeway.jobs.tasks.learning.label_space import LabelSpace
from makeway.jobs.tasks.learning.training_set import TrainingSet
from makeway.jobs.tasks.preparation import Preparation
from makeway.jobs.tasks.replies import Replies
from makeway.jobs.tasks.run import Run
from makeway.learn import Matrix
from makeway.learn.classifier import Classifier
from makeway.learn.fields import CLASSIFIER_ALONE
from makeway.learn.policy import Policy
from makeway.protocol import Json
from makeway.protocol.answer import Answer
from makeway.protocol.request import Request

_ANSWER_TOKENS = 64


class LearnTask(ClassifyTask):
    _guide: Guide | None = None
    _classifier: Classifier | None = None
    """There is no classifier if the answer has no labels."""
    _policy: Policy | None = None
    """Without a policy, the model's answer stands alone."""
    _known: dict[str, str]
    """The answers of the examples, by their prompts. Of two equal examples, the later counts."""

    def check(self) -> None:
        if self.options.agree and self.options.method != "auto":
            raise OptionError("{agree} is a method of its own, so give no {method} with it.")
        super().check()
        if self.options.method != "classifier" or self.options.examples:
            return
        space = LabelSpace(self.form)
        _, name_targets = space.names()
        named = name_targets.sum(axis=0) > 0
        if self.form.label_lists or any(named[f.columns].sum() < 2 for f in space.fields.values()):
            raise OptionError("For these labels, {method} classifier needs {examples}.")

    @property
    def learnt_names(self) -> list[str]:
        return [] if self.options.method == "model" else list(self.form.learnable)

    def has_stages(self, run: Run) -> bool:
        return True

    def prepare(self, work: Preparation) -> None:
        run, share = work.run, self.options.agree
        self._known = dict(run.store.examples(run.job))
        if share or run.job.embedder is None:
            self._shown = shared_examples(self.form, self._known, run.backend.info.ctx, MOST_ALONE)
            if run.job.embedder is None:
                self._say(run, findings.without_embedder(len(self._shown), len(self._known)))
            self.measure_bias(work)
        if run.job.embedder is None or not self.prompt:
            return
        training = TrainingSet(work, self.form, self._known, self.prompt.within_frame)
        if share:
            Agreeing(self, training, work).run(share, self._is_for_classifier)
        else:
            self._guide = guide_for(self.form, training, self.options.method, run.backend.info.ctx)
            self._learn(self._guide, work)
            self._fill_in(training, work)

    def _say(self, run: Run, sentence: str) -> None:
        run.store.note_findings(run.job, {"method": sentence})

    def _learn(self, guide: Guide, work: Preparation) -> None:
        run, method = work.run, self.options.method
        work.stage = "training the classifier"
        self._shown = guide.shared
        self._classifier = classifier = guide.training.classifier() if self.form.learnable else None
        if classifier and method == "classifier":
            self._policy = Policy.uniform(classifier, CLASSIFIER_ALONE)
            self._say(run, findings.as_ordered(classifier, len(self._known)))
        elif classifier and method == "auto":
            if guide.manner == "shared":  # The probes can't have examples of their own.
                self.measure_bias(work)
            sample = filter(self._is_for_classifier, Answers(run.store, run.job).sample(SAMPLE))
            self._policy, sentence = Choosing(self, guide, classifier, work).policy(list(sample))
            self._say(run, sentence)

    def _is_for_classifier(self, row: Row) -> bool:
        """Whether the row is readable text, and not an example."""
        cells = row.content
        if row.images or self.skips(cells) or self.fault(cells, None):
            return False
        return not (self.learnt_names and self.asked(cells) in self._known)

    def _fill_in(self, training: TrainingSet, work: Preparation) -> None:
        """Embed the open rows, and store the classifier's answer where no model is needed."""
        classifier, policy = self._classifier, self._policy
        work.stage = "embedding and classifying the rows"
        after = -1
        answers = Answers(work.run.store, work.run.job)
        while page := answers.open_rows(after):
            work.make_way()
            rows = list(filter(self._is_for_classifier, page))
            after = page[-1].position
            vectors = training.vectors_of([self.asked(row.content) for row in rows])
            if classifier and policy and self.form.has_only_labels:
                decisions = classifier.decide(classifier.logits(vectors))
                settled = np.flatnonzero(~policy.asks(decisions)).tolist()
                verdicts = ((rows[at], training.space.verdict_of(decisions, at)) for at in settled)
                answers.record([Finished(row, False, self.result_of(v)) for row, v in verdicts])

    def _attempt(self, row: Row, run: Run) -> Attempt:
        asked = self.asked(row.content)
        if self.learnt_names and not row.images and asked in self._known:
            return _at_once(self._users_result(self._known[asked]))
        if row.images or not self._guide:
            return super()._attempt(row, run)
        training, classifier, policy = self._guide.training, self._classifier, self._policy
        vectors = training.vectors_of([asked])
        logits = classifier.logits(vectors) if classifier else np.zeros((1, 0))
        question = self._guide.question(asked, vectors[0], logits[0], None)
        if not (classifier and policy):
            return self.asking(row, question, self._result, run)
        decisions = classifier.decide(logits)
        by_classifier = training.space.verdict_of(decisions, 0)
        is_doubtful = policy.asks(decisions)[0]
        if (
            is_doubtful
            and self.form.has_only_labels
            and all(w.classifier for w in policy.weighings)
        ):
            is_doubtful = self._fits(question, run)
        if self.form.has_only_labels and not is_doubtful:
            return _at_once(self.result_of(by_classifier))
        if is_doubtful:
            return self.asking(row, question, partial(self._weighed, training.space, logits), run)
        return self.asking(
            row,
            replace(question, settled=by_classifier.values),
            partial(self._with_free_fields, by_classifier),
            run,
        )

    def _users_result(self, answer: str) -> Json:
        scores = {name: [1.0, None] for name in self.learnt_names}
        authors = dict.fromkeys(self.form.names, "user")
        return self.result_of(Verdict(self.form.values_of_example(answer), {}, scores, authors))

    def _fits(self, question: Question, run: Run) -> bool:
        """Whether the question fits the model's context.

        If it doesn't, the classifier answers alone, since the classifier has read the whole row.
        """
        request = self.request(question, run)
        room = run.backend.info.ctx - _ANSWER_TOKENS
        if self.options.truncate or request.length + len(run.job.wording.instructions[0]) < room:
            return True
        return (
            len(question.asked) < _ANSWER_TOKENS * room
            and len(run.backend.tokenize(request)) < room
        )

    def _result(self, question: Question, answers: list[Answer], run: Run) -> Json | Attempt:
        if not self.form.labels:
            return GenerateTask._result(self, question, answers, run)
        return super()._result(question, answers, run)

    def _weighed(
        self, space: LabelSpace, logits: Matrix, question: Question, answers: list[Answer], run: Run
    ) -> Json | Attempt:
        """Weigh the model's answer against the classifier's logits.

        The model counts as a field's author if its answer wins.
        """
        assert self._policy
        verdict = self.verdict_of(answers, run)
        decisions = self._policy.decide(logits, space.beliefs_of(verdict)[None])
        joint = space.verdict_of(decisions, 0)
        by_model = space.targets_of(verdict.values)
        for (name, field), decision, weighing in zip(
            space.fields.items(), decisions, self._policy.weighings, strict=True
        ):
            agrees = (decision.chosen[0] == by_model[field.columns]).all()
            if not agrees:
                verdict.values.pop(name, None)
                if name in joint.values:
                    verdict.values[name] = joint.values[name]
            verdict.authors[name] = "model" if agrees and weighing.model else "classifier"
        verdict.scores |= joint.scores
        return self.concluded(verdict, question, run)

    def _with_free_fields(
        self, settled: Verdict, _: Question, answers: list[Answer], run: Run
    ) -> Json:
        """Return the classifier's labels, with the other fields that the model wrote for them."""
        return self.result_of(replace(settled, values=self.values_of(answers[0], run)))

    def attempt(self, requests: list[Request], conclude: Conclusion, run: Run) -> Attempt:
        """Keep the model's replies as memos, so that a job with more examples can reuse them."""
        attempt = super().attempt(requests, conclude, run)
        replies = Replies(run)
        if all(known := replies.recalled(requests)):
            attempt.answers[:] = filter(None, known)
            return Attempt([], [], attempt.result)
        return replace(attempt, memos=partial(replies.worth_keeping, requests, attempt.answers))


def _at_once(result: Json) -> Attempt:
    return Attempt([], [], lambda: result)
