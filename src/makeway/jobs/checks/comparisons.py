"""Count how answers compare with their truths, in counts that can be added up."""

from collections import Counter
from dataclasses import dataclass, field, fields

from makeway.jobs.checks.thresholds import Confidences, step_of
from makeway.protocol import Json
from makeway.tables.values import NULL

Names = tuple[str, ...]
"""The name of a single value, or the sorted names of a list's items."""


@dataclass
class Comparisons:
    right: int = 0
    invented: int = 0
    """The number of rows that have a value where the truth has none."""
    missed: int = 0
    """The number of rows that have no value where the truth has a value."""
    truths: Counter[Names] = field(default_factory=Counter)
    given: Counter[str] = field(default_factory=Counter)
    found: Counter[str] = field(default_factory=Counter)
    """For each label, the number of rows where the label is both given and true."""
    confusions: Counter[tuple[str, str]] = field(default_factory=Counter)
    confidences: Confidences = field(default_factory=Counter)

    def add(self, given: Names, true: Names, confidence: float | None, *, is_list: bool) -> None:
        nothing = () if is_list else (NULL,)
        self.truths[true] += 1
        self.given.update(given)
        self.found.update(set(given).intersection(true))
        if given == true:
            self.right += 1
        else:
            self.invented += true == nothing
            self.missed += given == nothing
            if not is_list:
                self.confusions[true[0], given[0]] += 1
        if confidence is not None:
            self.confidences[step_of(confidence), given == true] += 1

    def __add__(self, other: "Comparisons") -> "Comparisons":
        return Comparisons(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))

    @property
    def rows(self) -> int:
        return self.truths.total()

    def support(self) -> Counter[str]:
        """Return the count of the rows in which each label is true."""
        support = Counter[str]()
        for names, count in self.truths.items():
            for name in names:
                support[name] += count
        return support

    def of_values(self) -> Json:
        """Return the precision, recall and F1 of the values that are not null."""
        given, true, found = (
            counts.total() - counts[NULL] for counts in (self.given, self.support(), self.found)
        )
        return {
            "precision": found / given if given else None,
            "recall": found / true if true else None,
            "f1": 2 * found / (given + true) if given + true else None,
        }

    def labels(self) -> dict[str, Json]:
        support = self.support()
        given = self.given
        found = self.found
        return {
            label: {
                "precision": found[label] / given[label] if given[label] else None,
                "recall": found[label] / support[label] if support[label] else None,
                "support": support[label],
            }
            for label in sorted(support | given)
        }
