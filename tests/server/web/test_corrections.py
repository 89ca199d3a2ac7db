import csv
import json

import pytest

from makeway.errors import RequestError
from makeway.jobs.options import BatchOptions
from makeway.jobs.rows import SKIPPED
from makeway.jobs.store.corrections import Corrections
from makeway.jobs.store.jobs import JobStore
from makeway.server.web.checks import checks_of
from makeway.server.web.details import details_of
from makeway.server.web.fields import fields_of
from makeway.server.web.form import Form, form_of
from makeway.server.web.jobs import PageJobs
from makeway.server.web.review import examples_of, review_page
from tests.server.web.orders import MODEL, MOOD, answer, start
from tests.support.processes import makeway

ODD = 'is "it" $.odd'


@pytest.fixture
def jobs(home):
    home.mkdir()
    return PageJobs(JobStore(home), "visitor")


@pytest.fixture
def job(jobs):
    job = start(jobs, fields=[MOOD, {"name": ODD, "kind": "boolean"}], confidence=True)

    def result(mood, odd):
        scores = {"mood": [mood, "bad"], ODD: [odd, False]}
        return {"data": {"mood": "good", ODD: True}, "scores": scores}

    answer(
        jobs, job, result(0.9, 0.5), result(0.6, 0.9), {"error": "No."}, SKIPPED, result(0.6, 0.7)
    )
    return jobs.store.get(job.id)


def listed(jobs, job, field, *, reviewed=False):
    positions, after = [], (-1, 0)
    while rows := review_page(jobs.store, job, field, after, reviewed=reviewed)["rows"]:
        positions += [row["position"] for row in rows]
        after = rows[-1]["rank"], rows[-1]["position"]
    return positions


def test_the_least_confident_answers_come_first_in_any_field(jobs, job, monkeypatch):
    monkeypatch.setattr("makeway.jobs.store.corrections._PAGE_ROWS", 1)
    assert (listed(jobs, job, "mood"), listed(jobs, job, ODD)) == ([1, 4, 0], [0, 4, 1])
    Corrections(jobs.store, job).set("mood", 4, "bad")
    assert (listed(jobs, job, "mood"), listed(jobs, job, "mood", reviewed=True)) == ([1, 0], [4])
    assert listed(jobs, job, ODD, reviewed=True) == []


def test_corrections_are_exported_as_the_users_beside_the_models(jobs, job, tmp_path):
    corrections = Corrections(jobs.store, job)
    for change in [(ODD, 0, "false"), (ODD, 1, "true"), ("mood", 4, "bad"), ("mood", 4, None)]:
        corrections.set(*change)
    for name in ("out.jsonl", "out.csv"):
        assert makeway("jobs", "export", job.id, "-o", tmp_path / name).returncode == 0
    rows = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))
    assert [(row[ODD], row[f"{ODD}_by"], row[f"{ODD}_model"]) for row in rows] == [
        (False, "user", True),
        (True, "user", True),
        (None, None, None),
        (None, None, None),
        (True, "model", True),
    ]
    assert "mood_by" not in next(csv.reader((tmp_path / "out.csv").read_text().splitlines()))
    jobs.store.delete(job)
    assert jobs.store.database.query("SELECT * FROM corrections") == []


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (("mood", 0, "meh"), "none of the labels"),
        (("text", 0, "a"), "no field"),
        (("mood", 9, "bad"), "no answer"),
    ],
)
def test_a_bad_correction_stores_nothing(jobs, job, change, cause):
    with pytest.raises(RequestError, match=cause):
        Corrections(jobs.store, job).set(*change)
    assert Corrections(jobs.store, job).all() == {}


