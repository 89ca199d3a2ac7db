"""Make examples of a job's reviewed rows, and have the same job answer its other rows again.

The examples that come from corrections are called lessons. They follow the job's other examples,
and are made anew each time, so a correction that was taken back teaches nothing any more.
"""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from makeway.errors import RequestError
from makeway.jobs.answer_form import wants_embedder
from makeway.jobs.inputs.examples import answer_text
from makeway.jobs.options import MOST_EXAMPLES, MOST_SHOWN, ChatOptions, Example, summary_of
from makeway.jobs.review.reviewing import Review
from makeway.jobs.rows import Correction, CorrectionsByField
from makeway.jobs.store.job import Job
from makeway.jobs.store.relabelling import restart_with
from makeway.jobs.submit import FindEmbedder
from makeway.jobs.tasks.choose import task_for
from makeway.jobs.tasks.generate import GenerateTask
from makeway.jobs.tasks.shown_examples import fitting
from makeway.jobs.wording import todays_wording
from makeway.models.weights import exact_model

_WHY_UNUSED = (
    "An example must fit the context, its values must be in its text if they are extracted, and "
    "its text must not be in the random sample."
)


class ReviewedRows(NamedTuple):
    """The positions of the rows that have a correction."""

    whole: list[int]
    """The rows whose fields were all reviewed. Only these rows can become lessons."""
    partial: list[int]
    sampled: list[int]
    """The rows that were reviewed as part of the random sample."""


def reviewed_rows(names: list[str], corrections: CorrectionsByField) -> ReviewedRows:
    rows = ReviewedRows([], [], [])
    for position in sorted({position for by_row in corrections.values() for position in by_row}):
        of_row = [
            corrections[name][position] for name in names if position in corrections.get(name, {})
        ]
        if any(correction.in_sample for correction in of_row):
            rows.sampled.append(position)
        else:
            (rows.whole if len(of_row) == len(names) else rows.partial).append(position)
    return rows


def relabel(review: Review, ctx: int, find_embedder: FindEmbedder) -> Job:
    """Add the reviewed rows to the job's examples, and start the job again."""
    job, task = review.job, review.task
    if isinstance(task, GenerateTask) and task.needs_vision:
        raise RequestError("A job can't learn from images. Your corrections are in its download.")
    if job.origin == "command" and job.status == "in_progress" and "lessons" not in job.notes:
        raise RequestError("The command is still running this job. Relabel once it has ended.")
    given = review.store.examples(job)[: task.options.example_count - job.lesson_count]
    corrections = review.corrections.own()
    rows = reviewed_rows(task.form.names, corrections)
    lessons = _lessons(review, rows, corrections)
    options = _with_examples(task.options, [*given, *lessons.values()])
    if options.kind == "batch" and not wants_embedder(options, job.layout):
        lessons = _fitting_every_prompt(given, lessons, ctx)
        options = _with_examples(options, [*given, *lessons.values()])
    if options.example_count > MOST_EXAMPLES:
        raise RequestError(f"A job learns from up to {MOST_EXAMPLES:,} examples and corrections.")
    taught = replace(
        job,
        options=options,
        wording=todays_wording(options, job.layout),
        notes=job.notes | {"lessons": len(lessons), "unused": len(rows.whole) - len(lessons)},
    )
    needs_embedder = job.embedder is None and wants_embedder(options, job.layout)
    if needs_embedder and (embedder := find_embedder(getattr(options, "embedder", None))):
        fingerprint = exact_model(embedder).fingerprint
        taught = replace(taught, embedder=fingerprint, embedder_name=embedder.name)
    elif list(options.examples or ()) == list(task.options.examples or ()):
        if job.status in ("cancelled", "paused"):
            return review.store.start(job)
        advice = "Review whole rows outside the random sample."
        if unused := taught.notes["unused"]:
            advice = f"Reviewed rows that can't be examples: {unused:,}. {_WHY_UNUSED}"
        raise RequestError(f"There is nothing new to learn. {advice}")
    task_for(options, job.layout).check()
    return restart_with(review.store, taught, [*given, *lessons.values()], list(lessons))


def _with_examples(options: ChatOptions, examples: list[Example]) -> ChatOptions:
    return replace(options, examples=summary_of(examples))


def _lessons(
    review: Review, rows: ReviewedRows, corrections: CorrectionsByField
) -> dict[int, Example]:
    """Return an example for each reviewed row by its position, in the order of their review."""
    task = review.task
    whole, lessons = set(rows.whole), {}
    of_sample = {review.answers.row(position).digest for position in rows.sampled}
    for position in corrections.get(task.form.names[0], {}):
        if position in whole and (row := review.answers.row(position)).digest not in of_sample:
            asked = task.asked(row.content)
            of_row = {name: corrections[name][position] for name in task.form.names}
            with suppress(RequestError):  # No model could write this answer, so it can't teach.
                lessons[position] = asked, _answer(review, asked, of_row)
    return lessons


def _answer(review: Review, asked: str, corrections: dict[str, Correction]) -> str:
    values = {name: correction.value for name, correction in corrections.items()}
    if review.job.options.kind != "extract":
        return answer_text(review.task.form, values)

    from makeway.extraction.examples import answer_for  # These are slow to import.
    from makeway.extraction.fields import fields_of

    quotes = {name: (given.place or {}).get("quote") for name, given in corrections.items()}
    return answer_for(fields_of(review.task.form.schema), asked, values, quotes)


def _fitting_every_prompt(
    given: list[Example], lessons: dict[int, Example], ctx: int
) -> dict[int, Example]:
    """Keep the latest lessons that fit the context, for a job that shows every row all examples."""
    examples = [*given, *lessons.values()]
    positions = list(lessons)
    wanted = [*range(len(given)), *reversed(range(len(given), len(examples)))]
    kept = sorted(at - len(given) for at in fitting(examples, wanted, MOST_SHOWN, ctx))
    return {positions[at]: lessons[positions[at]] for at in kept if at >= 0}
