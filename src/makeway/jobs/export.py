"""Write the rows that a stored job has finished, for `jobs export` and the web page alike."""

from pathlib import Path

from makeway.errors import RequestError
from makeway.jobs.batch_output import output_lines
from makeway.jobs.corrections import Corrections
from makeway.jobs.store import Job, JobStore
from makeway.jobs.table import TableSpec
from makeway.jobs.table_output import TableOutput


def export(store: JobStore, job: Job, draft: Path, kind: str) -> None:
    if job.kind == "job":
        output = TableOutput(TableSpec(**job.spec), Corrections(store, job).all())
        output.write(draft, kind, store.results(job))
    elif kind == ".jsonl":
        with draft.open("wb") as file:
            file.writelines(output_lines(store, job))
    else:
        raise RequestError("A batch of the API is exported in OpenAI's format. Name a .jsonl file.")
