"""Compare the outputs of two runs, row by row."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from itertools import compress
from typing import Any, NamedTuple

from scipy.special import bdtr

from makeway.errors import OptionError, RequestError
from makeway.jobs.checks.lists import as_list, items_of
from makeway.jobs.checks.tally import LabelNames
from makeway.protocol import Json
from makeway.tables.cells import Cell, as_text, is_blank, label_text
from makeway.tables.template import column_named, find_column
from makeway.tables.values import meaning
from makeway.tables.write import distinct

_SIGNIFICANT = 0.05
_MOST_CHANGES_SHOWN = 10
_LONGEST_SHOWN = 60
_ABOUT_AN_ANSWER = re.compile(
    r"(?:(.+)_)?(?:confidence|runner_up|by|quote|start|page)(?:_\d+)?|(?:error|truncated)(?:_\d+)?"
)


class Run(NamedTuple):
    name: str
    columns: list[str]
    rows: list[list[Cell]]
    answers: list[str] | None = None
    """The columns that hold the answers. Like `settings`, they are known only if the job is stored.
    """
    settings: Json | None = None


@dataclass(frozen=True)
class Accuracies:
    """The accuracy of two runs, with McNemar's exact test on the rows that only one got right."""

    checked: int
    accuracy_a: float
    accuracy_b: float
    only_a_right: int
    only_b_right: int
    p_value: float


@dataclass(frozen=True)
class FieldChanges:
    changed: int
    changes: list[Json]
    """The kinds of change, the commonest first. Each has the answers `a` and `b`, and its `rows`.
    """
    truth: Accuracies | None


@dataclass(frozen=True)
class Comparison:
    """How two runs over the same rows differ. `str()` gives the summary that the command prints."""

    rows: int
    """The number of rows that are in both runs."""
    only_in_a: int
    only_in_b: int
    settings: dict[str, list[Cell]] | None
    """The two values of each setting that differs. It is `None` if a run's job is unknown."""
    fields: dict[str, FieldChanges]
    differing: Any = field(repr=False)
    """Each row whose answers differ, with its input, and `FIELD_a` and `FIELD_b`."""
    columns: list[str] = field(repr=False)

    def to_dict(self) -> Json:
        figures = asdict(replace(self, differing=None))
        return {
            name: value for name, value in figures.items() if name not in ("differing", "columns")
        }

    def __str__(self) -> str:
        lines = [
            f"{self.rows:,} rows are in both runs, and {len(self.differing):,} of them differ."
        ]
        if self.only_in_a or self.only_in_b:
            lines.append(
                f"{self.only_in_a:,} rows are only in A, and {self.only_in_b:,} only in B."
            )
        if self.settings is None:
            lines.append("The settings are unknown, because the job of A or B is not stored.")
        elif not self.settings:
            lines.append("The settings are the same.")
        for name, (a, b) in (self.settings or {}).items():
            lines += [f"{name}:", f"  A: {_in_words(a)}", f"  B: {_in_words(b)}"]
        for name, changes in self.fields.items():
            lines.append(
                f"{name}: {changes.changed:,} changed" + (" (A -> B)" if changes.changed else "")
            )
            for change in changes.changes[:_MOST_CHANGES_SHOWN]:
                lines.append(
                    f"  {change['rows']:,}  {_short(change['a'])} -> {_short(change['b'])}"
                )
            lines += _verdict(changes.truth) if changes.truth else []
        return "\n".join(lines)


