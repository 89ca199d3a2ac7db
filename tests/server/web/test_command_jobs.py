"""The web page shows any job from the command line, and copies it to a new job without loss."""

import json
from dataclasses import replace

import pytest
from PIL import Image
from playwright.sync_api import expect

from makeway.errors import RequestError
from makeway.jobs.inputs.files import read_batch_options
from makeway.jobs.inputs.table import TableInput, other_columns, read_rows
from makeway.jobs.store.answers import Answers
from makeway.jobs.store.jobs import JobStore
from makeway.jobs.submit import Intake, submit
from makeway.protocol.owners import SERVER_USER
from makeway.server.web.details import details_of
from makeway.server.web.form import Form
from makeway.server.web.jobs import PageJobs
from makeway.tables.assumptions import ReadOptions
from tests.server.web.forms import MODEL, MOOD, answer, start
from tests.server.web.support import press
from tests.support.jobs import submitted
from tests.support.processes import makeway
from tests.support.tables import saved

SEEING = replace(MODEL, projector="eyes")
TAGS = {"properties": {"tags": {"items": {"maxLength": 5}}, "ok": {"type": "boolean"}}}
PLAIN = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}


@pytest.fixture
def jobs(tmp_path):
    return PageJobs(JobStore(tmp_path), SERVER_USER)


def from_the_command(jobs, path, **given):
    options, examples = read_batch_options(given, print)
    rows = read_rows(path, options.prompt, ReadOptions(), other_columns(options))
    table = TableInput(path, rows, options, examples=examples)
    return submit(Intake(jobs.store, "command", SERVER_USER, SEEING), table, str(path))


@pytest.mark.parametrize(
    "given",
    [
        {},
        {"temperature": 0.5, "seed": 0, "reasoning_effort": "low", "max_tokens": 7},
        {"choices": {"good": "Fine", "bad": ""}, "column": "mood", "truth": ["mood=gold"]},
        {"choice": ["good", "so, so"], "votes": 3, "confidence": True, "truth": ["gold"]},
        {"choice": ["good"], "column": "only", "examples": "text,gold\nHi,good\n"},
        {"schema": TAGS, "explode": "tags", "confidence": True, "truncate": "text"},
        {"schema": PLAIN, "system": "Be fair."},
        {"schema": {"properties": {"mood": {"enum": ["good", "bad"]}}, "required": ["mood"]}},
        {"image": "photo", "column": "seen"},
    ],
)
def test_a_new_job_from_the_form_has_all_the_options_and_answers(jobs, tmp_path, given):
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png")
    if "examples" in given:
        given = given | {"examples": saved(tmp_path, "examples.csv", given["examples"])}
    table = saved(tmp_path, "in.csv", "text,gold,photo\nHo,good,a.png\n")
    job = from_the_command(jobs, table, prompt="Q: {text}", **given)
    answer(jobs, job, {"text": "good"})
    (tmp_path / "a.png").unlink()
    details = json.loads(json.dumps(details_of(jobs.store, job)))
    labels = " ".join(dict(details["settings"])).lower().replace("field ", "schema ")
    assert all(name.replace("_", " ") in labels for name in given)
    copy = jobs.start(Form(**details["form"], job=job.id, name=job.name), SEEING)
    assert (copy.options, copy.layout, copy.done) == (job.options, job.layout, 1)
    assert list(Answers(jobs.store, copy).rows()) == list(Answers(jobs.store, job).rows())


def test_embeddings_and_lines_of_a_batch_file_are_shown(jobs, tmp_path):
    line = {"custom_id": "a", "url": "/v1/completions", "body": {"prompt": "Hi"}}
    lines = from_the_command(jobs, saved(tmp_path, "in.jsonl", json.dumps(line)))
    vectors = submitted(jobs.store, "rows", ["a"], embed=True)
    for job, result, shown in [
        (lines, {"text": "Ho"}, "Ho"),
        (vectors, {"vector": "AACAPw=="}, "[1.0]"),
    ]:
        answer(jobs, job, result)
        details = details_of(jobs.store, job)
        assert (details["sample"]["rows"][0]["cells"][-1], details["form"]) == (shown, None)


@pytest.mark.parametrize("form", [{"image": "text"}, {"carried": {"image": "text"}}])
def test_paths_in_an_upload_open_no_file(jobs, form):
    with pytest.raises(RequestError, match="Only the command"):
        start(jobs, **form)


@pytest.mark.parametrize(
    "form",
    [
        {"carried": {"schema": {"properties": 5}}},
        {"carried": {"schema": {"required": 5}}},
        {"limit": 10**30},
    ],
)
def test_a_malformed_option_is_the_visitors_fault(jobs, form):
    with pytest.raises(RequestError):
        start(jobs, **form)


def test_a_model_that_scores_no_labels_is_asked_for_no_confidence(jobs):
    job, model = (
        start(jobs, fields=[MOOD], confidence=True, votes=2),
        replace(MODEL, scores_labels=False),
    )
    form = details_of(jobs.store, job)["form"]
    assert not jobs.start(Form(**form, job=job.id, name="in"), model).options.needs_scores
    with pytest.raises(RequestError, match="need the local engine"):
        submitted(jobs.store, "rows", ["a"], info=model, choice=["a"], confidence=True)


def test_options_without_a_control_are_listed_and_can_be_removed(page, server, tmp_path):
    table = saved(tmp_path, "cities.csv", "text\nI live in Rome.\n")
    options = ["--choice", "Rome, Italy", "--choice", "Paris", "--seed", 7]
    done = makeway(
        "batch", table, *options, "-o", tmp_path / "o.csv", MAKEWAY_HOME=str(server.home)
    )
    assert done.returncode == 0, done.stderr
    page.get_by_role("link", name="Jobs").click()
    press(page, "New job from this")
    expect(page.locator("#carried-list strong")).to_have_text(["choices", "seed"])
    press(page, "Remove the option seed")
    press(page, "Start 1 row")
    expect(page.locator(".job .badge")).to_have_text(["Finished", "Finished"])
    copy, first = JobStore(server.home).listed()
    assert (copy.options, copy.origin) == (replace(first.options, seed=None), "page")
