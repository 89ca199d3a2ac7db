import io
import os
import time
import zipfile

import httpx2
import openpyxl
import pytest

from makeway.errors import RequestError
from makeway.jobs.store.answers import Answers, Finished
from makeway.jobs.store.jobs import JobStore
from makeway.server.web import uploads
from makeway.server.web.checks import checks_of
from makeway.server.web.details import details_of
from makeway.server.web.form import Form
from makeway.server.web.jobs import PageJobs, clear_expired
from makeway.server.web.sources import Source
from tests.server.web.forms import MODEL, MOOD, answer, start, uploaded
from tests.support.processes import eventually, serving


@pytest.fixture
def jobs(tmp_path):
    return PageJobs(JobStore(tmp_path), "visitor")


def test_only_the_page_itself_needs_no_key(server):
    page = httpx2.get(server.url, headers={"Accept": "text/html"})
    assert page.headers["content-type"] == "text/html; charset=utf-8"
    assert page.headers["content-security-policy"].startswith("default-src 'none'; ")
    assert "unsafe" not in page.headers["content-security-policy"]
    for path, status in {
        "/page/app.js": 200,
        "/page/app.py": 404,
        "/page/..%2Fapp.py": 404,
        "/internal/page/jobs": 401,
        "/internal/page/jobs/any/download?kind=csv": 401,
    }.items():
        assert httpx2.get(server.url + path).status_code == status, path


def test_a_download_is_text_and_leaves_nothing_behind(http, server):
    content = '{"text": "=1+1", "id": "007"}'
    upload = http.post("/internal/page/uploads", files={"file": ("in.jsonl", content)}).json()
    fields = [{"name": "sum", "kind": "choice", "choices": ["=2*1", "=3*1"]}]
    order = {**upload, "name": "in.jsonl", "prompt": "{text}", "fields": fields}
    path = f"/internal/page/jobs/{http.post('/internal/page/jobs', json=order).json()['id']}"
    eventually(lambda: http.get(path).json()["status"] == "completed")
    assert http.get(f"{path}/download?kind=csv").text.splitlines()[1].startswith("'=1+1,007,'=")
    sheet = openpyxl.load_workbook(
        io.BytesIO(http.get(f"{path}/download?kind=xlsx").content)
    ).active
    assert [cell.data_type for cell in sheet[2][:3]] == ["s", "s", "s"]
    assert "is completed" in http.post(f"{path}/cancel").json()["error"]["message"]
    folder = server.home / "jobs" / "uploads"
    eventually(lambda: not list(folder.glob("*.partial")))


def test_an_upload_may_be_larger_than_other_bodies(http):
    upload = http.post("/internal/page/uploads", files={"file": ("big.txt", bytes(33 * 2**20))})
    assert upload.json()["upload"].endswith(".txt")


def test_the_full_run_keeps_the_last_trial_and_no_trial_replaces_it(jobs):
    answer(jobs, start(jobs, prompt="First {text}", sample=3), {"text": "first"})
    trial = start(jobs, sample=3)
    answer(jobs, trial, {"text": "tried"})
    assert (len(jobs.store.listed()), jobs.listed()) == (1, [])
    shown = details_of(jobs.store, trial)["sample"]["rows"]
    assert [row["cells"][0] for row in shown] == ["abcde"[row["number"] - 1] for row in shown]
    assert [row["number"] for row in shown] != [1, 2, 3]
    full = start(jobs)
    texts = [result["text"] for result in answer(jobs, full, {"text": "full"})]
    assert [at for at, text in enumerate(texts, 1) if text == "tried"] == [
        r["number"] for r in shown
    ]
    assert start(jobs, sample=3).status == "completed"
    assert start(jobs).id == full.id
    assert [(job.id, job.done) for job in jobs.store.listed()] == [(full.id, 5)]


@pytest.mark.parametrize(
    "change",
    [{"truncate": None}, {"header_row": 2, "prompt": "{a}", "truncate": None}, {"system": "Hi"}],
)
def test_starting_again_destroys_no_answer(jobs, change):
    first = start(jobs, truncate="text")
    answers = answer(jobs, first, {"text": "kept", "truncated": True})
    assert start(jobs, **{"truncate": "text"} | change).done == 0
    assert [result for *_, result in Answers(jobs.store, first)] == answers


def test_another_file_of_the_same_name_replaces_nothing(jobs):
    answer(jobs, start(jobs), {"text": "kept"})
    start(jobs, "text\nz\n")
    assert [(job.status, job.done) for job in jobs.listed()] == [
        ("in_progress", 0),
        ("completed", 5),
    ]


@pytest.mark.parametrize(
    ("order", "cause"),
    [
        ({"prompt": "Classify."}, "names no column"),
        ({"fields": [{"name": " "}]}, "Field 1 needs a name"),
        ({"fields": [{"name": "a"}, {"name": "A "}]}, "Two fields are called 'A'"),
        ({"fields": [{"name": "a", "kind": "choice", "choices": ["x", " x", ""]}]}, "two or more"),
        ({"content": "id,text\n1,a\n2,b\n3,c\n4,d,e\n", "sample": 3}, "^in.csv, line 5 has 3"),
        ({"content": "text,price ($)\na,1\n", "prompt": "{text} {prise ($)}"}, "mean {price"),
        ({"content": "text,PRICE ($)\na,1\n", "prompt": "{text} {cost (€)}"}, "no column 'cost"),
        ({"content": "text,Order\na,1\n", "prompt": "{text} {order #}"}, "no column 'order #'"),
        ({"fields": [MOOD | {"truth": "text"}]}, "can't be the truth"),
        ({"content": "id,text\n1,a\n", "fields": [MOOD | {"truth": "id"}]}, "none of the labels"),
        (
            {"fields": [MOOD], "examples": [{"cells": {"txt": "a"}, "answer": {"mood": "good"}}]},
            "Example 1",
        ),
        ({"content": "id,text\n1,a\n", "truncate": "id"}, "doesn't use it"),
    ],
)
def test_a_bad_order_starts_nothing(jobs, order, cause):
    with pytest.raises(RequestError, match=cause):
        start(jobs, **order)
    assert jobs.store.database.query("SELECT * FROM jobs") == []


