"""These helpers start the web page's jobs and record answers for them, without a server."""

import io

from makeway.jobs.store.answers import Answers, Finished
from makeway.protocol.backend import ModelInfo
from makeway.server.web.form import Form

MODEL = ModelInfo("model", "CPU", 512, 4, "fingerprint")
LETTERS = "text\na\nb\nc\nd\ne\n"
MOOD = {"name": "mood", "kind": "choice", "choices": ["good", "bad"]}


def uploaded(jobs, content, name="in.csv"):
    return {"upload": jobs.uploads.add(io.BytesIO(content.encode()), name), "name": name}


def start(jobs, content=LETTERS, **form):
    return jobs.start(Form(**{"prompt": "{text}"} | form, **uploaded(jobs, content)), MODEL)


def answer(jobs, job, *results):
    """Give the unanswered rows these results, round-robin, and return all the job's results."""
    answers = Answers(jobs.store, job)
    finished = [(row, results[row.position % len(results)]) for row in answers.rows()]
    answers.record([Finished(row, "error" in result, result) for row, result in finished])
    return [result for _, _, result in answers]
