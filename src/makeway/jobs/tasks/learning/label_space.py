"""Translate between a job's answers and the columns that a classifier has for their labels."""

from typing import Any

import numpy as np

from makeway.jobs.answer_form import AnswerForm, words_of
from makeway.jobs.tasks.classify import Verdict
from makeway.jobs.tasks.votes import index_of
from makeway.learn import Matrix, Targets
from makeway.learn.fields import Decisions, Field, OneOf, SetOf

_LEFT_OUT = object()
"""The label of an optional field that an answer doesn't have."""


class LabelSpace:
    def __init__(self, form: AnswerForm) -> None:
        self._form, self.width = form, 0
        self.labels: dict[str, list[Any]] = {}
        self.fields: dict[str, Field] = {}
        for name, labels in form.learnable.items():
            is_list = name in form.label_lists
            self.labels[name] = labels + [_LEFT_OUT] * (form.is_optional(name) and not is_list)
            columns = slice(self.width, self.width + len(self.labels[name]))
            limits, self.width = form.schema_of(name), columns.stop
            self.fields[name] = (
                SetOf(columns, fewest=limits.get("minItems", 0), most=limits.get("maxItems"))
                if is_list
                else OneOf(columns)
            )

    @staticmethod
    def is_label(label: object) -> bool:
        return label is not _LEFT_OUT

    def targets_of(self, values: dict[str, Any]) -> Targets:
        targets = np.zeros(self.width, bool)
        for name, field in self.fields.items():
            is_list = isinstance(field, SetOf)
            for label in values.get(name, []) if is_list else [values.get(name, _LEFT_OUT)]:
                targets[field.columns.start + index_of(label, self.labels[name])] = True
        return targets

    def beliefs_of(self, verdict: Verdict) -> Matrix:
        """Where the model gives no probabilities, it is taken to be certain."""
        beliefs = self.targets_of(verdict.values).astype(float)
        for name in self.fields.keys() & verdict.probabilities.keys() & verdict.values.keys():
            own, start = verdict.probabilities[name], self.fields[name].columns.start
            beliefs[start : start + len(own)] = own
        return beliefs

    def names(self) -> tuple[list[str], Targets]:
        """Return the labels' names and descriptions as texts, each with its label."""
        texts, columns = [], []
        for name, field in self.fields.items():
            labels, descriptions = self._form.learnable[name], self._form.descriptions_of(name)
            pairs = zip(labels, words_of(labels), strict=True)
            for column, (label, words) in enumerate(pairs, field.columns.start):
                own = [text for text in (words, descriptions.get(repr(label), "")) if text.strip()]
                texts += own
                columns += [column] * len(own)
        return texts, np.array(columns, int)[:, None] == np.arange(self.width)

    def verdict_of(self, decisions: list[Decisions], row: int) -> Verdict:
        """Return one row's decisions, as the classifier's."""
        verdict = Verdict({}, authors=dict.fromkeys(self.fields, "classifier"))
        for (name, labels), own in zip(self.labels.items(), decisions, strict=True):
            chosen = [labels[at] for at in own.chosen[row].nonzero()[0]]
            value = chosen if name in self._form.label_lists else chosen[0]
            second = labels[at] if (at := own.runner_up[row]) >= 0 else None
            if value is not _LEFT_OUT:
                confidence = round(float(own.confidence[row]), 4)
                verdict.values[name] = value
                verdict.scores[name] = [confidence, None if second is _LEFT_OUT else second]
        return verdict
