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
        self._form = form
        self.width = 0
        self.labels: dict[str, list[Any]] = {}
        self.fields: dict[str, Field] = {}
        for name, labels in form.learnable.items():
            is_list = name in form.label_lists
            may_be_left_out = form.is_optional(name) and not is_list
            self.labels[name] = [*labels, _LEFT_OUT] if may_be_left_out else [*labels]
            columns = slice(self.width, self.width + len(self.labels[name]))
            limits = form.schema_of(name)
            self.width = columns.stop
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
        """Return the model's probability for each column.

        If the model gave no probabilities, its answer counts as certain.
        """
        beliefs = self.targets_of(verdict.values).astype(float)
        for name in self.fields.keys() & verdict.probabilities.keys() & verdict.values.keys():
            probabilities, start = verdict.probabilities[name], self.fields[name].columns.start
            beliefs[start : start + len(probabilities)] = probabilities
        return beliefs

    def names(self) -> tuple[list[str], Targets]:
        """Return the labels' names and descriptions as texts, each with its label."""
        texts, columns = [], []
        for name, field in self.fields.items():
            labels = self._form.learnable[name]
            descriptions = self._form.descriptions_of(name)
            pairs = zip(labels, words_of(labels), strict=True)
            for column, (label, words) in enumerate(pairs, field.columns.start):
                phrases = [
                    text for text in (words, descriptions.get(repr(label), "")) if text.strip()
                ]
                texts += phrases
                columns += [column] * len(phrases)
        return texts, np.array(columns, int)[:, None] == np.arange(self.width)

    def verdict_of(self, decisions: list[Decisions], row: int) -> Verdict:
        """Return one row's decisions as a verdict whose author is the classifier."""
        verdict = Verdict({}, authors=dict.fromkeys(self.fields, "classifier"))
        for (name, labels), decision in zip(self.labels.items(), decisions, strict=True):
            chosen = [labels[index] for index in decision.chosen[row].nonzero()[0]]
            value = chosen if name in self._form.label_lists else chosen[0]
            second = labels[index] if (index := decision.runner_up[row]) >= 0 else None
            if value is not _LEFT_OUT:
                confidence = round(float(decision.confidence[row]), 4)
                verdict.values[name] = value
                verdict.scores[name] = [confidence, None if second is _LEFT_OUT else second]
        return verdict
