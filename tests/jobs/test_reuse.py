import random
from dataclasses import replace

import pytest

from makeway.api.frames import Frame
from makeway.jobs.options import BatchOptions
from makeway.jobs.store.answers import Answers
from tests.support.jobs import answer_first, outcome, submitted, table_of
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
        job = submitted(store, f"file {rng.randrange(3)}", texts)
        assert outcome(store, job) == [text.upper() or None for text in texts]
        job = store.get(job.id)
        assert (job.done, job.failed, job.skipped) == (50, 0, texts.count(""))
        seen.update(filter(None, texts))
        assert sorted(backend.asked) == sorted(seen)


def test_equal_rows_fail_together_and_are_retried(store, backend):
    for _ in range(2):
        job = submitted(store, "a", [TOO_LONG, "a", TOO_LONG])
        assert outcome(store, job) == ["Too long.", "A", "Too long."]
        assert (store.get(job.id).done, store.get(job.id).failed) == (1, 2)


@pytest.mark.parametrize(
    ("first", "second", "reused"),
    [
        ({}, {"temperature": 0.0}, True),
        ({}, {"seed": 1}, True),
        ({}, {"max_tokens": 1024, "reasoning_effort": "none"}, True),
        ({}, {"column": "label"}, True),
        ({"prompt": "{text}"}, {"prompt": "{ TEXT }"}, True),
        ({"temperature": 1, "seed": 0}, {"temperature": 1, "seed": 0}, True),
        ({"temperature": 1, "seed": 0}, {"temperature": 1, "seed": 1}, False),
        ({"choice": ["a"]}, {"choices": {"a": None}}, True),
        ({"choice": ["a"], "confidence": True}, {"choice": ["a"]}, True),
        ({"choice": ["a"]}, {"choice": ["a"], "confidence": True}, True),
        ({"choice": ["a", "b"]}, {"choice": ["b", "a"]}, False),
        ({"choice": ["a"]}, {"choice": ["a"], "votes": 2}, False),
        ({"choice": ["a"]}, {"choices": {"a": "b"}}, False),
        ({"schema": {"enum": [1, 2]}}, {"schema": {"enum": [True, 2]}}, False),
        ({"temperature": 1}, {"temperature": 1}, False),
        ({}, {"fresh": True}, False),
        ({}, {"model": "other"}, False),
        ({}, {"system": "Be brief."}, False),
        ({}, {"max_tokens": 5}, False),
        ({}, {"examples": Frame([{"text": "q", "output": "a"}], "examples").table()}, False),
        ({}, {"embed": True}, False),
    ],
)
def test_what_decides_an_answer(store, first, second, reused):
    job = submitted(store, "one", ["a"], **first)
    answer_first(store, job, {"text": "A"})
    job = submitted(store, "two", ["a", "b", "b"], **second)
    assert job.done == reused
    is_random = second.get("fresh") or second == {"temperature": 1}
    assert len(Answers(store, job).open_rows()) == (3 if is_random else 2 - reused)


def test_an_option_that_overrides_a_batch_files_lines_makes_another_job():
    plain, greedy = BatchOptions(), BatchOptions(temperature=0)
    assert plain.purpose != greedy.purpose
    assert replace(plain, prompt="{text}").question == replace(greedy, prompt="{text}").question


def test_a_shortened_row_is_not_reused_for_a_whole_one(store, backend):
    assert outcome(store, submitted(store, "a", [TOO_LONG], truncate="text")) == ["X" * 150]
    assert outcome(store, submitted(store, "b", [TOO_LONG])) == ["Too long."]
    assert submitted(store, "c", [TOO_LONG], truncate="text").done == 1


def test_fresh_resumes_until_it_is_complete_and_then_begins_again(store, run):
    job = submitted(store, "a", ["a", "b"], fresh=True)
    answer_first(store, job, {"text": "first"})
    assert submitted(store, "a", ["a", "b"], fresh=True).id == job.id
    run(ScriptedBackend())
    assert outcome(store, job) == ["first", "B"]
    assert outcome(store, submitted(store, "a", ["a", "b"], fresh=True)) == ["A", "B"]


def test_deleting_a_job_deletes_its_text_and_no_other_jobs_answer(store, backend):
    outcome(store, first := submitted(store, "a", ["shared", "secret words"]))
    second = submitted(store, "b", ["shared"])
    store.delete(first)
    assert outcome(store, second) == ["SHARED"]
    files = store.database.folder.glob("jobs.sqlite*")
    assert not any(b"secret words" in file.read_bytes().lower() for file in files)


def test_a_sample_is_random_repeatable_and_reused(store, backend):
    texts = [f"row {n}" for n in range(200)]
    small, large = (table_of(texts, sample=size).sample for size in (10, 40))
    assert set(small) < set(large) and large[-1] - large[0] > 150
    assert table_of(texts, sample=10, seed=1).sample != small
    assert outcome(store, submitted(store, "a", texts, sample=10)) == [f"ROW {n}" for n in small]
    assert outcome(store, submitted(store, "a", texts)) == [text.upper() for text in texts]
    assert sorted(backend.asked) == sorted(texts)
