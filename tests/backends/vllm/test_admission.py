import random

import pytest

from makeway.backends.vllm.admission import BatchAdmission


def filled(admission, rows, tokens=10):
    for number in range(rows):
        admission.add(f"row{number}", "batch", tokens)
    return admission.release()


def test_batch_work_leaves_slots_free():
    admission = BatchAdmission(slots=3, kv_tokens=0, batch_share=0.1)
    assert filled(admission, 5) == ["row0", "row1", "row2"]
    admission.remove("row1")
    assert admission.release() == ["row3"]


def test_batch_work_leaves_a_quarter_of_the_cache_free():
    admission = BatchAdmission(slots=50, kv_tokens=1000, batch_share=0.1)
    first = filled(admission, 20, tokens=100)
    assert len(first) == 7
    for key in first:
        admission.answered(key)
    # vLLM reports less KV usage than was estimated, as it does when requests share a prefix.
    admission.note_kv_usage(0.3)
    assert len(admission.release()) == 4


@pytest.mark.parametrize(("share", "before", "after"), [(0.1, 1, 3), (0, 0, 0)])
def test_no_prompt_starts_ahead_of_a_waiting_chat(share, before, after):
    admission = BatchAdmission(slots=4, kv_tokens=0, batch_share=share)
    admission.add("chat", "interactive", 10)
    assert len(filled(admission, 9)) == before
    admission.answered("chat")
    assert len(admission.release()) == after


@pytest.mark.parametrize("seed", range(20))
def test_every_row_is_released_once_and_in_order(seed):
    rng = random.Random(seed)
    admission, released, rows = (
        BatchAdmission(rng.randint(1, 5), 1000, rng.choice([0, 0.1])),
        [],
        [],
    )
    for step in range(3000):
        if step < 200:
            lane = rng.choice(["batch", "interactive"])
            admission.add(str(step), lane, rng.randint(1, 1200))
            rows += [str(step)] * (lane == "batch")
        if running := sorted(admission.running["batch"] | admission.running["interactive"]):
            rng.choice([admission.answered, admission.remove])(rng.choice(running))
        admission.note_kv_usage(rng.random())
        released += admission.release()
    assert released == rows
