"""Start the page's jobs, and answer them, without a server."""

import io

from makeway.jobs.store import Finished
from makeway.protocol.backend import ModelInfo
from makeway.server.web.form import Order

MODEL = ModelInfo("model", "CPU", 512, 4, "fingerprint")
LETTERS = "text\na\nb\nc\nd\ne\n"
MOOD = {"name": "mood", "kind": "choice", "choices": ["good", "bad"]}


def uploaded(jobs, content, name="in.csv"):
    return {"upload": jobs.uploads.add(io.BytesIO(content.encode()), name), "name": name}


def start(jobs, content=LETTERS, **order):
    return jobs.start(Order(**{"prompt": "{text}"} | order, **uploaded(jobs, content)), MODEL)


def answer(jobs, job, *results):
    """The open rows get these in turn."""
    rows = jobs.store.rows(job)
    finished = [(row, results[row.position % len(results)]) for row in rows]
    jobs.store.record([Finished(job.number, row, "error" in r, r) for row, r in finished])
    return [result for _, _, result in jobs.store.results(job)]
