"""Documents are read in a child process, with limits on memory, time and the result's size."""

import os
import signal
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import docx
import psutil
import pytest

from makeway.documents import process
from makeway.documents.process import ReaderProcess
from makeway.documents.read import pages_of, stop_idle_readers, text_of
from makeway.errors import RequestError
from tests.support.processes import eventually
from tests.support.tables import pdf, saved, table_input

LINES = b"0 0 m 9 9 l S\n"
posix = pytest.mark.skipif(sys.platform == "win32", reason="It needs POSIX's signals and pipes.")


@pytest.fixture(autouse=True)
def no_idle_readers():
    stop_idle_readers()
    yield
    stop_idle_readers()


def text(path):
    return text_of(path, most_characters=1000).strip()


def pages(path, **options):
    return pages_of(path, **{"only_scans": False, "most_pages": 9, "most_bytes": 10**6} | options)


def readers(parent=None):
    found = []
    for child in psutil.Process(parent).children():
        with suppress(psutil.Error):
            found += [child] * ("makeway.documents.child" in child.cmdline())
    return found


def has_ended(child):
    with suppress(psutil.NoSuchProcess):
        return child.status() == psutil.STATUS_ZOMBIE
    return True


def faults(folder, prompt):
    table = table_input(folder, prompt)
    return {row[0]: table.task.fault(row, images) for g in table.groups() for row, images in g}


def word_file(path, body):
    docx.Document().save(path)
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content.replace(b"<w:body>", b"<w:body>" + body))


@pytest.mark.parametrize("prompt", ["Read {text}", "Look"])
def test_a_file_that_takes_too_much_memory_fails_alone(tmp_path, monkeypatch, prompt):
    monkeypatch.setattr(process, "MOST_MEMORY", 150 * 10**6)
    (folder := tmp_path / "in").mkdir()
    saved(folder, "a.pdf", pdf("Before"))
    saved(folder, "b.pdf", pdf("Plan", LINES * 2_000_000))
    word_file(folder / "c.docx", b"<w:p/>" * 5_000_000)
    saved(folder, "d.pdf", pdf("After"))
    heavy = ["b.pdf", "c.docx"] if "{text}" in prompt else ["b.pdf"]
    assert faults(folder, prompt) == {"a.pdf": None, "d.pdf": None} | {
        name: f"Can't read {name}: it takes over 150 MB of memory." for name in heavy
    }


def test_a_file_that_takes_too_long_fails_alone(tmp_path, monkeypatch):
    slow = saved(tmp_path, "slow.pdf", pdf("", b"0 0 m 600 100 l 0 100 l 600 0 l f\n" * 100_000))
    with monkeypatch.context() as patch:
        patch.setattr(process, "SECONDS", 0.5)
        with pytest.raises(RequestError, match=r"slow\.pdf: it takes over 0\.5 seconds"):
            pages(slow)
    assert text(saved(tmp_path, "a.pdf", pdf("Next"))) == "Next"


@posix
def test_a_reader_that_is_stuck_is_ended(tmp_path, monkeypatch):
    monkeypatch.setattr(process, "SECONDS", 0.02)
    path = saved(tmp_path, "a.pdf", pdf("Hi"))
    reader = ReaderProcess(ReaderProcess.stop)
    readers()[0].suspend()
    with pytest.raises(RequestError, match=r"a\.pdf: it takes over"):
        reader.ask("text", path, most_characters=9)


@posix
def test_a_crash_fails_only_the_file_that_was_being_read(tmp_path):
    path, reader = saved(tmp_path, "a.pdf", pdf("Hi")), ReaderProcess(ReaderProcess.stop)
    readers()[0].kill()
    with pytest.raises(RequestError, match=r"a\.pdf: its reader was ended by SIGKILL"):
        reader.ask("text", path, most_characters=9)
    assert text(path) == "Hi"
    (idle,) = readers()
    idle.kill()
    eventually(lambda: has_ended(idle))
    assert text(path) == "Hi"


@posix
def test_a_killed_child_is_not_reused_while_its_threads_are_still_ending(monkeypatch):
    reader = ReaderProcess(ReaderProcess.stop)
    (child,) = readers()
    assert reader.is_reusable
    with monkeypatch.context() as patch:
        patch.setattr(subprocess.Popen, "poll", lambda _: None)
        child.kill()
        eventually(lambda: has_ended(child))
        assert not reader.is_reusable
    reader.stop()


def test_limits_on_the_result_name_the_file(tmp_path):
    path = saved(tmp_path, "a.pdf", pdf("Some words"))
    with pytest.raises(RequestError, match=r"a\.pdf has over 5 characters"):
        text_of(path, most_characters=5)
    with pytest.raises(RequestError, match=r"a\.pdf has over 0 pages"):
        pages(path, most_pages=0)
    with pytest.raises(RequestError, match=r"may have 0 MB: a\.pdf"):
        pages(path, most_bytes=9)
    assert pages(path, only_scans=True) == ([], True)


def test_many_threads_get_their_own_answers_from_two_children(tmp_path):
    paths = [saved(tmp_path, f"{n}.pdf", pdf(f"Number {n}")) for n in range(40)]
    with ThreadPoolExecutor(8) as threads:
        answers = list(threads.map(lambda path: (text(path), len(pages(path)[0])), paths))
    assert answers == [(f"Number {n}", 1) for n in range(40)]
    assert len(readers()) in (1, 2)


@posix
def test_one_child_of_low_priority_reads_on_from_any_folder(tmp_path, monkeypatch):
    assert text(saved(tmp_path, "a.pdf", pdf("Hi"))) == "Hi"
    (child,) = readers()
    child.send_signal(signal.SIGINT)
    with pytest.raises(RequestError, match=r"Can't read cut\.docx"):
        text(saved(tmp_path, "cut.docx", b"PK"))
    monkeypatch.chdir(tmp_path)
    assert text(tmp_path.joinpath("a.pdf").relative_to(tmp_path)) == "Hi"
    assert readers() == [child] and child.nice() == min(os.nice(0) + 10, 19)


def test_an_idle_child_ends(tmp_path, monkeypatch):
    monkeypatch.setattr(process, "IDLE_SECONDS", 0.05)
    assert text(saved(tmp_path, "a.pdf", pdf("Hi"))) == "Hi"
    eventually(lambda: not readers())


SCRIPT = """
import os, pathlib, sys
from makeway.documents.read import text_of

def show():
    print(text_of(pathlib.Path(sys.argv[1]), most_characters=99).strip(), flush=True)

show()
if not os.fork():
    show()
    sys.stdin.read()  # This fork holds the pipe to the first child open.
    os._exit(0)
print("pypdfium2" in sys.modules, flush=True)
sys.stdin.read()
"""


@posix
def test_a_script_needs_no_guard_and_its_child_ends_with_it(tmp_path):
    files = saved(tmp_path, "script.py", SCRIPT), saved(tmp_path, "a.pdf", pdf("Hi"))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, *files], text=True, **pipes) as script:
        assert sorted(script.stdout.readline().strip() for _ in range(3)) == ["False", "Hi", "Hi"]
        (child,) = readers(script.pid)
        script.kill()
        eventually(lambda: has_ended(child))
