"""Start a table job as the commands do, without a server."""

from makeway.jobs.control import find_or_create, start_job
from makeway.jobs.table_input import TableInput
from makeway.tables.assumptions import Assumptions
from makeway.tables.cells import Table
from tests.support.processes import eventually
from tests.support.scripted_backend import ScriptedBackend


def rows_of(texts, template="{text}", **spec):
    rows = [(line, [text]) for line, text in enumerate(texts, 2)]
    table = Table(["text"], lambda: iter(rows), Assumptions(), delimited=True)
    return TableInput("rows", table, template, **spec)


def order(store, source, texts, model="scripted", info=None, **spec):
    rows, info = rows_of(texts, **spec), info or ScriptedBackend(model).info
    job = find_or_create(
        store, rows.spec, info, source=source, name=source, rows_digest=rows.digest
    )
    for group in rows.groups() if job.status == "uploading" else ():
        store.add_rows(job, [(rows.spec.digest(cells), cells) for cells in group])
    return start_job(store, job)


def results(store, job):
    eventually(lambda: store.get(job.id).status == "completed")
    return [result for _, _, result in store.results(job)]


def outcome(store, job):
    return [result.get("text", result.get("error")) for result in results(store, job)]
