"""A store of format 4 opens whole: its jobs list, export and go on.

makeway 3bca908 wrote the store in `format_4/`, with the tiny models below. It also wrote the
exports there, so those show what its users had. Neither may be changed.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import openai
import pytest

from makeway.jobs.store.jobs import JobStore
from tests.support.processes import eventually, makeway, serving
from tests.support.tables import saved
from tests.support.tiny import write_gguf, write_projector

FROZEN = Path(__file__).with_name("format_4")
STATES = {
    # Each job has its status, and its rows: done, failed, skipped, and all.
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
def jobs(home):
    shutil.copytree(FROZEN / "files", home / "jobs")
    with closing(sqlite3.connect(home / "jobs" / "jobs.sqlite")) as db:
        db.executescript((FROZEN / "store.sql").read_text(encoding="utf-8"))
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


def test_a_paused_job_goes_on_and_keeps_its_answers(server, jobs, home, tmp_path):
    store = JobStore(home)
    store.start(store.get(jobs["paused"]["id"]))
    eventually(lambda: listed()["paused"]["status"] == "completed")
    rows = exported(jobs["paused"], tmp_path)
    assert [rows[0], rows[1], rows[3]] == records(FROZEN / "exports" / "paused.jsonl")
    assert [row["mood"] in ("good", "bad") for row in rows] == [True, True, False, True, True, True]


def test_answers_beyond_a_limit_are_still_reused(server, tmp_path):
    table = saved(tmp_path, "again.csv", "text\nThanks\nBroken box\nNew\n")
    question = ["--prompt", "Tone: {text}", "--choice", "good", "--choice", "bad"]
    done = makeway("batch", table, *question, "-o", tmp_path / "out.csv")
    assert done.returncode == 0 and "2 of 3 rows are already done" in done.stderr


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
