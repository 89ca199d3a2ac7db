"""Count one field's answers as they pass, and work out the field's figures.

Only counts are kept, so memory grows with the labels and not with the rows.
"""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from math import sqrt
from typing import ClassVar

from makeway.jobs.checks.comparisons import Comparisons, Names
from makeway.jobs.checks.thresholds import TARGETS, accepted, auroc
from makeway.protocol import Json
from makeway.tables.cells import Cell, is_blank, label_text, plain_name
from makeway.tables.values import NULL, is_number, meaning, number_text

AUTHORS = ("model", "classifier", "user")
_Z = 1.96
_TRUTHS = (("true", "yes", "y", "1"), ("false", "no", "n", "0"))


@dataclass(frozen=True)
class FieldReport:
    counts: dict[str, int]
    checked: int | None = None
    """The number of rows with both an answer and a truth. The figures below are for these rows."""
    accuracy: float | None = None
    interval: tuple[float, float] | None = None
    """The Wilson score interval of the accuracy, at 95%."""
    baseline: float | None = None
    """The accuracy of always giving `commonest`, which is the commonest true label or list."""
    commonest: str | None = None
    invented: int | None = None
    """The number of rows with a value where the truth is null. `missed` counts the reverse."""
    missed: int | None = None
    labels: dict[str, Json] | None = None
    confusions: list[Json] | None = None
    unknown: dict[str, int] | None = None
    """The count of each true label that the model was not allowed to give."""
    auroc: float | None = None
    accept: list[Json] | None = None
    blanks: Json | None = None
    """How many blank truths were taken as `null` and left `unchecked`, and what was `assumed`."""
    answered_by: dict[str, int] = field(default_factory=dict)
    """The count of all answers, checked or not, for each of `AUTHORS` that gave any."""
    is_list: bool | None = None
    precision: float | None = None
    """In extraction, the share of the given values that are true. A list's items count singly."""
    recall: float | None = None
    """In extraction, the share of the true values that were given."""
    f1: float | None = None


class LabelNames:
    """Finds the label that a cell means. People type any case, and spreadsheets write TRUE or 1."""

    def __init__(self, labels: Iterable[Cell]) -> None:
        labels = list(labels)
        self.exact = list(map(label_text, labels))
        by_plain_name = {plain_name(label): label for label in self.exact}
        self._loose = by_plain_name
        for words in _TRUTHS:
            # Among more labels, such as 1 to 5, the labels 1, 0, y and n don't mean true or false.
            meant = words if len(by_plain_name.keys() - {"null"}) <= 2 else words[:2]
            if label := next((by_plain_name[w] for w in meant if w in by_plain_name), None):
                self._loose = dict.fromkeys(words, label) | self._loose
        self._exact = set(self.exact)
        self._numbers = {n: label_text(each) for each in labels if (n := number_text(each))}

    def find(self, cell: Cell) -> str | None:
        if (text := label_text(cell)) in self._exact:
            return text
        name = plain_name(text)
        found = self._loose.get(name) or self._loose.get(re.sub(r"^(-?\d+)\.0+$", r"\1", name))
        return found or (self._numbers.get(number_text(cell) or "") if self._numbers else None)


