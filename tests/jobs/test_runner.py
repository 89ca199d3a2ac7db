import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from makeway.errors import OverloadedError, RequestError
from makeway.jobs.store.answers import Answers
from makeway.jobs.store.database import StoreError
from makeway.jobs.store.jobs import JobStore
from makeway.jobs.store.migrations import MIGRATIONS
from makeway.models.weights import exact_model, version_of
from makeway.protocol.events import Done, Metrics
from tests.support.jobs import outcome, results, submitted
from tests.support.processes import eventually
from tests.support.scripted_backend import ScriptedBackend


def submit(store, texts, **options):
    """Submit a job with random answers, so that no row reuses another row's or job's answer."""
    return submitted(store, options.pop("name", texts[0]), texts, temperature=1, **options)


def numbered(prefix, count):
    return [f"{prefix}{number}" for number in range(count)]


def test_two_runners_never_run_the_same_row(store, run):
    texts, backends = numbered("row ", 5000), [ScriptedBackend(), ScriptedBackend()]
    job = submit(store, texts)
    for backend in backends:
        run(backend)
    assert outcome(store, job) == [text.upper() for text in texts]
    assert sorted(backends[0].asked + backends[1].asked) == sorted(texts)


def test_a_row_that_meets_a_full_queue_far_away_runs_again(store, run):
    class Crowded(ScriptedBackend):
        def _answer(self, text, sink):
            if self.asked.count(text.lower()) < 6:
                sink(Done("error", error=OverloadedError("Full.")))
            else:
                super()._answer(text, sink)

    job = submit(store, ["a", "b"])
    run(Crowded())
    assert outcome(store, job) == ["A", "B"]


def test_a_job_that_is_not_ready_holds_up_no_other(store, run):
    class SlowToScore(ScriptedBackend):
        def generate(self, request, sink):
            if not request.labels:
                super().generate(request, sink)

    voting, plain = (
        submit(store, ["a"], choice=["x", "y"], votes=2),
        submit(store, numbered("b", 99)),
    )
    runner = run(SlowToScore())
    assert outcome(store, plain) == numbered("B", 99)
    assert (store.get(voting.id).status, runner.problem) == ("in_progress", None)


def test_a_failure_has_the_code_of_its_cause(store, run):
    class CutOff(ScriptedBackend):
        def _answer(self, text, sink):
            sink(Done("length", "timeout" if text == "1" else None, Metrics(tokens=int(text))))

    job = submit(store, ["8", "3", "1", "0" * 300], max_tokens=8)
    run(CutOff())
    assert [result.get("code") for result in results(store, job)] == [
        *("max_tokens_reached", "context_length_exceeded", None, "context_length_exceeded")
    ]


@pytest.mark.parametrize("content", ["same", "other"])
def test_a_job_goes_on_after_a_reload_only_with_the_same_weights(
    store, run, tmp_path, home, content
):
    def loaded(name, content):
        (tmp_path / name).write_text(content)
        return replace(backend.info, files=(version_of(tmp_path / name),))

    backend = ScriptedBackend()
    backend.info, backend.held = loaded("a", "same"), {}
    job, runner = submit(store, numbered("", 50), info=backend.info), run(backend)
    eventually(lambda: backend.held)
    exact_model(reloaded := loaded("b", content))
    backend.info = reloaded
    eventually(lambda: backend.release(50) or not runner.busy)
    assert store.get(job.id).done == (50 if content == "same" else 0)


def test_a_job_waits_for_its_own_model(store, run):
    other, own, backend = (
        submit(store, ["a"], model="other"),
        submit(store, ["b"]),
        ScriptedBackend(),
    )
    run(backend)
    assert outcome(store, own) == ["B"]
    assert (backend.asked, store.get(other.id).status) == (["b"], "in_progress")


def test_a_small_job_is_not_stuck_behind_a_huge_one(store, run):
    backend = ScriptedBackend()
    backend.held = {}
    huge, runner = submit(store, numbered("huge ", 5000)), run(backend)
    eventually(lambda: backend.held)
    small = submit(store, numbered("small ", 5))
    runner.wake()
    eventually(lambda: backend.release(4) or store.get(small.id).done == 5)
    assert store.get(huge.id).done < 100


def test_rows_that_share_a_prefix_run_together(store, run):
    backend = ScriptedBackend()
    job = submit(store, [f"{document} question {n}" for n in range(20) for document in "xyz"])
    run(backend)
    assert outcome(store, job)[:3] == ["X QUESTION 0", "Y QUESTION 0", "Z QUESTION 0"]
    assert "".join(text[0] for text in backend.asked) == "x" * 20 + "y" * 20 + "z" * 20


