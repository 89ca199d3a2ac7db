import io
import os
import time
import zipfile

import httpx2
import openpyxl
import pytest

from makeway.errors import RequestError
from makeway.jobs.store import Finished, JobStore, NoSuchJob
from makeway.protocol.backend import ModelInfo
from makeway.server.web import uploads
from makeway.server.web.jobs import Order, PageJobs, Source
from tests.support.processes import eventually

MODEL = ModelInfo("model", "CPU", 512, 4, "fingerprint")
LETTERS = "text\na\nb\nc\nd\ne\n"


@pytest.fixture
def jobs(tmp_path):
    return PageJobs(JobStore(tmp_path))


def uploaded(jobs, content, name="in.csv"):
    return {"upload": jobs.uploads.add(io.BytesIO(content.encode()), name), "name": name}


def start(jobs, content=LETTERS, **order):
    return jobs.start(Order(**{"prompt": "{text}"} | order, **uploaded(jobs, content)), MODEL)


def answer(jobs, job, text):
    rows = jobs.store.pending(job, -1)
    jobs.store.record([Finished(job.number, row, False, {"text": text}) for row in rows])
    return [result["text"] for _, _, result in jobs.store.results(job)]


def test_only_the_page_itself_needs_no_key(server):
    page = httpx2.get(server.url)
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
    assert not (folder / upload["upload"]).exists()


def test_an_upload_may_be_larger_than_other_bodies(http):
    upload = http.post("/internal/page/uploads", files={"file": ("big.txt", bytes(33 * 2**20))})
    assert http.delete(f"/internal/page/uploads/{upload.json()['upload']}").status_code == 200


def test_the_full_run_keeps_the_last_trial_and_no_trial_replaces_it(jobs):
    answer(jobs, start(jobs, prompt="First {text}", trial=True), "first")
    assert answer(jobs, start(jobs, trial=True), "tried") == ["tried"] * 3
    assert (len(jobs.store.listed()), jobs.listed()) == (1, [])
    full = start(jobs)
    assert answer(jobs, full, "full") == ["tried"] * 3 + ["full"] * 2
    assert start(jobs, trial=True).id == full.id
    assert [(job.id, job.done) for job in jobs.store.listed()] == [(full.id, 5)]


def test_another_file_of_the_same_name_replaces_nothing(jobs):
    answer(jobs, start(jobs), "kept")
    start(jobs, "text\nz\n")
    assert [(job.status, job.done) for job in jobs.listed()] == [
        ("in_progress", 0),
        ("completed", 5),
    ]


def test_the_command_lines_jobs_are_not_shown(jobs):
    job = jobs.store.start(jobs.store.create("job", {}, name="own.csv", model="", model_name=""))
    assert jobs.listed() == []
    with pytest.raises(NoSuchJob):
        jobs.get(job.id)


@pytest.mark.parametrize(
    ("order", "cause"),
    [
        ({"prompt": "Classify."}, "names no column"),
        ({"fields": [{"name": " "}]}, "Field 1 needs a name"),
        ({"fields": [{"name": "a"}, {"name": "A "}]}, "Two fields are called 'A'"),
        ({"fields": [{"name": "a", "kind": "choice", "choices": ["x", " x", ""]}]}, "two or more"),
        ({"content": "id,text\n1,a\n2,b\n3,c\n4,d,e\n", "trial": True}, "^in.csv, line 5 has 3"),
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
    jobs.start(Order(prompt="{text}", trial=True, **newest), MODEL)
    for path in folder.iterdir():
        os.utime(path, (0, time.time() - uploads.KEPT_SECONDS - 1))
    monkeypatch.setattr("makeway.server.web.jobs.TRIAL_SECONDS", -1)
    jobs.sweep()
    assert (list(folder.iterdir()), jobs.store.listed()) == ([], [])
    for upload in (newest["upload"], "../jobs.sqlite"):
        with pytest.raises(RequestError, match=r"no longer has in\.csv"):
            jobs.preview(Source(upload=upload, name="in.csv"))


def test_a_workbook_that_unpacks_too_far_is_refused(jobs, tmp_path, monkeypatch):
    monkeypatch.setattr(uploads, "MAX_UNPACKED_BYTES", 2**20)
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("xl/sharedStrings.xml", bytes(2**21))
    with pytest.raises(RequestError, match=r"a\.xlsx unpacks to more than 1 MiB"):
        jobs.uploads.add(io.BytesIO(content.getvalue()), "a.xlsx")
    assert list((tmp_path / "jobs" / "uploads").iterdir()) == []


def test_a_row_that_was_too_long_is_shortened_in_a_second_run(http):
    def run(**options):
        file = ("in.txt", "Short.\n" + "Long. " * 600)
        upload = http.post("/internal/page/uploads", files={"file": file}).json()
        fields = [{"name": "long", "kind": "boolean"}]
        order = {**upload, "name": "in.txt", "prompt": "{text}", "fields": fields, **options}
        started = http.post("/internal/page/jobs", json=order).json()
        path = f"/internal/page/jobs/{started['id']}"
        eventually(lambda: http.get(path).json()["status"] == "completed")
        return started, http.get(path).json()

    assert run()[1]["failed"] == 1
    started, ended = run(truncate="text")
    assert (started["done"], ended["done"]) == (1, 2)
    assert ended["sample"]["answers"] == ["long", "truncated"]
    assert [row["cells"][-1] for row in ended["sample"]["rows"]] == ["false", "true"]
