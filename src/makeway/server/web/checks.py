"""Count a job's labels as they arrive, for the page's charts.

Each call reads only a bounded number of new answers, so a call costs no more for a large job.
"""

import threading
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from makeway.errors import RequestError
from makeway.jobs.checks.checker import Checker
from makeway.jobs.store.answers import Answers
from makeway.jobs.store.job import Job
from makeway.jobs.store.jobs import JobStore
from makeway.jobs.tasks.base import ChatTask
from makeway.jobs.tasks.choose import table_task_of
from makeway.protocol import Json

_MOST_STRAYS = 200


@dataclass
class _Count:
    checker: Checker | None = None
    mark: int | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


@lru_cache(64)
def _count(store: Path, job: str, run: int, truths: tuple[tuple[str, str], ...]) -> _Count:
    """Return the running count for these arguments, which only serve as the cache key.

    Each run of a job is counted anew, because resuming deletes the rows that failed.
    """
    return _Count()


def checks_of(store: JobStore, job: Job, truths: dict[str, str]) -> Json:
    count = _count(store.database.path, job.id, job.run, tuple(sorted(truths.items())))
    with count.lock:
        if not (checker := count.checker):
            if not isinstance(task := table_task_of(job), ChatTask):
                raise RequestError(f"{job.id} has no labels to count.")
            task.examples = store.examples(job)
            checker = count.checker = Checker(task, truths)
        arrivals, count.mark = Answers(store, job).arrivals(count.mark)
        rows = table_task_of(job).finished(arrivals) if job.options.kind == "extract" else arrivals
        for _ in checker.counted(rows):  # The checker counts each row as it passes through.
            pass
        report = checker.report()
        for name, field_report in report.fields.items():
            if len(field_report.unknown or ()) > _MOST_STRAYS:
                count.checker = count.mark = None
                raise RequestError(
                    f"{truths[name]!r} has over {_MOST_STRAYS} values that are none of the labels, "
                    "so it can't hold the truth. Choose another column."
                )
        return report.to_dict() | {
            "behind": bool(arrivals) and report.rows < job.done + job.failed,
            "examples": checker.examples_seen,
        }
