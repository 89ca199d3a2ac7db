import csv
import json
import random
import signal
import time
from contextlib import suppress

import openpyxl
import psutil
import pytest

from makeway.jobs.store.answers import Answers
from makeway.jobs.store.jobs import JobStore
from makeway.server.record import running_server
from tests.support.processes import eventually, makeway, serving, spawn
from tests.support.tiny import write_gguf

SCHEMA = {"properties": {"city": {"enum": ["Paris", "Rome"]}}, "required": ["city"]}
RANDOM = ["--choice", "a", "--choice", "b", "--temperature", 2]


@pytest.fixture(autouse=True)
def in_a_folder_with_no_server_left(tmp_path, monkeypatch, home):
    monkeypatch.chdir(tmp_path)
    yield
    if running_server():
        makeway("stop")


def read(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def jobs():
    return json.loads(makeway("jobs", "list", "--json").stdout)


def test_what_was_assumed_and_skipped_is_said(tmp_path, tiny_model):
    (tmp_path / "in.csv").write_bytes("Avis\n\nid;text\n1;Très déçu\n2; \n3\n".encode("cp1252"))
    command = ["batch", "in.csv", "--choice", "yes", "-m", tiny_model, "-o", "out.csv"]
    done = makeway(*command)
    assert done.returncode == 0, done.stderr
    assert done.stderr.splitlines()[0] == (
        "Assumed: the encoding cp1252 (--encoding); semicolons between cells (--separator); "
        "the header in line 3, with 1 line above it skipped (--header-row); "
        "empty cells at the end of the short line 6."
    )
    assert "1 rows done, 0 failed, 2 skipped as empty" in done.stderr
    cells = [(row["text"], row["output"], row["error"]) for row in read("out.csv")]
    assert cells == [("Très déçu", "yes", ""), (" ", "", ""), ("", "", "")]
    told = makeway(*command, "--encoding", "cp1250", "--separator", ";", "--header-row", 3)
    assert told.stderr.startswith("Assumed: empty cells")
    assert read("out.csv")[0]["text"] == "Trčs déçu"


def test_from_a_spreadsheet_to_a_spreadsheet(tmp_path, real_model, monkeypatch):
    monkeypatch.setenv("MAKEWAY_CTX", "256")
    rows = [
        "id,the text",
        "001,I live in Rome.",
        "002,I live in Paris.",
        "003,I live in Rome." + " Yes." * 300,
    ]
    (tmp_path / "in.csv").write_text("\n".join(rows))
    (tmp_path / "s.json").write_text(json.dumps(SCHEMA))
    command = [
        "batch",
        "in.csv",
        "--prompt",
        "Which city? {the text}",
        "--schema",
        "s.json",
        "-m",
        real_model,
    ]

    assert makeway(*command, "-o", "out.csv", "--limit", 1).returncode == 0
    assert read("out.csv") == [
        {"id": "001", "the text": "I live in Rome.", "city": "Rome", "error": ""}
    ]

    full = makeway(*command, "-o", "out.csv")
    assert full.returncode == 3
    assert all(
        part in full.stderr
        for part in ("1 of 3 rows are already done", "2 rows done, 1 failed", "row 3")
    )
    assert [row["city"] for row in read("out.csv")] == ["Rome", "Paris", ""]
    assert "maximum context length" in read("out.csv")[2]["error"]

    rescued = makeway(*command, "-o", "out.xlsx", "--truncate", "the text")
    assert (rescued.returncode, "2 of 3 rows are already done" in rescued.stderr) == (0, True)
    *_, last = openpyxl.load_workbook("out.xlsx").active.values
    assert last == ("003", rows[3][4:], "Rome", True, None)

    free_text = [*command[:4], *command[6:]]
    cut = makeway(*free_text, "-o", "cut.jsonl", "--limit", 1, "--max-tokens", 2)
    assert (cut.returncode, "cut off after 2 tokens" in cut.stderr) == (3, True)


def test_faults_are_found_before_a_model_loads(tmp_path):
    (tmp_path / "in.csv").write_text("text\na\n")
    (tmp_path / "s.json").write_text('{"city": "string"}')
    for arguments, cause in [
        (["in.csv", "-o", "in.csv"], "is the input"),
        (["in.csv", "-o", "out.doc"], "must end in"),
        (["in.csv", "-o", "missing/out.csv"], "Can't write in"),
        (["in.csv", "-o", "out.csv", "--prompt", "{txt}"], "The columns are: text"),
        (["in.csv", "-o", "out.csv", "--truncate", "txt"], "The columns are: text"),
        (["in.csv", "-o", "out.csv", "--schema", "s.json"], "'city' at #"),
        (["none.csv", "-o", "out.csv"], "does not exist"),
    ]:
        result = makeway("batch", *arguments, "-m", "never-loaded.gguf")
        assert (result.returncode, result.stderr.count("\n")) == (2, 1), result.stderr
        assert cause in result.stderr


def test_a_changed_prompt_or_model_reuses_nothing(tmp_path, tiny_model):
    (tmp_path / "in.txt").write_text("a\nb\n")
    other = write_gguf(tmp_path / "other.gguf", "gemma3")

    def reused(model, *arguments):
        result = makeway("batch", "in.txt", "-o", "out.csv", "-m", model, *RANDOM, *arguments)
        assert result.returncode == 0, result.stderr
        return "already done" in result.stderr

    assert [reused(tiny_model), reused(tiny_model)] == [False, True]
    assert not reused(tiny_model, "--prompt", "Say {text}")
    makeway("stop")
    assert not reused(other)


def test_an_openai_batch_file(tmp_path, tiny_model):
    bodies = {
        "/v1/completions": {"prompt": "a"},
        "/v1/chat/completions": {"messages": [{"role": "user", "content": "a"}]},
    }
    lines = [
        {"custom_id": url, "method": "POST", "url": url, "body": body | {"choice": ["yes"]}}
        for url, body in bodies.items()
    ]
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, lines)))
    assert makeway("batch", "in.jsonl", "-o", "out.jsonl", "-m", tiny_model).returncode == 0
    written = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))
    assert written == [line | {"output": "yes", "error": None} for line in lines]


