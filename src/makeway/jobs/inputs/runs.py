"""Read one side of a comparison: an output file, or a stored job."""

import re
from dataclasses import asdict
from itertools import islice
from pathlib import Path

from makeway.home import home
from makeway.jobs.answer_form import MATCH_CONFIDENCE
from makeway.jobs.checks.runs import Run
from makeway.jobs.output import TableOutput
from makeway.jobs.store.answers import Answers
from makeway.jobs.store.corrections import Corrections
from makeway.jobs.store.job import Job
from makeway.jobs.store.jobs import JobStore
from makeway.jobs.tasks.choose import table_task_of
from makeway.tables.assumptions import Assumptions, ReadOptions
from makeway.tables.cells import Table, too_many_rows
from makeway.tables.history import job_of
from makeway.tables.read import read_table

MOST_COMPARED = 500_000
_JOB_ID = re.compile(r"(job|batch)_[0-9a-f]+")
_NOT_SETTINGS = (
    "kind",
    "truth",
    "fresh",
    "confidence",
    "limit",
    "sample",
    "where",
    "master_columns",
)


def read_run(source: Path, reading: ReadOptions) -> Run:
    """Read a run. A file's settings are known if its job, or a later run of it, is still stored."""
    store = JobStore(home())
    if _JOB_ID.fullmatch(str(source)) and not source.exists():
        job = store.get(str(source))
        task = table_task_of(job)
        output = TableOutput(task, Corrections(store, job).all())
        rows = (row for _, row in output.whole_rows(task.finished(Answers(store, job).latest())))
        table = Table(output.columns, lambda: enumerate(rows), Assumptions())
        return _with_job(run_of(job.id, table), job)
    run = run_of(source.name, read_table(source, set(), reading))
    noted = job_of(source)
    related = [job for job in (store.listed() if noted else ()) if job.lineage in noted]
    if not related or related[0].options.kind == "themes":
        return run
    return _with_job(run, max(related, key=lambda job: job.id in noted))


def run_of(name: str, table: Table) -> Run:
    rows = [cells for _, cells in islice(table.rows(), MOST_COMPARED + 1)]
    if len(rows) > MOST_COMPARED:
        raise too_many_rows(name, MOST_COMPARED)
    return Run(name, table.columns, rows)


def _with_job(run: Run, job: Job) -> Run:
    """Return the run with the settings and the answer columns of its job."""
    task = table_task_of(job)
    options = {
        name: value for name, value in asdict(job.options).items() if name not in _NOT_SETTINGS
    }
    for name in {"examples", "master"} & options.keys():
        options[name] = (
            options[name] and f"{options[name][0]:,} rows, digest {options[name][1][:8]}"
        )
    # A name may stand for other weights after a pull, which the fingerprint shows.
    models = {"model": f"{job.model_name} ({job.model[:8]})", "embedding model": job.embedder_name}
    answers = [name for name in TableOutput(task).answers if name != MATCH_CONFIDENCE]
    if not set(answers) <= set(run.columns):
        # A later run of the file's job gave the answers' column another name.
        options.pop("column", None)
        return run._replace(settings=models | options)
    return run._replace(answers=answers, settings=models | options)