@dataclass
class Tally:
    """The counts for one field whose answer is a single value."""

    is_list: ClassVar[bool] = False
    names: LabelNames
    has_truth: bool
    is_closed: bool = True
    """Whether an answer can only be one of `names`."""
    may_be_null: bool = False

    def __post_init__(self) -> None:
        self._counts = Counter[str]()
        self._authors = Counter[str]()
        self._filled = 0
        # Whether a blank truth means null can depend on the whole column. So blank truths are
        # counted apart: those in rows with another truth, and those in rows without any.
        self._stated = Comparisons()
        self._beside_truths = Comparisons()
        self._alone = Comparisons()
        self._spellings = {meaning(name): name for name in [*reversed(self.names.exact), NULL]}

    def add(
        self,
        answer: Cell,
        truth: Cell = None,
        confidence: float | None = None,
        *,
        author: str = "model",
        is_example: bool = False,
        row_has_truth: bool = False,
    ) -> None:
        """Count an answer. `row_has_truth` says whether the row has a truth for any field."""
        given = self._given(answer)
        is_stated = not is_blank(truth)
        self._counts.update(given)
        self._authors[author] += 1
        self._filled += is_stated
        if not self.has_truth or is_example or author == "user":
            return
        if is_stated:
            part = self._stated
        elif row_has_truth:
            part = self._beside_truths
        else:
            part = self._alone
        part.add(given, self._true(truth, answer), confidence, is_list=self.is_list)

    def knows(self, truth: Cell) -> bool:
        """Say whether an answer could match this truth, or for a list any of its items."""
        return not self.is_closed or self._is_label(label_text(truth))

    def _is_label(self, name: str) -> bool:
        return self.names.find(name) is not None or (self.may_be_null and name == NULL)

    def _given(self, answer: Cell) -> Names:
        return (label_text(answer) if self.is_closed else self._spelling(answer),)

    def _true(self, truth: Cell, answer: Cell) -> Names:
        return (NULL if is_blank(truth) else self._true_name(truth, is_number(answer)),)

    def _true_name(self, truth: Cell, wants_number: bool) -> str:
        if self.is_closed:
            return self.names.find(truth) or label_text(truth).strip()
        number = number_text(truth, is_expected=True) if wants_number else None
        return self._spelling(self.names.find(truth) or number or truth)

    def _spelling(self, cell: Cell) -> str:
        """Return one name for all equal values: the text of the first such value that was seen."""
        return self._spellings.setdefault(meaning(cell), label_text(cell).strip())

    def report(self, *, is_extracted: bool = False) -> FieldReport:
        listed = dict.fromkeys(self.names.exact if self.is_closed else (), 0)
        compared, blanks = self._with_blanks()
        report = FieldReport(
            dict(Counter(listed | self._counts).most_common()),
            compared.rows if self.has_truth else None,
            blanks=blanks,
            answered_by={name: self._authors[name] for name in AUTHORS if self._authors[name]},
            is_list=self.is_list or None,
        )
        if not compared.rows:
            return report
        report = self._with_figures(report, compared)
        return self._as_extracted(report, compared) if is_extracted else report

    def _as_extracted(self, report: FieldReport, compared: Comparisons) -> FieldReport:
        """Add the figures for extraction. Values other than labels are too varied to list."""
        counted: Json = {"invented": compared.invented, "missed": compared.missed}
        counted |= {} if self.is_closed else {"counts": {}, "labels": None}
        return replace(report, **counted | compared.of_values())

    def _with_blanks(self) -> tuple[Comparisons, Json | None]:
        """Return the comparisons that count, and a description of how blank truths were treated."""
        compared, blank = self._stated, self._beside_truths.rows + self._alone.rows
        if not blank:
            return compared, None
        if not self.may_be_null:
            assumed = "A blank truth leaves its row unchecked" + (
                ". Write [] for an empty list."
                if self.is_list
                else ", since the field can't be null."
            )
        elif 2 * self._filled > self._authors.total():
            compared += self._beside_truths + self._alone
            assumed = "A blank truth means null, since the column is mostly filled."
        elif self._beside_truths.rows:
            compared += self._beside_truths
            assumed = "A blank truth means null where its row has another truth."
        else:
            assumed = "A blank truth leaves its row unchecked, since the column is not mostly "
            assumed += "filled. Write null where there is no value."
        null = compared.rows - self._stated.rows
        return compared, {"null": null, "unchecked": blank - null, "assumed": assumed}

    def _with_figures(self, report: FieldReport, compared: Comparisons) -> FieldReport:
        checked, confidences = compared.rows, compared.confidences
        commonest, most = min(compared.truths.items(), key=lambda each: (-each[1], each[0]))
        has_nulls = self.may_be_null or compared.invented or compared.missed
        confusions = [
            {"truth": true, "answer": answer, "count": count}
            for (true, answer), count in compared.confusions.most_common()
        ]
        support = compared.support().most_common() if self.is_closed else ()
        return replace(
            report,
            accuracy=compared.right / checked,
            interval=wilson(compared.right, checked),
            baseline=most / checked,
            commonest=f"[{', '.join(commonest)}]" if self.is_list else commonest[0],
            invented=compared.invented if has_nulls else None,
            missed=compared.missed if has_nulls else None,
            labels=compared.labels(),
            confusions=confusions,
            unknown={k: n for k, n in support if not self._is_label(k)} if self.is_closed else None,
            auroc=auroc(confidences),
            accept=[accepted(confidences, t, checked) for t in TARGETS] if confidences else None,
        )


def wilson(right: int, rows: int) -> tuple[float, float]:
    """Return the 95% Wilson score interval for the share of rows that are right."""
    centre = right + _Z**2 / 2
    spread = _Z * sqrt(right * (rows - right) / rows + _Z**2 / 4)
    return max(0, (centre - spread) / (rows + _Z**2)), min(1, (centre + spread) / (rows + _Z**2))
