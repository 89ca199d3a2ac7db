"""Correct a model's probabilities for its bias: the labels that it favours whatever it reads.

The bias is measured on the wording's probes, and not on the job's rows. So a row's answer doesn't
depend on the other rows, and a label may rightly be rare or common in a table.
"""

from math import exp, log
from statistics import mean, median, quantiles
from typing import Any

from makeway.jobs.answer_form import yes_and_no
from makeway.jobs.tasks.votes import Scores
from makeway.protocol.constraint import Labels
from makeway.tables.cells import label_text, plain_name

_FLOOR = 0.05
_LEAST_FLOOR = 0.005
_NEARLY_NEVER = 1e-9
_TENTHS_THAT_ARE_NO = 8
"""Of ten probes, this many are taken to deserve a no."""
_LARGEST_LEANING = 3.0
"""The limit of the correction in log odds, so that a model which is sure is never overruled."""
_CATCH_ALLS = {"other", "others", "none", "null", "neutral", "unknown", "unclear", "n/a", "general"}
"""Labels that the probes really deserve, so that giving them to the probes shows no bias."""


def bias_of(on_probes: list[Scores], labels: Labels) -> Scores:
    """For each field, return the number that each label's probability is to be divided by."""
    bias = {}
    for name, field_labels in labels.items():
        if len(rows := [scores[name] for scores in on_probes if name in scores]) > 1:
            positions = yes_and_no(field_labels)
            bias[name] = _towards_yes(rows, *positions) if positions else _among(rows, field_labels)
    return bias


def without_bias(scores: Scores, bias: Scores) -> Scores:
    corrected = dict(scores)
    for name in scores.keys() & bias.keys():
        weights = [score / leaning for score, leaning in zip(scores[name], bias[name], strict=True)]
        total = sum(weights)
        corrected[name] = [weight / total for weight in weights] if total else scores[name]
    return corrected


def _towards_yes(rows: list[list[float]], yes: int, no: int) -> list[float]:
    """Return the bias for a yes/no field.

    Most probes deserve a no to any question, so the line between yes and no is drawn above most.
    """
    log_odds = [log((row[yes] + _NEARLY_NEVER) / (row[no] + _NEARLY_NEVER)) for row in rows]
    line = quantiles(log_odds, n=10, method="inclusive")[_TENTHS_THAT_ARE_NO - 1]
    leaning = exp(min(max(line, -_LARGEST_LEANING), _LARGEST_LEANING))
    return [leaning if at == yes else 1 for at in range(len(rows[0]))]


def _among(rows: list[list[float]], labels: list[Any]) -> list[float]:
    """Return the bias among labels other than yes and no.

    The fewer the labels, the likelier the probes deserve one of them, and the less is corrected.
    """
    floor = max(_FLOOR / len(labels), _LEAST_FLOOR)
    given = list(map(mean, zip(*rows, strict=True)))
    means = [max(share + floor, max(given) / len(labels) ** 2) for share in given]
    is_catch_all = [plain_name(label_text(label)) in _CATCH_ALLS for label in labels]
    specific = [share for share, general in zip(means, is_catch_all, strict=True) if not general]
    usual = median(specific or means)
    return [usual if general else share for share, general in zip(means, is_catch_all, strict=True)]
