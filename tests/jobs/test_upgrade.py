"""A store that the first release wrote, with running, finished, paused and Batch API jobs."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from makeway.jobs.table import INSTRUCTION
from makeway.prompt.chat import instructed_messages
from makeway.protocol.constraint import Constraint
from makeway.structure.instruction import instruction_for
from tests.support.jobs import order, outcome, results
from tests.support.scripted_backend import ScriptedBackend

PAUSED, CHOICE = ["e", "f", "e", "yes or no"], {"choice": ["yes", "no"]}


@pytest.fixture
def jobs(store):
    store.database.folder.mkdir()
    with closing(sqlite3.connect(store.database.path)) as db:
        db.executescript(Path(__file__).with_name("format_1.sql").read_text())
    return {job.name.partition(".")[0]: job for job in store.listed()}


def shown(backend):
    """What the model read before each question."""
    chats = [instructed_messages(each.prompt, each.constraint) for each in backend.requests]
    return {chat[-1]["content"]: [turn["content"] for turn in chat[:-1]] for chat in chats}


def test_it_opens_whole_and_goes_on_with_its_own_instruction(store, run, jobs):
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
    assert shown(backend) == {"b": [], "h": ["Answer in JSON (list of string)."], "i in JSON": []}


@pytest.mark.parametrize("added", [[], ["z"]])
def test_the_same_command_resumes_with_the_first_instruction(store, run, jobs, added):
    job = order(store, "paused.csv", PAUSED + added, fields=CHOICE)
    assert (job.id == jobs["paused"].id) == (not added)
    run(backend := ScriptedBackend())
    assert outcome(store, job)[:4] == ["yes", "F", "yes", "YES OR NO"]
    for text in ["f", *added]:
        assert shown(backend)[text] == ["Answer with one of: yes, no."]
    assert shown(backend)["yes or no"] == []


@pytest.mark.parametrize(("source", "fresh"), [("other.csv", False), ("paused.csv", True)])
def test_a_new_job_takes_no_answer_to_the_first_instruction(store, jobs, source, fresh):
    job = order(store, source, PAUSED, fields=CHOICE, fresh=fresh)
    assert (job.done, job.spec["instruction"]) == (0, INSTRUCTION)


def test_answers_that_needed_no_instruction_are_reused(store, jobs):
    assert outcome(store, order(store, "new.csv", ["d", "a"])) == ["old d", "stored"]


def test_other_words_need_another_version():
    """Keep the old words for the jobs that have this version, as `first_instruction` does."""
    fields = {"a": {"enum": ["x", 1], "description": "Why"}, "b": {"items": {"type": "integer"}}}
    constraints = [Constraint("json", {"properties": fields}), Constraint("choice", ["a", "b"])]
    assert (INSTRUCTION, list(map(instruction_for, constraints))) == (
        2,
        [
            'Answer in JSON (object). Its fields:\n- a ("x" or 1): Why\n- b (list of integer)',
            "Answer with one of: a, b.",
        ],
    )
