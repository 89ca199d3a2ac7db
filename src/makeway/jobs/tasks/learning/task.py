"""Label rows with a classifier that learns from examples, and ask the model where that helps.

The stages embed the examples, train the classifier, choose a policy, and give the classifier's
answers to all rows that the model is not needed for. The runner then asks the model about the rest.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from makeway.errors import OptionError
from makeway.jobs.options import MOST_SHOWN
from makeway.jobs.rows import Row
from makeway.jobs.store.answers import Answers, Finished
from makeway.jobs.tasks.base import Attempt
from makeway.jobs.tasks.classify import ClassifyTask, Verdict
from makeway.jobs.tasks.generate import Conclusion, GenerateTask, Question
from makeway.jobs.tasks.learning import findings
from makeway.jobs.tasks.learning.agreeing import Agreeing
from makeway.jobs.tasks.learning.guidance import Guide, spread_over_answers
from makeway.jobs.tasks.learning.label_space import LabelSpace
from makeway.jobs.tasks.learning.lessons import Lessons
from makeway.jobs.tasks.preparation import Preparation
from makeway.jobs.tasks.replies import Replies
from makeway.jobs.tasks.run import Run
from makeway.jobs.wording import is_binary
from makeway.learn import Indexes, Matrix, Vectors
from makeway.learn.classifier import Classifier
from makeway.learn.fields import CLASSIFIER_ALONE, EVEN, Weighing
from makeway.learn.policy import Policy, can_compare, compare, weighing_without_truth
from makeway.protocol import Json
from makeway.protocol.answer import Answer
from makeway.protocol.request import Request

_SHARED, _SHARED_WITHOUT_VECTORS = 16, 32
"""How many examples all rows share, at most."""
_FIRST_LOOK, _SAMPLE = 24, 48
_ANSWER_TOKENS = 64


class _Learnt(NamedTuple):
    lessons: Lessons
    guide: Guide
    classifier: Classifier | None
    """There is no classifier if the answer has no labels."""


class LearnTask(ClassifyTask):
    _learnt: _Learnt | None = None
    _policy: Policy | None = None
    """Without a policy, the model's answer stands alone."""
    _gives_hints = _shows_nearest = False
    _known: dict[str, str]
    """The answers of the examples, by their prompts. Of two equal examples, the later counts."""

    def check(self) -> None:
        if self.options.agree and self.options.method != "auto":
            raise OptionError("{agree} is a method of its own, so give no {method} with it.")
        super().check()
        if self.options.method != "classifier" or self.options.examples:
            return
        named = (space := LabelSpace(self.form)).names()[1].sum(axis=0) > 0
        if self.form.label_lists or any(named[f.columns].sum() < 2 for f in space.fields.values()):
            raise OptionError("For these labels, {method} classifier needs {examples}.")

    @property
    def learnt_names(self) -> list[str]:
        return [] if self.options.method == "model" else list(self.form.learnable)

    def has_stages(self, run: Run) -> bool:
        return True

    def prepare(self, work: Preparation) -> None:
        run, ctx = work.run, work.run.backend.info.ctx
        self.examples = run.store.examples(run.job)
        self._known = dict(self.examples)
        distinct = list(self._known.items())
        if run.job.embedder is None or self.options.agree:
            self._shown = self.examples
            if len(distinct) > (MOST_SHOWN if self.options.agree else _SHARED_WITHOUT_VECTORS):
                self._shown = spread_over_answers(distinct, _SHARED_WITHOUT_VECTORS, ctx)
            if run.job.embedder is None:
                self._say(run, findings.without_embedder(len(self._shown), len(distinct)))
            self._measure_bias(work)
        if run.job.embedder is not None and self.prompt:
            lessons = Lessons(work, self.form, self._known, self.prompt.within_frame)
            if self.options.agree:
                Agreeing(self, lessons, work).run(self.options.agree, self._is_new_text)
            else:
                self._learn(lessons, work)
                self._fill_in(work)

    def _say(self, run: Run, sentence: str) -> None:
        run.store.note_findings(run.job, {"method": sentence})

    def _learn(self, lessons: Lessons, work: Preparation) -> None:
        run, form, method = work.run, self.form, self.options.method
        work.stage, count, ctx = "training the classifier", len(self._known), run.backend.info.ctx
        classifier = lessons.classifier() if form.learnable else None
        guide = Guide(lessons.examples, lessons.taught, lessons.space, lessons.text_of, ctx)
        self._learnt = _Learnt(lessons, guide, classifier)
        has_many = form.has_only_labels and form.has_many_labels
        if count > _SHARED and not has_many and (method == "model" or not form.has_only_labels):
            self._shows_nearest = True
        elif not has_many and not (form.has_only_labels and self._is_binary):
            self._shown = spread_over_answers(list(self._known.items()), _SHARED, ctx)
        if classifier is None or method == "model":
            self._gives_hints = has_many
            return
        if method == "classifier":
            self._policy = Policy.uniform(classifier, CLASSIFIER_ALONE)
            self._say(run, findings.as_ordered(classifier, count))
            return
        held_out = lessons.examples[: len(classifier.held_out_targets)]
        usable = np.flatnonzero([example not in self._shown for example in held_out])
        is_comparable = can_compare(classifier, len(usable))
        self._gives_hints = has_many and is_comparable
        if not (self._gives_hints or self._shows_nearest):
            self._measure_bias(work)
        if is_comparable:
            work.stage = "comparing the classifier with the model"
            first_look = _FIRST_LOOK * (1 if self._gives_hints or self._shows_nearest else 2)
            ask = partial(self._beliefs_on_examples, self._learnt, work)
            comparison = compare(classifier, usable, ask, first_look)
            self._policy = comparison.policy
            self._say(run, findings.after_comparison(comparison, classifier))
        else:
            weighing = self._weighing_by_sample(lessons, classifier, work) if has_many else EVEN
            self._policy = Policy.uniform(classifier, weighing)
            self._say(run, findings.without_comparison(weighing, count))

    @property
    def _is_binary(self) -> bool:
        """A small model answers a question with two labels worse if it is shown examples."""
        return not self.form.label_lists and all(map(is_binary, self.form.labels.values()))

    def _question(
        self, asked: str, vector: Vectors, logits: Matrix, held_out: int | None
    ) -> Question:
        assert self._learnt
        guide = self._learnt.guide
        return Question(
            asked,
            examples=guide.nearest_examples(vector, held_out) if self._shows_nearest else None,
            hint=guide.hint(vector, logits, held_out) if self._gives_hints else "",
        )

    def _beliefs_on_examples(self, learnt: _Learnt, work: Preparation, chosen: Indexes) -> Matrix:
        lessons, classifier = learnt.lessons, learnt.classifier
        assert classifier
        questions = [
            self._question(
                lessons.examples[at][0],
                lessons.taught.vectors[at],
                classifier.held_out_logits[at],
                at,
            )
            for at in chosen.tolist()
        ]
        return self._beliefs(lessons.space, questions, None, work)

    def _beliefs(
        self, space: LabelSpace, questions: list[Question], votes: range | None, work: Preparation
    ) -> Matrix:
        """A question that the model fails on gets no belief in any label."""
        beliefs = np.zeros((len(questions), space.width))
        for at, answers in enumerate(self.answers_to(questions, work, votes)):
            if answers:
                verdict = self.verdict_of(answers, work.run, is_corrected=votes is None)
                beliefs[at] = space.beliefs_of(verdict)
        return beliefs

    def _weighing_by_sample(
        self, lessons: Lessons, classifier: Classifier, work: Preparation
    ) -> Weighing:
        rows = filter(self._is_new_text, Answers(work.run.store, work.run.job).sample(_SAMPLE))
        prompts = [self.asked(row.content) for row in rows]
        if not (prompts and work.run.job.wording.choices):
            return EVEN
        work.stage, questions = "trying the model on a sample", list(map(Question, prompts))
        orders = (self._beliefs(lessons.space, questions, range(n, n + 1), work) for n in (0, 1))
        return weighing_without_truth(classifier.logits(lessons.vectors_of(prompts)), *orders)

    def _is_new_text(self, row: Row) -> bool:
        """Whether the row is one for the classifier: readable text, and not an example."""
        cells = row.content
        if row.images or self.skips(cells) or self.fault(cells, None):
            return False
        return not (self.learnt_names and self.asked(cells) in self._known)

    def _fill_in(self, work: Preparation) -> None:
        assert self._learnt
        (lessons, _, classifier), policy = self._learnt, self._policy
        work.stage, after = "embedding and classifying the rows", -1
        answers = Answers(work.run.store, work.run.job)
        while page := answers.open_rows(after):
            work.make_way()
            rows, after = list(filter(self._is_new_text, page)), page[-1].position
            vectors = lessons.vectors_of([self.asked(row.content) for row in rows])
            if classifier and policy and self.form.has_only_labels:
                decisions = classifier.decide(classifier.logits(vectors))
                settled = np.flatnonzero(~policy.asks(decisions)).tolist()
                verdicts = ((rows[at], lessons.space.verdict_of(decisions, at)) for at in settled)
                answers.record([Finished(row, False, self.result_of(v)) for row, v in verdicts])

    def _attempt(self, row: Row, run: Run) -> Attempt:
        asked = self.asked(row.content)
        if self.learnt_names and not row.images and asked in self._known:
            return _at_once(self._users_result(self._known[asked]))
        if row.images or not self._learnt:
            return super()._attempt(row, run)
        (lessons, _, classifier), policy = self._learnt, self._policy
        vectors = lessons.vectors_of([asked])
        logits = classifier.logits(vectors) if classifier else np.zeros((1, 0))
        question = self._question(asked, vectors[0], logits[0], None)
        if not (classifier and policy):
            return self.asking(row, question, self._result, run)
        decisions = classifier.decide(logits)
        own, is_doubtful = lessons.space.verdict_of(decisions, 0), policy.asks(decisions)[0]
        if self.form.has_only_labels and not (is_doubtful and self._fits(question, run)):
            return _at_once(self.result_of(own))
        if is_doubtful:
            return self.asking(row, question, partial(self._weighed, lessons.space, logits), run)
        return self.asking(
            row, replace(question, settled=own.values), partial(self._around, own), run
        )

    def _users_result(self, answer: str) -> Json:
        scores = {name: [1.0, None] for name in self.learnt_names}
        authors = dict.fromkeys(self.form.names, "user")
        return self.result_of(Verdict(self.form.values_of_example(answer), {}, scores, authors))

    def _fits(self, question: Question, run: Run) -> bool:
        """The classifier has read all of a row that is too long for the model."""
        request, room = self.request(question, run), run.backend.info.ctx - _ANSWER_TOKENS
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
        """A field is the model's if the model's own answer wins."""
        assert self._policy
        verdict = self.verdict_of(answers, run)
        decisions = self._policy.decide(logits, space.beliefs_of(verdict)[None])
        joint, models_own = space.verdict_of(decisions, 0), space.targets_of(verdict.values)
        for (name, field), own, how in zip(
            space.fields.items(), decisions, self._policy.weighings, strict=True
        ):
            if not (agrees := (own.chosen[0] == models_own[field.columns]).all()):
                verdict.values.pop(name, None)
                verdict.values |= {name: joint.values[name]} if name in joint.values else {}
            verdict.authors[name] = "model" if agrees and how.model else "classifier"
        verdict.scores |= joint.scores
        return self.concluded(verdict, question, run)

    def _around(self, settled: Verdict, _: Question, answers: list[Answer], run: Run) -> Json:
        """Return the classifier's labels, with the other fields that the model wrote for them."""
        return self.result_of(replace(settled, values=self.values_of(answers[0], run)))

    def attempt(self, requests: list[Request], conclude: Conclusion, run: Run) -> Attempt:
        """The model's replies are kept as memos, so that a job with more examples reuses them."""
        attempt, replies = super().attempt(requests, conclude, run), Replies(run)
        if all(known := replies.recalled(requests)):
            attempt.answers[:] = filter(None, known)
            return Attempt([], [], attempt.result)
        return replace(attempt, memos=partial(replies.worth_keeping, requests, attempt.answers))


def _at_once(result: Json) -> Attempt:
    return Attempt([], [], lambda: result)
