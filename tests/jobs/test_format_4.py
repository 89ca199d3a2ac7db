"""A job store of format 4 opens without loss, and its jobs can be listed, exported and continued.

Commit 3bca908 wrote the store in `format_4/`, with the tiny models below. The same commit wrote the
exports in that folder, so they show what users had then. Don't change the store or the exports.
"""

import json
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import openai
import pytest

from makeway.jobs.store.answers import Answers
from makeway.jobs.store.jobs import JobStore
from makeway.jobs.submit import wording_remark
from makeway.protocol.owners import KEY_HOLDER, SERVER_USER
from makeway.server.web.details import details_of
from tests.support.jobs import submitted
from tests.support.processes import eventually, makeway, serving
from tests.support.tiny import write_gguf, write_projector

FROZEN = Path(__file__).with_name("format_4")
STATES = {
    # Each job has its status, and its numbers of done, failed, skipped and total rows.
    "votes": ("completed", 5, 0, 1, 6),
    "limited": ("completed", 2, 0, 0, 2),
    "failed": ("completed", 2, 1, 0, 3),
    "images": ("completed", 2, 0, 0, 2),
    "vectors": ("completed", 2, 0, 0, 2),
    "corrected": ("completed", 5, 0, 1, 6),
    "paused": ("paused", 3, 0, 0, 6),
    "api-finished": ("completed", 2, 0, 0, 2),
    "api-failed": ("failed", 0, 0, 0, 0),
    "api-running": ("in_progress", 0, 0, 0, 2),
}


def listed():
    jobs = json.loads(makeway("jobs", "list", "--json").stdout)
    return {Path(job["name"]).stem: job for job in jobs}


def exported(job, folder):
    output = folder / f"{job['id']}.jsonl"
    assert makeway("jobs", "export", job["id"], "-o", output).returncode == 0
    return records(output)