def compare_runs(a: Run, b: Run, truths: list[str]) -> Comparison:
    """Compare two runs. Rows are paired by the columns before the answers, in any order."""
    if a.answers and b.answers and len(a.answers) == len(b.answers) == 1:
        b = _with_answer_called(b, b.answers[0], a.answers[0])
    names = _answer_columns(a, b)
    first = min(a.columns.index(name) for name in names)
    inputs = [name for name in a.columns[:first] if name in b.columns]
    true_columns = _true_columns(truths, names, a)
    # Two runs of a chain may differ in an earlier step's confidences and errors.
    keys = [name for name in inputs if not _is_about_an_answer(name, a)]
    pairs = _paired(a, b, keys)
    fields, is_changed = {}, [False] * len(pairs)
    for name in names:
        answers = [(ours[name], theirs[name]) for ours, theirs in pairs]
        differs = [_key(ours) != _key(theirs) for ours, theirs in answers]
        is_changed = [before or now for before, now in zip(is_changed, differs, strict=True)]
        changes = Counter(tuple(map(as_text, pair)) for pair in compress(answers, differs))
        fields[name] = FieldChanges(
            sum(differs),
            [{"a": x, "b": y, "rows": count} for (x, y), count in changes.most_common()],
            _accuracies(pairs, name, true_columns[name]) if name in true_columns else None,
        )
    shown = list(dict.fromkeys([*inputs, *true_columns.values()]))
    columns = distinct(shown, [f"{name}_{side}" for name in names for side in "ab"])
    differing = [
        [*(pair[0][name] for name in shown), *(row[name] for name in names for row in pair)]
        for pair in compress(pairs, is_changed)
    ]
    return Comparison(
        len(pairs),
        len(a.rows) - len(pairs),
        len(b.rows) - len(pairs),
        _different_settings(a.settings, b.settings),
        fields,
        [dict(zip(columns, cells, strict=True)) for cells in differing],
        columns,
    )


def _with_answer_called(run: Run, old_name: str, name: str) -> Run:
    """Rename a run's only answer column, so that runs can be compared whatever they call it."""
    if name in run.columns:
        return run
    renamed = {old_name: name, f"{old_name}_by": f"{name}_by"}
    return run._replace(
        columns=[renamed.get(column, column) for column in run.columns], answers=[name]
    )


def _answer_columns(a: Run, b: Run) -> list[str]:
    """Return the answer columns that both runs have.

    If neither run's job is known, a column is an answer if it has companions such as
    `NAME_confidence`, or if it differs between the runs.
    """
    common = [name for name in a.columns if name in b.columns]
    if known := a.answers or b.answers:
        names = [name for name in known if name in common]
    else:
        about = [found for name in common if (found := _ABOUT_AN_ANSWER.fullmatch(name))]
        described = {"output", *(found[1] for found in about if "start" not in found[0])}
        others = [name for name in common if not _is_about_an_answer(name, a)]
        names = [
            name
            for at, name in enumerate(others)
            if name in described or (at and _differs_between(a, b, others[0], name))
        ]
        if not names and len(others) > 1 and common[-1].startswith("error"):
            names = [others[-1]]
    if not names:
        raise RequestError(
            f"{a.name} and {b.name} have no column of answers in common. Compare two outputs of "
            "jobs that name their answers alike."
        )
    return names


def _is_about_an_answer(name: str, run: Run) -> bool:
    found = _ABOUT_AN_ANSWER.fullmatch(name)
    return bool(found and (found[1] is None or found[1] in ["match", *run.columns]))


def _differs_between(a: Run, b: Run, first: str, name: str) -> bool:
    """Say whether a column differs among the rows that are alike in the `first` column."""

    def by_first(run: Run) -> dict[object, Counter[object]]:
        key, at = run.columns.index(first), run.columns.index(name)
        values = defaultdict[object, Counter[object]](Counter)
        for row in run.rows:
            values[_key(row[key])][_key(row[at])] += 1
        return values

    ours, theirs = by_first(a), by_first(b)
    alike = ((ours[key], theirs[key]) for key in ours.keys() & theirs.keys())
    return any(x != y and x.total() == y.total() for x, y in alike)


