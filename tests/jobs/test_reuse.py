import random

import pytest

from makeway.jobs.store import Finished
from tests.support.jobs import order, outcome, rows_of
from tests.support.scripted_backend import ScriptedBackend

TOO_LONG = "x" * 300


@pytest.fixture
def backend(run):
    run(backend := ScriptedBackend())
    return backend


@pytest.mark.parametrize("seed", range(3))
def test_no_text_is_asked_twice_whatever_its_file(store, backend, seed):
    rng, seen = random.Random(seed), set()
    for _ in range(4):
        texts = [rng.choice(["", *(f"row {n}" for n in range(60))]) for _ in range(50)]
        job = order(store, f"file {rng.randrange(3)}", texts)
        assert outcome(store, job) == [text.upper() or None for text in texts]
        job = store.get(job.id)
        assert (job.done, job.failed, job.skipped) == (50, 0, texts.count(""))
        seen.update(filter(None, texts))
        assert sorted(backend.asked) == sorted(seen)


def test_equal_rows_fail_together_and_are_retried(store, backend):
    for _ in range(2):
        job = order(store, "a", [TOO_LONG, "a", TOO_LONG])
        assert outcome(store, job) == ["Too long.", "A", "Too long."]
        assert (store.get(job.id).done, store.get(job.id).failed) == (1, 2)


@pytest.mark.parametrize(
    ("first", "second", "reused"),
    [
        ({}, {"fields": {"temperature": 0.0}}, True),
        ({}, {"column": "label"}, True),
        ({"template": "{text}"}, {"template": "{ TEXT }"}, True),
        ({"fields": {"temperature": 1, "seed": 0}},) * 2 + (True,),
        ({"fields": {"choice": ["a"]}, "confidence": True}, {"fields": {"choice": ["a"]}}, True),
        ({"fields": {"choice": ["a"]}}, {"fields": {"choice": ["a"]}, "confidence": True}, False),
        ({"fields": {"temperature": 1}},) * 2 + (False,),
        ({}, {"fresh": True}, False),
        ({}, {"model": "other"}, False),
        ({}, {"system": "Be brief."}, False),
        ({}, {"fields": {"max_tokens": 5}}, False),
        ({}, {"examples": [("q", "a")]}, False),
        ({}, {"votes": 2}, False),
        ({}, {"meanings": {"a": "b"}}, False),
        ({}, {"embed": True}, False),
    ],
)
def test_what_decides_an_answer(store, first, second, reused):
    job = order(store, "one", ["a"], **first)
    store.record([Finished(job.number, store.pending(job, -1)[0], False, {"text": "A"})])
    job = order(store, "two", ["a", "b", "b"], **second)
    assert job.done == reused
    is_random = second.get("fresh") or second.get("fields") == {"temperature": 1}
    assert len(store.pending(job, -1)) == (3 if is_random else 2 - reused)


def test_a_shortened_row_is_not_reused_for_a_whole_one(store, backend):
    assert outcome(store, order(store, "a", [TOO_LONG], truncate="text")) == ["X" * 150]
    assert outcome(store, order(store, "b", [TOO_LONG])) == ["Too long."]
    assert order(store, "c", [TOO_LONG], truncate="text").done == 1


def test_fresh_resumes_until_it_is_complete_and_then_begins_again(store, run):
    job = order(store, "a", ["a", "b"], fresh=True)
    store.record([Finished(job.number, store.pending(job, -1)[0], False, {"text": "first"})])
    assert order(store, "a", ["a", "b"], fresh=True).id == job.id
    run(ScriptedBackend())
    assert outcome(store, job) == ["first", "B"]
    assert outcome(store, order(store, "a", ["a", "b"], fresh=True)) == ["A", "B"]


def test_deleting_a_job_deletes_its_text_and_no_other_jobs_answer(store, backend):
    outcome(store, first := order(store, "a", ["shared", "secret words"]))
    second = order(store, "b", ["shared"])
    store.delete(first)
    assert outcome(store, second) == ["SHARED"]
    files = store.database.folder.glob("jobs.sqlite*")
    assert not any(b"secret words" in file.read_bytes().lower() for file in files)


def test_a_sample_is_random_repeatable_and_reused(store, backend):
    texts = [f"row {n}" for n in range(200)]
    small, large = (rows_of(texts, sample=size).sample for size in (10, 40))
    assert set(small) < set(large) and large[-1] - large[0] > 150
    assert rows_of(texts, sample=10, fields={"seed": 1}).sample != small
    assert outcome(store, order(store, "a", texts, sample=10)) == [f"ROW {n}" for n in small]
    assert outcome(store, order(store, "a", texts)) == [text.upper() for text in texts]
    assert sorted(backend.asked) == sorted(texts)
