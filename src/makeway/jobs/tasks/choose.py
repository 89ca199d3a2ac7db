"""Choose the task that a job's options call for."""

from makeway.errors import RequestError
from makeway.jobs.answer_form import AnswerForm, wants_embedder
from makeway.jobs.options import ApiBatchOptions, EmbedOptions, ExtractOptions, TableJobOptions
from makeway.jobs.rows import Layout
from makeway.jobs.store.job import Job
from makeway.jobs.tasks.api_batch import ApiBatchTask
from makeway.jobs.tasks.base import TableTask, Task
from makeway.jobs.tasks.batch_file import BatchFileTask
from makeway.jobs.tasks.classify import ClassifyTask
from makeway.jobs.tasks.embed import EmbedTask
from makeway.jobs.tasks.generate import GenerateTask


def task_for(options: TableJobOptions, layout: Layout) -> TableTask[TableJobOptions]:
    if isinstance(options, EmbedOptions):
        return EmbedTask(options, layout)
    if isinstance(options, ExtractOptions):
        from makeway.jobs.tasks.extracting.task import ExtractTask  # Slow to import.

        return ExtractTask(options, layout)
    if options.kind == "match":
        from makeway.jobs.tasks.match import MatchTask  # scipy is slow to import.

        return MatchTask(options, layout)
    if options.kind == "themes":
        from makeway.jobs.tasks.themes import ThemesTask

        return ThemesTask(options, layout)
    if options.prompt is None:
        return BatchFileTask(options, layout)
    if wants_embedder(options, layout):
        from makeway.jobs.tasks.learning.task import LearnTask  # numpy is slow to import.

        return LearnTask(options, layout)
    has_labels = options.needs_scores or AnswerForm(options).labels
    return (ClassifyTask if has_labels else GenerateTask)(options, layout)


def table_task_of(job: Job) -> TableTask[TableJobOptions]:
    if isinstance(job.options, ApiBatchOptions):
        raise RequestError(f"{job.id} is a batch. Use /v1/batches.")
    return task_for(job.options, job.layout)


def chat_task_of(job: Job) -> GenerateTask:
    if not isinstance(task := table_task_of(job), GenerateTask):
        raise RequestError(f"{job.id} was not made by `batch`.")
    return task


def task_of(job: Job) -> Task:
    if isinstance(job.options, ApiBatchOptions):
        return ApiBatchTask(job.options.endpoint)
    return table_task_of(job)
