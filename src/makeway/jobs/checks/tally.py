"""Count one field's answers as they pass, and work out its figures.

Only counts are kept, so memory follows the labels and not the rows.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from math import sqrt

from makeway.protocol import Json
from makeway.tables.cells import Cell, is_blank, label_text, plain_name

TARGETS = (0.9, 0.95)
_Z = 1.96
_TRUTHS = (("true", "yes", "y", "1"), ("false", "no", "n", "0"))


@dataclass(frozen=True)
class FieldReport:
    counts: dict[str, int]
    checked: int | None = None
    """Rows with both an answer and a true label. The figures below are of these."""
    accuracy: float | None = None
    interval: tuple[float, float] | None = None
    """Wilson's, at 95%."""
    labels: dict[str, Json] | None = None
    confusions: list[Json] | None = None
    unknown: dict[str, int] | None = None
    """True labels that the model was not allowed to give."""
    auroc: float | None = None
    accept: list[Json] | None = None


class LabelNames:
    """People type a label in any case, and spreadsheets write TRUE or 1."""

    def __init__(self, labels: Iterable[Cell]) -> None:
        self.exact = list(map(label_text, labels))
        self._loose = own = {plain_name(label): label for label in self.exact}
        for words in _TRUTHS:
            # In a scale of 1 to 5, or among letters, those are no truths.
            meant = words if len(own.keys() - {"null"}) <= 2 else words[:2]
            if label := next((own[word] for word in meant if word in own), None):
                self._loose = dict.fromkeys(words, label) | self._loose
        self._exact = set(self.exact)

    def find(self, cell: Cell) -> str | None:
        if (text := label_text(cell)) in self._exact:
            return text
        name = plain_name(text)
        return self._loose.get(name) or self._loose.get(re.sub(r"^(-?\d+)\.0+$", r"\1", name))


@dataclass
class Tally:
    names: LabelNames
    has_truth: bool
    is_closed: bool = True
    """Whether `names` are all that an answer can be."""
    _counts: Counter[str] = field(default_factory=Counter)
    _pairs: Counter[tuple[str, str]] = field(default_factory=Counter)
    _confidences: Counter[tuple[float, bool]] = field(default_factory=Counter)

    def add(self, answer: Cell, truth: Cell = None, confidence: float | None = None) -> None:
        given = label_text(answer)
        self._counts[given] += 1
        if is_blank(truth):
            return
        true = self.names.find(truth) or label_text(truth).strip()
        if not self.is_closed and plain_name(true) == plain_name(given):
            true = given
        self._pairs[true, given] += 1
        if confidence is not None:
            self._confidences[round(confidence, 4), true == given] += 1

    def report(self) -> FieldReport:
        counts = Counter(dict.fromkeys(self.names.exact, 0) | self._counts).most_common()
        if not self._pairs:
            return FieldReport(dict(counts), 0 if self.has_truth else None)
        support, given = Counter[str](), Counter[str]()
        for (true, answer), count in self._pairs.items():
            support[true] += count
            given[answer] += count
        right = Counter({label: self._pairs[label, label] for label in support})
        labels = {
            label: {
                "precision": right[label] / given[label] if given[label] else None,
                "recall": right[label] / support[label] if support[label] else None,
                "support": support[label],
            }
            for label in sorted(support | given)
        }
        confusions = [
            {"truth": true, "answer": answer, "count": count}
            for (true, answer), count in self._pairs.most_common()
            if true != answer
        ]
        unknown = {k: n for k, n in support.most_common() if self.names.find(k) is None}
        checked = support.total()
        return FieldReport(
            dict(counts),
            checked,
            right.total() / checked,
            wilson(right.total(), checked),
            labels,
            confusions,
            unknown if self.is_closed else None,
            self._auroc(),
            [self._accepted(target, checked) for target in TARGETS] if self._confidences else None,
        )

    def _levels(self) -> list[tuple[float, int, int]]:
        """Each confidence from the highest down, with its right and its wrong rows."""
        levels: defaultdict[float, list[int]] = defaultdict(lambda: [0, 0])
        for (confidence, is_right), count in self._confidences.items():
            levels[confidence][not is_right] += count
        return [(level, *counts) for level, counts in sorted(levels.items(), reverse=True)]  # type: ignore[misc]

    def _auroc(self) -> float | None:
        rights, wrongs, wins = 0, 0, 0.0
        for _, right, wrong in self._levels():
            wins += wrong * (rights + right / 2)
            rights, wrongs = rights + right, wrongs + wrong
        return wins / (rights * wrongs) if rights and wrongs else None

    def _accepted(self, target: float, checked: int) -> Json:
        best: Json = {"accuracy": target, "share": 0.0, "rows": 0, "threshold": None}
        rights = rows = 0
        for level, right, wrong in self._levels():
            rights, rows = rights + right, rows + right + wrong
            if rights / rows >= target:
                best |= {"share": rows / checked, "rows": rows, "threshold": level}
        return best


def wilson(right: int, rows: int) -> tuple[float, float]:
    centre = right + _Z**2 / 2
    spread = _Z * sqrt(right * (rows - right) / rows + _Z**2 / 4)
    return max(0, (centre - spread) / (rows + _Z**2)), min(1, (centre + spread) / (rows + _Z**2))