def test_corrections_become_examples_and_go_with_the_rows_to_a_new_job(jobs, job):
    for change in [("mood", 0, "good"), ("mood", 4, "bad"), (ODD, 4, "false")]:
        Corrections(jobs.store, job).set(*change)
    form = form_of(job) | {"job": job.id, "name": job.name}
    taught = jobs.start(Form(**form | {"examples": examples_of(jobs.store, job)}), MODEL)
    assert [(asked, json.loads(given)) for asked, given in jobs.store.examples(taught)] == [
        ("e", {"mood": "bad", ODD: False}),
        ("a", {"mood": "good", ODD: True}),
    ]
    assert Corrections(jobs.store, taught).all() == Corrections(jobs.store, job).all()
    assert len(form_of(taught)["examples"]) == 2
    other = jobs.start(Form(**form | {"fields": [MOOD | {"choices": ["bad", "so-so"]}]}), MODEL)
    assert Corrections(jobs.store, other).all() == {"mood": {4: "bad"}}


def test_of_two_corrections_the_newer_one_counts(jobs):
    def remake(job, prompt):
        made = jobs.start(
            Form(**form_of(job) | {"prompt": prompt}, job=job.id, name=job.name), MODEL
        )
        answer(jobs, made, {"text": "good"})
        return made

    first = remake(start(jobs, fields=[MOOD]), "{text}")
    Corrections(jobs.store, first).set("mood", 0, "bad")
    second = remake(first, "Well? {text}")
    for job, position, label in [(second, 0, "good"), (second, 1, "good"), (first, 1, "bad")]:
        Corrections(jobs.store, job).set("mood", position, label)
    assert remake(second, "{text}").id == first.id
    assert Corrections(jobs.store, first).all() == {"mood": {0: "good", 1: "bad"}}


def test_the_column_to_shorten_is_that_of_a_row_which_was_too_long(jobs):
    job = start(jobs, "a,b\nlonger,x\ny,longer\n", prompt="{a} {b}")
    answer(jobs, job, {"error": "Other."}, {"error": "Long.", "code": "context_length_exceeded"})
    assert details_of(jobs.store, jobs.store.get(job.id))["failures"]["shorten"] == "b"


def test_a_column_of_ids_is_refused_as_the_truth(jobs):
    job = start(jobs, "text,id\n" + "".join(f"a,{n}\n" for n in range(300)), fields=[MOOD])
    answer(jobs, job, {"text": "good"})
    with pytest.raises(RequestError, match="'id' has over 200 values"):
        checks_of(jobs.store, jobs.store.get(job.id), {"mood": "id"})


def test_each_kind_of_failure_has_its_cure_which_keeps_the_answers(jobs):
    job = start(jobs, max_tokens=8)
    codes = ["max_tokens_reached", "context_length_exceeded", "context_length_exceeded", None]
    answer(jobs, job, *({"error": "Any words.", "code": code} for code in codes), {"text": "kept"})
    failures = details_of(jobs.store, job := jobs.store.get(job.id))["failures"]
    assert [failures[name] for name in ("cut_off", "too_long", "other", "shorten")] == [
        1,
        2,
        1,
        "text",
    ]
    job = jobs.store.start(jobs.amend(job, 512, "text", failures["more_tokens"]))
    assert (job.done, job.failed, form_of(job)["truncate"], form_of(job)["max_tokens"]) == (
        1,
        0,
        "text",
        32,
    )


@pytest.mark.parametrize(
    ("properties", "kinds"),
    [
        (
            {"a": {"type": "string", "enum": ["x", "y"]}, "b": {"type": "integer"}},
            ["choice", "integer"],
        ),
        ({"a": {"type": "array", "items": {"type": "string"}, "description": "Tags"}}, ["list"]),
        ({"a": {"type": "integer", "maximum": 5}}, None),
        ({"a": {"enum": [1, 2]}}, None),
        ({"a": {"enum": ["x, y", "z"]}}, None),
        ({"a": {"enum": ["x"]}}, None),
        ({"a": {"type": ["string", "null"]}}, None),
        ({"a": True}, None),
    ],
)
def test_a_schema_fills_the_form_only_if_nothing_of_it_is_lost(properties, kinds):
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    assert ([each["kind"] for each in fields_of(BatchOptions(schema=schema), {})] or None) == kinds