def _true_columns(truths: list[str], names: list[str], run: Run) -> dict[str, str]:
    found = {}
    for truth in truths:
        name, _, column = truth.partition("=")
        if find_column(truth, run.columns) is not None or not column:
            if len(names) > 1:
                message = "Say which field {given!r} is for, as in {truth} {name}={given}."
                raise OptionError(message, given=truth, name=names[0])
            name, column = names[0], truth
        if name not in names:
            raise RequestError(f"There is no answer {name!r}. The answers are: {', '.join(names)}.")
        found[name] = run.columns[column_named(column, run.columns)]
    return found


def _paired(a: Run, b: Run, keys: list[str]) -> list[tuple[Json, Json]]:
    def records(run: Run) -> Iterator[tuple[tuple[object, ...], Json]]:
        for row in run.rows:
            record = dict(zip(run.columns, row, strict=True))
            yield tuple(_key(record[name]) for name in keys), record

    waiting = defaultdict[object, deque[Json]](deque)
    for key, record in records(b):
        waiting[key].append(record)
    pairs = [(record, waiting[key].popleft()) for key, record in records(a) if waiting[key]]
    if not pairs and a.rows and b.rows:
        raise RequestError(f"{a.name} and {b.name} have no row in common, by {', '.join(keys)}.")
    return pairs


def _key(cell: Cell) -> object:
    """Return a key for comparing cells, which ignores the file's format and the order of a list."""
    if (items := as_list(cell)) is not None:
        return frozenset(map(_key, items))
    return None if is_blank(cell) else meaning(cell)


def _accuracies(pairs: list[tuple[Json, Json]], name: str, column: str) -> Accuracies:
    """Compare both runs with the truth in `column`.

    A row is left out if it has no truth, if both runs skipped it, or if it was an example.
    """
    checked = [
        pair
        for pair in pairs
        if not is_blank(pair[0][column])
        and not all(is_blank(row[name]) and is_blank(row.get("error")) for row in pair)
        and all(row.get(f"{name}_by") != "user" for row in pair)
    ]
    if not checked:
        raise RequestError(f"No answered row has a truth in {column!r}, apart from examples.")
    answers = {label_text(row[name]): row[name] for pair in checked for row in pair}
    labels = LabelNames(
        answer_cell for answer_cell in answers.values() if not is_blank(answer_cell)
    )

    def is_right(answer: Cell, truth: Cell) -> bool:
        if (items := as_list(answer)) is not None:
            return _key(items) == _key(items_of(truth, items))
        return _key(answer) == _key(truth) or labels.find(truth) == label_text(answer)

    outcomes = Counter(
        tuple(is_right(row[name], pair[0][column]) for row in pair) for pair in checked
    )
    both, only_a, only_b = outcomes[True, True], outcomes[True, False], outcomes[False, True]
    p_value = min(1.0, 2 * float(bdtr(min(only_a, only_b), only_a + only_b, 0.5)))
    accuracy_a, accuracy_b = ((both + alone) / len(checked) for alone in (only_a, only_b))
    return Accuracies(len(checked), accuracy_a, accuracy_b, only_a, only_b, p_value)


def _different_settings(a: Json | None, b: Json | None) -> dict[str, list[Cell]] | None:
    if a is None or b is None:
        return None
    return {name: [a.get(name), b.get(name)] for name in a | b if a.get(name) != b.get(name)}


def _verdict(test: Accuracies) -> list[str]:
    better = "A" if test.only_a_right > test.only_b_right else "B"
    is_real = test.p_value < _SIGNIFICANT
    conclusion = (
        f"{better} is better, beyond chance" if is_real else "The difference could be chance"
    )
    return [
        f"  Accuracy on {test.checked:,} rows: A {test.accuracy_a:.1%}, B {test.accuracy_b:.1%}.",
        f"  Only A is right in {test.only_a_right:,} rows, and only B in {test.only_b_right:,}. "
        f"{conclusion} (p = {test.p_value:.2g}, by McNemar's exact test).",
    ]


def _in_words(setting: Cell) -> str:
    return "not set" if setting is None else as_text(setting).replace("\n", "\n     ")


def _short(answer: str) -> str:
    text = " ".join(answer.split()) or "(empty)"
    return text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}..."
