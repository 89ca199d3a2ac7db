import numpy as np
import pytest

from makeway.jobs.tasks import vectors


@pytest.mark.parametrize("block", [7, 1024])
@pytest.mark.parametrize("least", [0.8, 1])
def test_groups_are_those_of_comparing_every_pair(block, least, monkeypatch):
    monkeypatch.setattr(vectors, "_BLOCK", block)
    rng = np.random.default_rng(0)
    points = rng.normal(size=(150, 5)).astype(np.float32)[rng.integers(150, size=300)]
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    rows = [(n, [], {"vector": vectors.encoded(point)}) for n, point in enumerate(points)]
    rows.insert(9, (9, [], {"error": "Too long."}))
    firsts, expected = [], []
    for point in points:
        near = [n for n, first in enumerate(firsts) if first @ point >= least - 1e-6]
        firsts += [] if near else [point]
        number = near[0] if near else len(firsts) - 1
        expected.append((number + 1, pytest.approx(firsts[number] @ point, abs=1e-4)))
    found = [result for _, _, result in vectors.grouped(rows, least)]
    assert found.pop(9) == {"error": "Too long."}
    assert [(each["group"], each["similarity"]) for each in found] == expected
