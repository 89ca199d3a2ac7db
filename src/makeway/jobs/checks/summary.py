"""Report a job's figures for all its fields, as text for people and as JSON."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from math import floor
from typing import Any

from makeway.jobs.checks.tally import FieldReport
from makeway.jobs.checks.thresholds import fewest_rows
from makeway.protocol import Json

_MOST_LABELS = 20
_MOST_CONFUSIONS = 5
_WIDEST = 40
_BAR = 20
_FEWEST_ROWS = 10


@dataclass(frozen=True, repr=False)
class Report:
    """The figures of each field of a job.

    If only one field has a truth, its figures, such as `accuracy`, are attributes of the report
    too.
    """

    rows: int
    fields: dict[str, FieldReport]
    model: str | None = None
    prompt: str | None = None
    """A job's model and prompt. A table that is checked by itself has neither."""

    def __getattr__(self, name: str) -> Any:
        if name not in FieldReport.__dataclass_fields__:
            raise AttributeError(f"A report has no {name!r}.")
        checked = [report for report in self.fields.values() if report.checked is not None]
        if len(fields := checked or list(self.fields.values())) != 1:
            raise AttributeError(f"This report has several fields. Use .fields[NAME].{name}.")
        return getattr(fields[0], name)

    def to_dict(self) -> Json:
        fields = {
            name: {key: value for key, value in asdict(report).items() if value is not None}
            | ({"warnings": warnings} if (warnings := list(_warnings(report))) else {})
            for name, report in self.fields.items()
        }
        about = {"model": self.model, "prompt": self.prompt} if self.model else {}
        return about | {"rows": self.rows, "fields": fields}

    def __repr__(self) -> str:
        return "\n\n".join("\n".join(_lines(name, each)) for name, each in self.fields.items())


def _lines(name: str, field: FieldReport) -> Iterator[str]:
    if field.accuracy is not None and field.interval:
        low, high = field.interval
        yield (
            f"{_short(name)}: accuracy {field.accuracy:.0%} on {field.checked:,} rows "
            f"(95% interval {low:.0%} to {high:.0%})"
        )
    else:
        yield _short(name) + (": no answered row has a true label" if field.checked == 0 else ":")
    yield from _remarks(field)
    if field.counts or field.f1 is None:
        yield from _table(field)
    if field.confusions:
        yield "Commonest confusions (true -> answer):"
        for each in field.confusions[:_MOST_CONFUSIONS]:
            yield f"  {each['count']:,}  {_short(each['truth'])} -> {_short(each['answer'])}"
    if field.auroc is not None:
        yield f"Confidence tells right from wrong with AUROC {field.auroc:.2f} (0.5 is chance)."
    for each in field.accept or ():
        yield _accepted(each, field.checked or 0)
    yield from (f"Warning: {each}" for each in _warnings(field))


def _remarks(field: FieldReport) -> Iterator[str]:
    if field.f1 is not None:
        precision, recall = _share(field.precision), _share(field.recall)
        yield f"Precision {precision}, recall {recall}, F1 {field.f1:.2f}."
    if field.is_list and field.checked:
        yield "A row is right if it has exactly the true labels, in any order."
    if field.baseline is not None and field.commonest is not None:
        yield f"Baseline: always answering {_short(field.commonest)} gets {field.baseline:.0%}."
    if field.invented is not None:
        yield (
            f"Invented values: {field.invented:,} (the truth has none). "
            f"Missed values: {field.missed:,} (the answer has none)."
        )
    if blanks := field.blanks:
        ways = {"taken as null": blanks["null"], "unchecked": blanks["unchecked"]}
        counts = ", ".join(f"{count:,} {way}" for way, count in ways.items() if count)
        yield f"Blank truths: {counts}. {blanks['assumed']}"
    if field.answered_by.keys() - {"model"}:
        counts = ", ".join(f"{name} {count:,}" for name, count in field.answered_by.items())
        yield f"Answered by: {counts}."


def _table(field: FieldReport) -> Iterator[str]:
    labels = field.labels or {}
    names = list(dict.fromkeys([*field.counts, *labels]))
    width = max([len("label"), *(len(_short(name)) for name in names[:_MOST_LABELS])])
    total = sum(field.answered_by.values()) or 1
    most = max([1, *field.counts.values()])
    header = f"  {'label':{width}}  {'answers':>9}  share"
    yield f"{header}  precision  recall" if labels else header
    for name in names[:_MOST_LABELS]:
        count = field.counts.get(name, 0)
        figures = labels.get(name, {})
        line = f"  {_short(name):{width}}  {count:9,}  {count / total:5.0%}"
        if labels:
            line += f"  {_share(figures.get('precision')):>9}  {_share(figures.get('recall')):>6}"
        yield f"{line}  {'#' * round(_BAR * count / most)}".rstrip()
    if len(names) > _MOST_LABELS:
        yield f"  and {len(names) - _MOST_LABELS:,} more, which --report lists"


def _accepted(level: Json, checked: int) -> str:
    head = f"At {level['accuracy']:.0%} accuracy, "
    if not level["rows"]:
        fewest = fewest_rows(level["accuracy"])
        why = f"it takes {fewest} checked rows or more to show that"
        why = why if checked < fewest else "the checked rows show that for no threshold"
        return f"{head}no row can be accepted unseen: {why}."
    which = (
        f"{level['share']:.0%} of rows can be accepted unseen: "
        f"those with a confidence of {level['threshold']:g} or more"
        if level["threshold"]
        else "all rows can be accepted unseen"
    )
    bound = floor(1000 * level["lower_bound"]) / 1000
    return f"{head}{which} (95% lower bound for new rows: {bound:.1%})."


def _warnings(field: FieldReport) -> Iterator[str]:
    if field.baseline == 1 and field.commonest is not None:
        yield (
            f"The checked rows have only one true label, {_short(field.commonest)}, so the "
            "figures say nothing about the others. Check rows of every kind."
        )
    if field.unknown:
        what = "true labels are" if field.is_list else "rows have a true label that is"
        names = ", ".join(map(_short, list(field.unknown)[:_MOST_CONFUSIONS]))
        if len(field.unknown) > _MOST_CONFUSIONS:
            names += " and more"
        yield f"{sum(field.unknown.values()):,} {what} no choice, and count as wrong: {names}."
    total = sum(field.counts.values())
    if field.is_list or field.f1 is not None or total < _FEWEST_ROWS:
        return
    if len(field.counts) < 2 or (field.accuracy or 0) >= 0.9:
        return
    label, count = next(iter(field.counts.items()))
    if count / total >= (0.9 if len(field.counts) == 2 else 0.75):
        yield (
            f"{count / total:.0%} of the answers are {_short(label)}. Unless you expect "
            "that, try --examples, --choices or --votes 2, and check with --truth."
        )


def _share(value: float | None) -> str:
    return "-" if value is None else f"{value:.0%}"


def _short(label: str) -> str:
    text = label if label.isprintable() else ascii(label)
    return text if len(text) <= _WIDEST else f"{text[: _WIDEST - 3]}..."
