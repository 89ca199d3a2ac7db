"""A job keeps the wording that it stored, and its answers are reused only for the same wording."""

from dataclasses import replace

import pytest

from makeway.jobs import submit
from makeway.jobs.answer_form import AnswerForm
from makeway.jobs.options import BatchOptions
from makeway.jobs.store.answers import Answers
from makeway.jobs.wording import todays_wording
from tests.support.jobs import answer_first, outcome, submitted
from tests.support.scripted_backend import ScriptedBackend

CHOICE = ["a", "b"]
MOOD = {"enum": ["good", "bad"], "description": "How it felt"}


@pytest.fixture
def begun(store, monkeypatch):
    """Return a paused job that has one answer, and change the wording that new jobs get."""
    job = submitted(store, "rows", ["x", "y"], choice=CHOICE)
    answer_first(store, job, {"text": "a"})
    store.change(job, "paused", only_from=["in_progress"])
    monkeypatch.setattr(
        submit, "todays_wording", lambda *given: replace(todays_wording(*given), after=" New?")
    )
    return job


@pytest.mark.parametrize("added", [[], ["z"]])
def test_a_job_keeps_its_wording_also_when_rows_are_added(store, run, begun, added):
    job = submitted(store, "rows", ["x", "y", *added], choice=CHOICE)
    run(backend := ScriptedBackend())
    assert outcome(store, job)[0] == "a"
    rows = backend.asked[len(job.wording.probes) :]
    assert rows == [f"{text}\n\nWhich label fits best?" for text in ["y", *added]]
    assert "keeps the wording" in submit.wording_remark(store, job)
    assert Answers(store, job).provenances() == {begun.provenance: 2 + len(added)}


@pytest.mark.parametrize(("name", "fresh"), [("other rows", False), ("rows", True)])
def test_a_job_in_other_words_reuses_no_answer(store, run, begun, name, fresh):
    job = submitted(store, name, ["x"], choice=CHOICE, fresh=fresh)
    run(backend := ScriptedBackend())
    assert (outcome(store, job), submit.wording_remark(store, job)) == (["a"], None)
    assert backend.asked[-1] == "x New?"


@pytest.mark.parametrize(
    ("reference", "definitions"),
    [
        ("#/$defs/Mood", {"Mood": MOOD}),
        ("#/$defs/My%20Mood", {"My Mood": MOOD}),
        ("#/$defs/a~1b~0c", {"a/b~c": MOOD}),
        ("#/$defs/all/anyOf/1", {"all": {"anyOf": [{"type": "null"}, MOOD]}}),
        ("#mood", {"any": MOOD | {"$anchor": "mood"}}),
        ("urn:mood", {"any": MOOD | {"$id": "urn:mood"}}),
        ("urn:outer", {"any": {"$id": "urn:outer", "$ref": "#/$defs/own", "$defs": {"own": MOOD}}}),
        ("#/$defs/first", {"first": {"$ref": "#/$defs/second"}, "second": MOOD}),
    ],
)
def test_an_enum_behind_any_reference_is_scored_and_described(store, reference, definitions):
    schema = {"$defs": definitions, "properties": {"mood": {"$ref": reference}}}
    job = submitted(store, "rows", ["x"], schema=schema, confidence=True)
    assert AnswerForm(job.options).labels == {"mood": ["good", "bad"]}
    assert job.wording.instructions[0].endswith('- mood ("good" or "bad"): How it felt')


def test_a_whole_answer_behind_an_anchor_has_its_fields():
    answer = {"$anchor": "answer", "properties": {"mood": MOOD, "tags": {"items": MOOD}}}
    form = AnswerForm(BatchOptions(schema={"$ref": "#answer", "$defs": {"any": answer}}))
    assert (form.names, form.lists) == (["mood", "tags"], ["tags"])
