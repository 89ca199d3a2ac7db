"""A job store of format 1 still opens, and its jobs continue.

Commit f23d7f1 wrote the store. It has running, finished, paused and Batch API jobs.
"""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from makeway.jobs.submit import wording_remark
from makeway.prompt.chat import instructed_messages
from tests.support.jobs import outcome, results, submitted
from tests.support.scripted_backend import ScriptedBackend

PAUSED, CHOICE = ["e", "f", "e", "yes or no"], ["yes", "no"]
TODAYS = "Read the text, and answer the question with Yes or No."


@pytest.fixture
def jobs(store):
    store.database.folder.mkdir()
    with closing(sqlite3.connect(store.database.path)) as db:
        db.executescript(Path(__file__).with_name("format_1.sql").read_text())
    return {job.name.partition(".")[0]: job for job in store.listed()}


def shown(backend):
    """Map each question to the texts of the messages that the model read before it."""
    chats = [instructed_messages(each.prompt, each.constraint) for each in backend.requests]
    return {chat[-1]["content"]: [turn["content"] for turn in chat[:-1]] for chat in chats}


def test_it_opens_whole_and_goes_on(store, run, jobs):
    assert {name: (job.status, job.done, job.total) for name, job in jobs.items()} == {
        "running": ("in_progress", 1, 3),
        "finished": ("completed", 2, 2),
        "paused": ("paused", 1, 4),
        "b": ("in_progress", 1, 3),
    }
    run(backend := ScriptedBackend())
    assert outcome(store, jobs["running"]) == ["stored", "B", None]
    assert outcome(store, jobs["finished"]) == ["old c", "old d"]
    assert [line["status_code"] for line in results(store, jobs["b"])] == [200] * 3
    assert results(store, jobs["b"])[0]["body"] == {"stored": True}
    words = ["Answer in JSON (list of distinct string): A name."]
    assert shown(backend) == {"b": [], "h": words, "i in JSON": words}
    assert {name for name, job in jobs.items() if wording_remark(store, job)} == {"paused", "b"}


@pytest.mark.parametrize("added", [[], ["z"]])
def test_a_paused_job_keeps_its_answers_and_asks_the_rest_in_todays_words(store, run, jobs, added):
    job = submitted(store, "paused.csv", PAUSED + added, choice=CHOICE)
    assert (job.id == jobs["paused"].id) == (not added)
    run(backend := ScriptedBackend())
    assert outcome(store, job)[0] == "yes"
    asked = [f'Text: "{text}"' for text in PAUSED[1:] + added]
    assert [shown(backend)[each] for each in asked] == [[TODAYS]] * len(asked)
    assert "asked 1 of this job's rows in other words" in wording_remark(store, job)


@pytest.mark.parametrize(("name", "fresh"), [("other.csv", False), ("paused.csv", True)])
def test_a_new_job_takes_no_answer_to_other_words(store, jobs, name, fresh):
    job = submitted(store, name, PAUSED, choice=CHOICE, fresh=fresh)
    assert (job.done, wording_remark(store, job)) == (0, None)


def test_answers_that_needed_no_words_are_reused(store, jobs):
    assert outcome(store, submitted(store, "new.csv", ["d", "a"])) == ["old d", "stored"]
