"""Join the probabilities that several votes gave a row's labels."""

from typing import Any

Scores = dict[str, list[float]]
"""For each field, the probabilities of its labels."""

_BIAS_FLOOR, _BIAS_STRENGTH = 0.02, 0.75
"""Only part of the preference is taken out, because some of it is right: a blank is "other"."""


def mean(votes: list[Scores]) -> Scores:
    """A field that some answers left out is averaged over the others."""
    means = {}
    for name in dict.fromkeys(name for vote in votes for name in vote):
        rows = [vote[name] for vote in votes if name in vote]
        means[name] = [sum(column) / len(rows) for column in zip(*rows, strict=True)]
    return means


def without_bias(scores: Scores, on_blanks: Scores) -> Scores:
    corrected = dict(scores)
    for name in scores.keys() & on_blanks.keys():
        pairs = zip(scores[name], on_blanks[name], strict=True)
        weights = [own / (bias + _BIAS_FLOOR) ** _BIAS_STRENGTH for own, bias in pairs]
        total = sum(weights)
        corrected[name] = [weight / total for weight in weights]
    return corrected


def index_of(label: Any, labels: list[Any]) -> int:
    """To Python, True is 1."""
    return list(map(repr, labels)).index(repr(label))


def confidence(label: Any, labels: list[Any], probabilities: list[float]) -> list[Any]:
    """The label's probability, and the runner-up."""
    chosen = index_of(label, labels)
    others = [index for index in range(len(labels)) if index != chosen]
    second = max(others, key=probabilities.__getitem__, default=None)
    return [round(probabilities[chosen], 4), None if second is None else labels[second]]
