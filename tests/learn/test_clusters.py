import numpy as np
import pytest

from makeway.learn.clusters import Clusters
from makeway.learn.neighbours import of_length_one


def blobs(count, each, seed):
    rng = np.random.default_rng(seed)
    truth = rng.permutation(np.repeat(np.arange(count), each))
    return of_length_one(
        rng.normal(size=(count, 64))[truth] + rng.normal(size=(len(truth), 64))
    ), truth


@pytest.mark.parametrize(("seed", "count"), list(enumerate([2, 5, 8, 15])))
def test_clear_clusters_are_found_and_counted(seed, count):
    vectors, truth = blobs(count, 40, seed)
    clusters = Clusters(vectors, None, lambda: None)
    assert clusters.count == len(set(zip(clusters.members, truth, strict=True))) == count
    assert np.array_equal(clusters.nearest_to(vectors), clusters.members)
    shown = clusters.showing(1, 10)
    assert len(set(shown)) == 10 and set(clusters.members[shown]) == {1}


@pytest.mark.parametrize("rows", [1, 2, 3, 11])
@pytest.mark.parametrize("count", [None, 1, 3, 50])
@pytest.mark.parametrize("are_equal", [False, True])
def test_no_cluster_is_empty_however_few_the_vectors(rows, count, are_equal):
    vectors = blobs(1, rows, 0)[0][[0] * rows if are_equal else slice(None)]
    clusters = Clusters(vectors, count, lambda: None)
    assert set(clusters.members) == set(range(clusters.count))
    assert count is None or clusters.count == min(count, rows)
    shown = [index for each in range(clusters.count) for index in clusters.showing(each, 15)]
    assert sorted(shown) == list(range(rows))
