"""Submit and run table jobs as the command does, without a server."""

from contextlib import closing
from types import SimpleNamespace

from makeway.jobs.inputs.files import read_batch_options
from makeway.jobs.inputs.table import TableInput
from makeway.jobs.options import EmbedOptions
from makeway.jobs.runner import JobRunner
from makeway.jobs.store.answers import Answers, Finished
from makeway.jobs.submit import Intake, submit
from makeway.protocol.owners import SERVER_USER
from makeway.server.openai.batch_lines import TRANSLATOR
from makeway.tables.assumptions import Assumptions
from makeway.tables.cells import Table
from tests.support.processes import eventually
from tests.support.scripted_backend import ScriptedBackend


def table_of(texts, embed=False, **given):
    rows = [(line, [text]) for line, text in enumerate(texts, 2)]
    table = Table(["text"], lambda: iter(rows), Assumptions(), delimited=True)
    options, examples = (EmbedOptions(), None) if embed else read_batch_options(given, print)
    return TableInput("rows", table, options, examples=examples)


def submitted(store, name, texts, model="scripted", info=None, target=None, vectors=None, **given):
    info = info or ScriptedBackend(model).info
    intake = Intake(store, "command", SERVER_USER, info, {}, lambda _: vectors and vectors.info)
    return submit(intake, table_of(texts, **given), name, target)


def running(store, backend, embedder=None, has_chats=bool):
    models = SimpleNamespace(embedder=lambda _: embedder, has_chats=has_chats)
    return closing(JobRunner(store, backend, TRANSLATOR, models))


def answer_first(store, job, result):
    answers = Answers(store, job)
    answers.record([Finished(answers.open_rows()[0], False, result)])


def results(store, job):
    eventually(lambda: store.get(job.id).status == "completed")
    return [result for _, _, result in Answers(store, job)]


def outcome(store, job):
    return [result.get("text", result.get("error")) for result in results(store, job)]
