"""Join the probabilities that several votes gave a row's labels."""

from typing import Any

Scores = dict[str, list[float]]
"""For each field, the probabilities of its labels."""


def mean(votes: list[Scores]) -> Scores:
    """A field that some answers left out is averaged over the others."""
    means = {}
    for name in dict.fromkeys(name for vote in votes for name in vote):
        rows = [vote[name] for vote in votes if name in vote]
        means[name] = [sum(column) / len(rows) for column in zip(*rows, strict=True)]
    return means


def index_of(label: Any, labels: list[Any]) -> int:
    """To Python, True is 1."""
    return next(
        at
        for at, own in enumerate(labels)
        if own == label and isinstance(own, bool) == isinstance(label, bool)
    )


def confidence(label: Any, labels: list[Any], probabilities: list[float]) -> list[Any]:
    """Return the label's probability, and the likeliest of the labels that are no likelier."""
    own = probabilities[chosen := index_of(label, labels)]
    others = [at for at, other in enumerate(probabilities) if at != chosen and other <= own]
    second = max(others, key=probabilities.__getitem__, default=None)
    return [round(own, 4), None if second is None else labels[second]]
