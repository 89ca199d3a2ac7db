"""`compare`: what changed between two runs."""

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
    """Compare two tables of answers, output files or jobs' ids. Print the result to read it.

    Its `differing` has the rows whose answers differ, in the kind of table that `a` is.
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