@pytest.mark.parametrize("wait_for_pause", [True, False])
def test_resuming_runs_no_finished_row_again(store, run, wait_for_pause):
    backend = ScriptedBackend()
    backend.held = {}
    job, runner = submit(store, numbered("", 100)), run(backend)
    eventually(lambda: len(backend.held) == 32)
    backend.release(10)
    eventually(lambda: store.get(job.id).done == 10)
    store.change(job, "paused", only_from=["in_progress"])
    if wait_for_pause:
        eventually(lambda: not backend.held and not runner.busy)
    store.start(job)
    eventually(lambda: backend.release(100) or store.get(job.id).done == 100)
    assert [backend.asked.count(text) for text in backend.asked[:10]] == [1] * 10
    assert outcome(store, job) == numbered("", 100)


def test_answers_follow_their_rows_through_edits_and_limits(store, run):
    backend = ScriptedBackend()
    run(backend)
    for texts, new in [("aab", "aab"), ("a", ""), ("cbaaa", "ac"), ("xb", "x")]:
        backend.asked.clear()
        assert outcome(store, submit(store, texts, name="same")) == list(texts.upper())
        assert backend.asked == list(new)
    assert len(store.listed()) == 1


def test_only_failed_rows_are_retried_and_truncation_rescues_them(store, run):
    backend, texts = ScriptedBackend(), ["short", "x" * 500]
    run(backend)
    job = submit(store, texts, name="same")
    assert outcome(store, job) == outcome(store, store.start(job)) == ["SHORT", "Too long."]
    assert (store.get(job.id).done, store.get(job.id).failed) == (1, 1)
    job = submit(store, texts, name="same", truncate="text")
    assert outcome(store, job) == ["SHORT", "X" * 150]
    assert [result.get("truncated") for _, _, result in Answers(store, job)] == [None, True]
    assert backend.asked == ["short", "x" * 150]
    assert outcome(store, submit(store, texts, name="same"))[1] == "Too long."


def test_a_trial_does_not_replace_a_job_that_is_running(store):
    running = submit(store, "ab", name="same", target="night.csv")
    with pytest.raises(RequestError, match="at work on the same question"):
        submit(store, "a", name="same")
    assert [(job.id, job.status) for job in store.all()] == [(running.id, "in_progress")]


def test_a_full_disk_holds_the_job_and_loses_nothing(store, run, monkeypatch):
    texts, backend = numbered("r" * 150, 2000), ScriptedBackend()
    job = submit(store, texts)
    pages = [store.database.query("PRAGMA page_count")[0][0] + 20]
    record = Answers.record

    def on_a_small_disk(answers, finished):
        store.database.query(f"PRAGMA max_page_count = {pages[0]}")
        record(answers, finished)

    monkeypatch.setattr(Answers, "record", on_a_small_disk)
    runner = run(backend)
    assert "disk is full" in eventually(lambda: runner.problem)
    assert 0 < store.get(job.id).done < len(backend.asked) < 2000
    pages[0] = 10**6
    assert outcome(store, job) == [text.upper() for text in texts]
    assert len(backend.asked) == 2000


def test_an_empty_row_is_skipped_and_not_asked(store, run):
    run(backend := ScriptedBackend())
    for texts in (["a", "", " \n", None], [None, "a"]):
        job = submit(store, texts, name="same")
        assert outcome(store, job) == ["A" if text == "a" else None for text in texts]
        job = store.get(job.id)
        assert (job.done, job.skipped, job.failed) == (len(texts), len(texts) - 1, 0)
    assert backend.asked == ["a"]


def test_the_store_is_private(store):
    submit(store, ["a"])
    files = [store.database.folder, *store.database.folder.glob("jobs.sqlite*")]
    assert [path.stat().st_mode & 0o077 for path in files] == [0] * 3


def test_a_newer_format_is_refused_untouched(store):
    store.database.folder.mkdir()
    with closing(sqlite3.connect(store.database.path)) as db:
        db.execute("PRAGMA user_version = 99")
    before = store.database.path.read_bytes()
    with pytest.raises(StoreError, match="newer makeway"):
        store.listed()
    assert store.database.path.read_bytes() == before


def test_a_migration_runs_whole_or_not_at_all(store, tmp_path, monkeypatch):
    job = submit(store, ["a"])
    monkeypatch.setitem(MIGRATIONS, "next", ["CREATE TABLE more (x)", "NONSENSE"])
    with pytest.raises(StoreError):
        JobStore(tmp_path).listed()
    monkeypatch.setitem(MIGRATIONS, "next", ["CREATE TABLE more (x)"])
    assert JobStore(tmp_path).get(job.id) == job
