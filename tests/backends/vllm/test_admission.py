import random

import pytest

from makeway.backends.vllm.admission import Gate


def filled(gate, rows, tokens=10):
    for number in range(rows):
        gate.add(f"row{number}", "batch", tokens)
    return gate.release()


def test_batch_work_leaves_slots_free():
    gate = Gate(slots=3, kv_tokens=0, batch_share=0.1)
    assert filled(gate, 5) == ["row0", "row1", "row2"]
    gate.remove("row1")
    assert gate.release() == ["row3"]


def test_batch_work_leaves_a_quarter_of_the_cache_free():
    gate = Gate(slots=50, kv_tokens=1000, batch_share=0.1)
    first = filled(gate, 20, tokens=100)
    assert len(first) == 7
    for key in first:
        gate.answered(key)
    gate.note_reading(0.3)  # They share a prefix, so there is more room than was guessed.
    assert len(gate.release()) == 4


@pytest.mark.parametrize(("share", "before", "after"), [(0.1, 1, 3), (0, 0, 0)])
def test_no_prompt_starts_ahead_of_a_waiting_chat(share, before, after):
    gate = Gate(slots=4, kv_tokens=0, batch_share=share)
    gate.add("chat", "interactive", 10)
    assert len(filled(gate, 9)) == before
    gate.answered("chat")
    assert len(gate.release()) == after


@pytest.mark.parametrize("seed", range(20))
def test_every_row_is_released_once_and_in_order(seed):
    rng = random.Random(seed)
    gate, released, rows = Gate(rng.randint(1, 5), 1000, rng.choice([0, 0.1])), [], []
    for step in range(3000):
        if step < 200:
            lane = rng.choice(["batch", "interactive"])
            gate.add(str(step), lane, rng.randint(1, 1200))
            rows += [str(step)] * (lane == "batch")
        if running := sorted(gate.running["batch"] | gate.running["interactive"]):
            rng.choice([gate.answered, gate.remove])(rng.choice(running))
        gate.note_reading(rng.random())
        released += gate.release()
    assert released == rows
