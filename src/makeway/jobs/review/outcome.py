"""Say where a review stands: who gave the answers, what relabelling changed, and the accuracy."""

import threading
from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from makeway.jobs.checks.tally import wilson
from makeway.jobs.review.relabelling import reviewed_rows
from makeway.jobs.review.reviewing import Review
from makeway.jobs.rows import Correction, has_answer
from makeway.protocol import Json


@dataclass
class _Count:
    """For each field, the authors of the job's uncorrected answers, and the rows that changed."""

    authors: dict[str, Counter[str]] = field(default_factory=dict)
    changed: dict[str, set[int]] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)


def author_of(result: Json, name: str) -> str:
    """Return the author of a field. In a result, `user` marks an example and not a correction."""
    author: str = result.get("by", {}).get(name, "model")
    return "example" if author == "user" else author


def outcome_of(review: Review) -> Json:
    job = review.job
    names = review.task.form.names
    corrections = review.corrections.all()
    reviewed = review.corrections.own()
    rows = reviewed_rows(names, reviewed)
    outcome: Json = {name: len(positions) for name, positions in rows._asdict().items()}
    outcome |= {
        "lessons": job.notes.get("lessons"),
        "unused": job.notes.get("unused"),
        "fields": {},
    }
    if job.status == "in_progress" or not (corrections or "lessons" in job.notes):
        return outcome
    count = _counted(review)
    for name in names:
        corrected = corrections.get(name, {})
        authors = count.authors[name].copy()
        for _, _, result in map(review.answers.at, corrected):
            authors[author_of(result, name)] -= has_answer(result)
        sample = {
            position: correction
            for position, correction in reviewed.get(name, {}).items()
            if correction.in_sample
        }
        outcome["fields"][name] = {
            "authors": +(authors + Counter(user=len(corrected))),
            "changed": len(count.changed[name] - corrected.keys()),
            "sample": _accuracy(review, name, sample),
        }
    return outcome


def _accuracy(review: Review, name: str, sample: dict[int, Correction]) -> Json | None:
    now = [row for row in review.rows_at(sample) if has_answer(row[2])]
    before = review.finished(review.answers.earlier_at(position for position, *_ in now))
    right, right_before = (
        sum(review.task.form.values(result)[name] == sample[at].value for at, _, result in rows)
        for rows in (now, before)
    )
    if not now:
        return None
    estimate = {"checked": len(now), "right": right, "interval": wilson(right, len(now))}
    return estimate | {"right_before": right_before if len(before) == len(now) else None}


@lru_cache(8)
def _count_for(store: Path, job: str, run: int, done: int) -> _Count:
    """Return the shared count for this state of a job. The arguments only key the cache."""
    return _Count()


def _counted(review: Review) -> _Count:
    """Count the job's answers. They are read only once for each state of the job."""
    job, task = review.job, review.task
    count = _count_for(review.store.database.path, job.id, job.run, job.done)
    with count.lock:
        if count.authors:
            return count
        authors = {name: Counter[str]() for name in task.form.names}
        changed = {name: set[int]() for name in task.form.names}
        earlier = iter(task.finished(review.answers.earlier()))
        before = next(earlier, None)
        for position, _, result in task.finished(review.answers.latest()):
            while before and before[0] < position:
                before = next(earlier, None)
            was = task.form.values(before[2]) if before and before[0] == position else {}
            for name, value in task.form.values(result).items() if has_answer(result) else ():
                authors[name][author_of(result, name)] += 1
                if was.get(name, value) != value:
                    changed[name].add(position)
        count.authors = authors
        count.changed = changed
    return count