@pytest.mark.parametrize(
    ("name", "content", "prompt", "columns"),
    [
        ("frame.csv", ",review\n0,a\n1,b\n", "", ["", "review"]),
        ("title.CSV", "Report\n\nid;note\n1;a\n2;b\n", "", ["id", "note"]),
        ("no extension", "a, b\nc\n", "", ["text"]),
        ("commas.csv", "review\na, b\nc, d\n", "{review}", ["review"]),
    ],
)
def test_the_header_is_found_for_a_preview(jobs, name, content, prompt, columns):
    preview = jobs.preview(Source(prompt=prompt, **uploaded(jobs, content, name)))
    assert (preview.columns, preview.count, preview.problem) == (columns, 2, None)


def test_uploads_and_trials_do_not_pile_up(jobs, tmp_path, monkeypatch):
    folder = tmp_path / "jobs" / "uploads"
    for number in range(uploads.KEPT_FILES + 3):
        newest = uploaded(jobs, f"text\n{number}\n")
    assert len(list(folder.iterdir())) == uploads.KEPT_FILES
    jobs.start(Form(prompt="{text}", sample=3, **newest), MODEL)
    for path in folder.iterdir():
        os.utime(path, (0, time.time() - uploads.KEPT_SECONDS - 1))
    monkeypatch.setattr("makeway.server.web.jobs.TRIAL_SECONDS", -1)
    clear_expired(jobs.store)
    assert (list(folder.iterdir()), jobs.store.listed()) == ([], [])
    for upload in (newest["upload"], "../jobs.sqlite"):
        with pytest.raises(RequestError, match=r"no longer has in\.csv"):
            jobs.preview(Source(upload=upload, name="in.csv"))


@pytest.mark.slow
def test_an_expired_upload_goes_while_no_page_is_open(home, tiny_model):
    home.mkdir()
    uploaded(PageJobs(JobStore(home), "visitor"), "text\na\n")
    (path,) = (home / "jobs" / "uploads").iterdir()
    os.utime(path, (0, time.time() - uploads.KEPT_SECONDS + 3))
    with serving(home, tiny_model):
        eventually(lambda: not path.exists())


def test_a_workbook_that_unpacks_too_far_is_refused(jobs, tmp_path, monkeypatch):
    monkeypatch.setattr(uploads, "MAX_UNPACKED_BYTES", 2**20)
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("xl/sharedStrings.xml", bytes(2**21))
    with pytest.raises(RequestError, match=r"a\.xlsx unpacks to more than 1 MiB"):
        jobs.uploads.add(io.BytesIO(content.getvalue()), "a.xlsx")
    assert list((tmp_path / "jobs" / "uploads").iterdir()) == []


def test_braces_that_are_no_column_stay(jobs):
    prompt = '{text} as {yes/no}, {"a": 1}, {f(x)} or {{cost ($)}}'
    assert start(jobs, "text,price ($)\na,1\n", prompt=prompt).total == 1


@pytest.mark.parametrize(
    ("content", "source"),
    [
        ("review\na, b\nc, d\n", {"prompt": "{review}"}),
        ("Report,2024\nid,note\n1,a\n2,b\n", {"prompt": "{note}"}),
        ("a;b,c\n1;2,3\n", {"prompt": "{a}", "separator": ";"}),
        ("x,y\nu,v\n1,2\n", {"prompt": "{u}", "header_row": 2}),
        ("text\né\n", {"prompt": "{text}", "encoding": "cp1251"}),
    ],
)
def test_the_preview_is_the_table_that_runs(jobs, content, source):
    preview = jobs.preview(Source(**source, **uploaded(jobs, content)))
    job = start(jobs, content, **source)
    assert (preview.columns, preview.count) == (job.layout.columns, job.total)
    assert preview.rows == [row.content for row in Answers(jobs.store, job).rows()]


def test_a_readers_advice_names_the_pages_controls(jobs):
    preview = jobs.preview(Source(**uploaded(jobs, "a;b,c\n1;2,3\n4;5,6\n")))
    assert preview.problem.endswith("Say which with “Separator”.")
    assert preview.options == ["encoding", "separator", "header_row"]


def test_labels_are_counted_once_as_they_arrive(jobs, monkeypatch):
    monkeypatch.setattr("makeway.jobs.store.answers._PAGE_ROWS", 3)
    content = "text,gold\n" + "".join(f"{n},good\n" for n in range(10))
    job, other = start(jobs, content, fields=[MOOD]), start(jobs)

    def counts():
        while (checks := checks_of(jobs.store, jobs.store.get(job.id), {"mood": "gold"}))["behind"]:
            pass
        return checks["fields"]["mood"]["counts"], checks["fields"]["mood"].get("accuracy")

    assert counts() == ({"good": 0, "bad": 0}, None)
    rows = list(Answers(jobs.store, job).rows())
    Answers(jobs.store, job).record([Finished(row, False, {"text": "good"}) for row in rows[:5:-1]])
    answer(jobs, other, {"text": "bad"})
    Answers(jobs.store, job).record([Finished(rows[0], True, {"error": "No."})])
    assert counts() == ({"good": 4, "bad": 0}, 1)
    jobs.store.delete(other)
    answer(jobs, jobs.store.start(job), {"text": "bad"})
    assert counts() == counts() == ({"bad": 6, "good": 4}, 0.4)