def records(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


@pytest.fixture
def frozen(home):
    shutil.copytree(FROZEN / "files", home / "jobs")
    with closing(sqlite3.connect(home / "jobs" / "jobs.sqlite")) as db:
        db.executescript((FROZEN / "store.sql").read_text(encoding="utf-8"))
    return home / "jobs" / "jobs.sqlite"


@pytest.fixture
def jobs(frozen):
    return listed()


@pytest.fixture
def server(jobs, home, tmp_path):
    write_projector(tmp_path / "mmproj-chat.gguf", "gemma3")
    with serving(home, write_gguf(tmp_path / "chat.gguf", "gemma3"), "--ctx", 512) as process:
        yield process


def test_every_job_is_listed_and_exports_what_it_did(jobs, tmp_path):
    counts = ("status", "done", "failed", "skipped", "total")
    assert {name: tuple(job[key] for key in counts) for name, job in jobs.items()} == STATES
    for name, job in jobs.items():
        assert exported(job, tmp_path) == records(FROZEN / "exports" / f"{name}.jsonl"), name


KILLED_AT_A_STATEMENT = """
import itertools, os, pathlib, signal, sqlite3, sys
from makeway.jobs.store.jobs import JobStore

def connect(*arguments, connect=sqlite3.connect, statements=itertools.count(), **options):
    db = connect(*arguments, **options)
    db.execute("PRAGMA cache_size = 1")  # So that unfinished changes reach the file.
    last = int(sys.argv[2])
    kill = lambda: os.kill(os.getpid(), signal.SIGKILL)
    db.set_trace_callback(lambda _: next(statements) == last and kill())
    return db

sqlite3.connect = connect
JobStore(pathlib.Path(sys.argv[1])).database.query("SELECT 1")
"""


@pytest.mark.slow
def test_a_kill_during_the_migration_loses_nothing(frozen, home, tmp_path):
    def content():
        with closing(sqlite3.connect(frozen)) as db:
            return db.execute("PRAGMA user_version").fetchone()[0], list(db.iterdump())

    before, kills = content(), 0
    for statement in range(8, 200, 7):
        done = subprocess.run([sys.executable, "-c", KILLED_AT_A_STATEMENT, home, str(statement)])
        if content() != before:
            break
        assert done.returncode == -signal.SIGKILL
        kills += 1
    assert (content()[0], kills > 5) == (5, True)
    test_every_job_is_listed_and_exports_what_it_did(listed(), tmp_path)


def test_jobs_get_their_owners_and_failures_their_codes(jobs, home):
    store = JobStore(home)
    stored = {name: store.get(job["id"]) for name, job in jobs.items()}
    shared = {name for name in STATES if name == "corrected" or name.startswith("api")}
    assert {name: job.owner for name, job in stored.items()} == {
        name: KEY_HOLDER if name in shared else SERVER_USER for name in STATES
    }
    assert details_of(store, stored["failed"])["failures"]["shorten"] == "text"
    assert details_of(store, stored["corrected"])["form"]["fields"][0]["name"] == "mood"
    row = Answers(store, stored["images"]).row(0)
    assert (len(row.content), len(row.images["images"])) == (1, 1)


def test_labels_count_as_asked_in_other_words_and_vectors_as_todays(jobs, home):
    store = JobStore(home)
    remarks = {name: wording_remark(store, store.get(job["id"])) for name, job in jobs.items()}
    assert "5 of this job's rows in other words" in remarks["votes"]
    assert remarks["vectors"] is None


def test_a_job_with_examples_keeps_them_and_goes_on_without_a_classifier(frozen, home):
    examples = [["Tone: Fine", "good"], ["Tone: Ugh \ud800", "bad"]]
    with closing(sqlite3.connect(frozen)) as db, db:
        update = "UPDATE jobs SET spec = json_set(spec, '$.examples', json(?)) WHERE name LIKE ?"
        db.execute(update, (json.dumps(examples), "%limited%"))
    store = JobStore(home)
    (job,) = (job for job in store.listed() if "limited" in job.name)
    assert list(map(list, store.examples(job))) == examples
    assert (job.options.method, job.options.example_count) == ("model", 2)


@pytest.mark.parametrize(
    "change",
    [
        {"$schema": None, "$ref": "#"},
        {"properties": {"a": {"anyOf": [{"enum": [1]}]}, "b": {"$ref": "#/properties/a/anyOf/0"}}},
        {"properties": 5},
    ],
)
def test_an_unusual_schema_opens_and_its_answers_are_not_taken_for_todays(frozen, home, change):
    path = "$.fields.response_format.json_schema.schema"
    with closing(sqlite3.connect(frozen)) as db, db:
        update = "UPDATE jobs SET spec = json_set(spec, ?, json(?)) WHERE status = 'paused'"
        db.execute(update, (path, json.dumps(change)))
    store = JobStore(home)
    (paused,) = (job for job in store.listed() if job.status == "paused")
    assert "3 of this job's rows in other words" in wording_remark(store, paused)


def test_every_table_job_runs_again_from_its_stored_rows(server, jobs, home, tmp_path):
    store, names = JobStore(home), ["votes", "limited", "failed", "images", "corrected"]
    for job in (store.get(jobs[name]["id"]) for name in names):
        with store.database.transaction() as db:
            db.execute("DELETE FROM answers WHERE job = ? AND position < 4", (job.number,))
        store.start(job)
    eventually(lambda: all(listed()[name]["status"] == "completed" for name in names))
    for name in names:
        was = records(FROZEN / "exports" / f"{name}.jsonl")
        now = exported(jobs[name], tmp_path)
        # Only these jobs keep their values. The other jobs' labels are now corrected for bias.
        if name in ("failed", "images"):
            assert now == [pytest.approx(row, abs=0.02) for row in was]
        assert list(map(filled_columns, now)) == list(map(filled_columns, was))


def filled_columns(row):
    return [name for name, cell in row.items() if cell is not None]


def test_a_paused_job_goes_on_and_keeps_its_answers(server, jobs, home, tmp_path):
    store = JobStore(home)
    store.start(store.get(jobs["paused"]["id"]))
    eventually(lambda: listed()["paused"]["status"] == "completed")
    rows = exported(jobs["paused"], tmp_path)
    assert [rows[0], rows[1], rows[3]] == records(FROZEN / "exports" / "paused.jsonl")
    assert [row["mood"] in ("good", "bad") for row in rows] == [True, True, False, True, True, True]


def test_answers_beyond_a_limit_go_back_to_their_rows(jobs, home):
    store = JobStore(home)
    old = store.get(jobs["limited"]["id"])
    options = {"prompt": "Tone: {text}", "choice": ["good", "bad"]}
    new = submitted(store, old.name, ["Thanks", "Broken box", "New"], model=old.model, **options)
    assert "asked 2 of this job's rows in other words" in wording_remark(store, new)


def test_batches_of_the_api_finish_and_keep_their_files(server, jobs):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0) as client:

        def answered(name):
            batch = client.batches.retrieve(jobs[name]["id"])
            lines = client.files.content(batch.output_file_id).text.splitlines()
            return [json.loads(line) for line in lines]

        eventually(lambda: listed()["api-running"]["status"] == "completed")
        assert answered("api-finished") == records(FROZEN / "exports" / "api-finished.jsonl")
        assert [
            (line["custom_id"], line["response"]["status_code"]) for line in answered("api-running")
        ] == [("c", 200), ("d", 200)]
        assert client.batches.retrieve(jobs["api-failed"]["id"]).errors.data
