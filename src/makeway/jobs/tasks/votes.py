"""Join the probabilities that several votes gave a row's labels."""

from typing import Any

Scores = dict[str, list[float]]
"""For each field, the probabilities of its labels."""


def mean(votes: list[Scores]) -> Scores:
    """Average the votes. A field that some votes lack is averaged over the other votes."""
    means = {}
    for name in dict.fromkeys(name for vote in votes for name in vote):
        rows = [vote[name] for vote in votes if name in vote]
        means[name] = [sum(column) / len(rows) for column in zip(*rows, strict=True)]
    return means


def index_of(label: Any, labels: list[Any]) -> int:
    """Return the label's index. Unlike `list.index`, this tells True from 1."""
    return next(
        index
        for index, candidate in enumerate(labels)
        if candidate == label and isinstance(candidate, bool) == isinstance(label, bool)
    )


def confidence(label: Any, labels: list[Any], probabilities: list[float]) -> list[Any]:
    """Return the label's probability and its runner-up: the best label that is not likelier."""
    chosen = index_of(label, labels)
    probability = probabilities[chosen]
    others = [
        index
        for index, other in enumerate(probabilities)
        if index != chosen and other <= probability
    ]
    second = max(others, key=probabilities.__getitem__, default=None)
    return [round(probability, 4), None if second is None else labels[second]]