def test_pause_export_cancel_and_delete(tmp_path, tiny_model, home):
    (tmp_path / "in.txt").write_text("".join(f"{n}\n" for n in range(50_000)))
    with serving(home, tiny_model):
        command, store = spawn("batch", "in.txt", "-o", "out.csv", *RANDOM), JobStore(home)
        eventually(lambda: any(job.done for job in store.listed()))
        assert makeway("run", "Hi", "--max-tokens", 2).returncode == 0
        command.send_signal(signal.SIGINT)
        assert "Paused" in command.communicate(timeout=30)[1]
        assert command.returncode == 130
    (job,) = jobs()
    assert job["status"] == "paused"
    assert not (tmp_path / "out.csv").exists()
    assert makeway("jobs", "export", job["id"], "-o", "part.csv").returncode == 0
    assert len(read("part.csv")) == job["done"]
    assert makeway("jobs", "cancel", job["id"]).returncode == 0
    assert "status: cancelled" in makeway("jobs", "show", job["id"]).stdout
    assert makeway("jobs", "rm", job["id"]).returncode == 0
    assert "no job" in makeway("jobs", "show", job["id"]).stderr


@pytest.mark.slow
def test_an_export_spares_the_workbook_that_its_job_read(tmp_path, tiny_model):
    (tmp_path / "in.txt").write_text("Hi\n")
    assert makeway("batch", "in.txt", "-o", "a.xlsx", "-m", tiny_model, *RANDOM).returncode == 0
    sheet = openpyxl.load_workbook("a.xlsx").sheetnames[0]
    assert makeway("batch", "a.xlsx", "--sheet", sheet, "-o", "b.csv", *RANDOM).returncode == 0
    (job,) = (job for job in jobs() if "a.xlsx" in job["name"])
    assert "is the input" in makeway("jobs", "export", job["id"], "-o", "a.xlsx").stderr


@pytest.mark.slow
def test_twenty_kills_leave_every_row_exactly_once(tmp_path, tiny_model, home):
    """The answers are random, so a finished row that ran again would change."""
    rng, store, count = random.Random(0), JobStore(home), 3000
    (tmp_path / "in.txt").write_text("".join(f"{n}\n" for n in range(count)))
    (tmp_path / "s.json").write_text('{"type": "string", "pattern": "^[a-z]{12}$"}')
    arguments = [
        "batch",
        "in.txt",
        "-o",
        "out.csv",
        "-m",
        tiny_model,
        "--schema",
        "s.json",
        "--temperature",
        2,
    ]
    arguments += ["--system", "JSON", "--max-tokens", 20]
    seen = {}

    def done():
        return sum(job.done for job in store.listed())

    for _ in range(20):
        command, before = spawn(*arguments), done()
        # Sometimes kill early, while the command reads, starts the server or uploads.
        if rng.random() < 0.3:
            time.sleep(rng.uniform(0.1, 1.5))
        else:
            goal = min(count, before + rng.randint(1, 100))
            eventually(lambda: running_server() and done() >= goal)  # noqa: B023
        victims = rng.choice(["command", "server", "both"])
        if victims != "command" and (server := running_server()):
            with suppress(psutil.NoSuchProcess):
                psutil.Process(server.pid).kill()
        if victims != "server" or not server:
            command.kill()
        assert "Traceback" not in command.communicate(timeout=120)[1]
        for job in store.listed():
            for position, _, result in Answers(store, job):
                assert seen.setdefault(position, result["data"]) == result["data"]
    assert makeway(*arguments).returncode == 0

    rows = read("out.csv")
    assert [row["text"] for row in rows] == [str(n) for n in range(count)]
    assert seen
    assert all(rows[position]["output"] == answer for position, answer in seen.items())
    assert len({row["output"] for row in rows}) == count
