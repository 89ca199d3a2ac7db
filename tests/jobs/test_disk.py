"""Test the job store on a full disk, which is a small tmpfs in a separate mount namespace."""

import os
import random
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import pytest

from makeway.jobs.options import BatchOptions
from makeway.jobs.store.answers import Answers, Finished
from makeway.jobs.store.database import StoreError
from makeway.jobs.store.job import Job
from makeway.jobs.store.jobs import JobStore
from makeway.server.record import running_server
from tests.jobs.test_runner import submit
from tests.support.processes import makeway, serving

MB = 2**20


def on_a_small_disk(scenario, tmp_path, *arguments):
    """Call `scenario(disk, *arguments)` in another process, where `disk` has room for 40 MB."""
    (disk := tmp_path / "disk").mkdir()
    call = f"import sys, {__name__} as t; t.{scenario.__name__}(*map(t.Path, sys.argv[1:]))"
    script = 'mount -t tmpfs -o size=40m small "$1" && shift && exec "$@"'
    command = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", script, "sh", disk]
    done = subprocess.run(
        [*command, sys.executable, "-c", call, disk, *arguments],
        env=os.environ | {"MAKEWAY_HOME": str(disk / "home")},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr


def free(disk):
    return shutil.disk_usage(disk).free


def fill(disk, leaving=0):
    with (disk / "filler").open("ab") as file:
        os.posix_fallocate(file.fileno(), file.tell(), free(disk) - leaving)


def deleting(disk):
    (disk / "home").mkdir()
    store, rng = JobStore(disk / "home"), random.Random(0)
    doomed = submit(
        store, ["x" * 5 * MB, *(rng.randbytes(100).hex() for _ in range(20_000))], name="a"
    )
    kept = submit(store, [rng.randbytes(2000).hex() for _ in range(1500)])
    for job in (doomed, kept, doomed):
        rows = Answers(store, job).open_rows()
        Answers(store, job).record([Finished(row, False, {"text": "y" * 300}) for row in rows])
    before = list(Answers(store, kept))
    fill(disk, leaving=2 * MB)
    done = makeway("jobs", "rm", doomed.id)
    assert done.returncode == 0, done.stderr
    assert free(disk) > 12 * MB, free(disk)
    assert (list(Answers(store, kept)), len(before)) == (before, 1500)
    assert [job.id for job in store.all()] == [kept.id]
    assert store.database.query("PRAGMA integrity_check")[0][0] == "ok"


def uploading(disk, model, table):
    with serving(disk / "home", model):
        before = free(disk)
        done = makeway("batch", table, "-o", table.with_name("out.csv"))
        assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
        assert "is full" in done.stderr, done.stderr
        assert free(disk) > before - MB // 4
        assert makeway("jobs", "list").stderr == "No jobs yet.\n"


def running(disk, model, elsewhere):
    (disk / "home").mkdir()
    fill(disk)
    done = makeway("run", "Hi", "-m", model)
    assert done.returncode == 1, done.stderr
    assert done.stderr.splitlines()[-1].startswith("makeway: The disk is full"), done.stderr
    assert not running_server()
    with serving(elsewhere, model, "--log-file", disk / "log") as server:
        for _ in range(2):
            assert not makeway("run", "Hi", "--server", server.url, "--max-tokens", 1).returncode
    assert (elsewhere / "serve.log").read_text().count("No space left") == 1


@pytest.mark.slow
def test_deleting_needs_only_2_mb_and_gives_the_space_back(tmp_path):
    on_a_small_disk(deleting, tmp_path)


@pytest.mark.slow
def test_an_upload_that_fills_the_disk_leaves_nothing(tmp_path, tiny_model):
    (table := tmp_path / "in.csv").write_text("text\n" + ("word " * 200 + "\n") * 45_000)
    on_a_small_disk(uploading, tmp_path, tiny_model, table)


def test_run_and_the_log_say_that_the_disk_is_full(tmp_path, tiny_model):
    on_a_small_disk(running, tmp_path, tiny_model, tmp_path / "elsewhere")


def test_an_answer_that_cannot_be_written_is_one_line(home, tiny_model):
    with serving(home, tiny_model), open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "makeway", "run", "Hi", "--choice", "yes"]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=full, stderr=-1, text=True)
    assert (done.returncode, done.stderr.count("\n"), "is full" in done.stderr) == (1, 1, True)


def test_what_a_killed_command_left_is_listed_and_can_be_deleted(home, monkeypatch):
    home.mkdir()
    store = JobStore(home)
    upload = store.create(
        Job(
            name="rows",
            origin="command",
            owner="",
            options=BatchOptions(),
            model="m",
            model_name="m",
        )
    )
    job = submit(store, ["a"] * 100)
    monkeypatch.setattr(store.database, "shrink", sys.exit)
    with suppress(SystemExit):
        store.delete(job)
    assert [line.split()[1] for line in makeway("jobs", "list").stdout.splitlines()] == [
        "deleting",
        "uploading",
    ]
    assert [makeway("jobs", "rm", each.id).returncode for each in (job, upload)] == [0, 0]
    assert store.all() == []


def test_a_store_leaves_wal_mode_once_no_older_makeway_has_it(tmp_path):
    store = JobStore(tmp_path)
    store.database.folder.mkdir()
    with closing(sqlite3.connect(store.database.path)) as older:
        older.executescript(Path(__file__).with_name("format_1.sql").read_text())
        with pytest.raises(StoreError, match="older makeway"):
            store.listed()
    assert store.listed()[-1].total == 3
    modes = [store.database.query(f"PRAGMA {n}")[0][0] for n in ("journal_mode", "auto_vacuum")]
    assert modes == ["truncate", 2]
