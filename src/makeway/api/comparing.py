"""Provide `compare`, which shows what changed between two runs of a job."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from makeway.api.evaluation import Truth, truth_list
from makeway.api.frames import Frame
from makeway.jobs.checks.runs import Comparison, Run, compare_runs
from makeway.jobs.inputs.runs import read_run, run_of
from makeway.tables.assumptions import ReadOptions


def compare(a: Any, b: Any, truth: Truth | None = None) -> Comparison:
    """Compare the answers of two runs over the same rows. Print the result to read it.

    `a` and `b` are each a table that `batch` returned, the path of a job's output file, or a job's
    id. `truth` names the column of true values. With it, the result also has both runs' accuracies,
    and says whether their difference could be chance.

    The result's `differing` has the rows whose answers differ. It is the same kind of table as `a`,
    or a list of dicts if `a` is a path or an id.
    """
    comparison = compare_runs(_run(a, "a"), _run(b, "b"), truth_list(truth))
    if isinstance(a, str | os.PathLike):
        return comparison
    columns = {name: [row[name] for row in comparison.differing] for name in comparison.columns}
    return replace(comparison, differing=Frame(a, "a").like(columns))


def _run(given: Any, param: str) -> Run:
    if isinstance(given, str | os.PathLike):
        return read_run(Path(given), ReadOptions())
    return run_of(param, Frame(given, param).table())
