"""Divide vectors into clusters by spherical k-means, and pick members that represent a cluster."""

import numpy as np
from scipy.sparse import csr_array

from makeway.learn import Indexes, Matrix, Pause, Vectors
from makeway.learn.neighbours import centred, of_length_one

MOST_CLUSTERED = 12_000
"""The most vectors among which clusters are found. Any others then join the nearest cluster."""
_STARTS = 4
_MOST_STEPS = 40
_SEED_TRIALS = 4
_COUNTS = 2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 18, 22, 26, 30
_MOST_FOR_COUNTING = 2_000
_FEWEST_MEMBERS = 5
_NEARLY_BEST = 0.98
_MOST_NEIGHBOURS = 16
_SMOOTHING_ROUNDS = 3
_BLOCK = 512


class Clusters:
    def __init__(self, vectors: Vectors, count: int | None, pause: Pause) -> None:
        """Cluster vectors that are in random order. Without a `count`, choose a sensible one."""
        self._centre = vectors.mean(axis=0, dtype=float)
        self._pause = pause
        points = centred(vectors, self._centre).astype(np.float32)
        count = min(count or _sensible_count(points[:_MOST_FOR_COUNTING], pause), len(points))
        a_third_of_a_cluster = max(1, len(points) // count // 3)
        smoothed = _smoothed(points, min(_MOST_NEIGHBOURS, a_third_of_a_cluster), pause)
        members = _best_of(smoothed, count, _STARTS, pause)
        self.count = count
        self.members = members
        """The cluster of each vector. No cluster is empty."""
        self._points = points
        self._centres = _centres_of(points, members, count)

    def nearest_to(self, vectors: Vectors) -> Indexes:
        return np.asarray((centred(vectors, self._centre) @ self._centres.T).argmax(axis=1))

    def showing(self, cluster: int, count: int) -> Indexes:
        """Divide a cluster into parts, and return each part's central member, the largest first."""
        indexes = np.flatnonzero(self.members == cluster)
        points = self._points[indexes]
        count = min(count, len(indexes))
        parts = _k_means(points, count, np.random.default_rng(0), self._pause)
        cosines = points @ _centres_of(points, parts, count).T
        central = np.where(parts[:, None] == np.arange(count), cosines, -np.inf).argmax(axis=0)
        return np.asarray(indexes[central[np.argsort(-np.bincount(parts), kind="stable")]])


def _smoothed(points: Vectors, neighbours: int, pause: Pause) -> Vectors:
    """Move each point towards its neighbours, so that a cluster of any shape draws together."""
    nearest = []
    for start in range(0, len(points), _BLOCK):
        pause()
        cosines = points[start : start + _BLOCK] @ points.T
        nearest.append(np.sort(np.argpartition(cosines, -neighbours, axis=1)[:, -neighbours:]))
    for _ in range(_SMOOTHING_ROUNDS):
        pulls = sum(points[column] for column in np.vstack(nearest).T) / neighbours
        points = of_length_one(points + pulls)
    return points


def _sensible_count(points: Vectors, pause: Pause) -> int:
    """Return the smallest count whose clusters stand out nearly as well as any."""
    counts = [count for count in _COUNTS if count * _FEWEST_MEMBERS <= len(points)]
    if not counts:
        return min(_COUNTS[0], len(points))
    widths = [_silhouette(points, _best_of(points, count, 3, pause), count) for count in counts]
    enough = max(widths) - (1 - _NEARLY_BEST) * abs(max(widths))
    return next(count for count, width in zip(counts, widths, strict=True) if width >= enough)


def _silhouette(points: Vectors, members: Indexes, count: int) -> float:
    """Return how much nearer the points are to their cluster than to the next, on average."""
    sizes = np.bincount(members, minlength=count)
    rows = np.arange(len(points))
    distances = sizes - points @ _sums_of(points, members, count).T
    within = distances[rows, members] / np.maximum(sizes[members] - 1, 1)
    distances[rows, members] = np.inf
    to_next = (distances / sizes).min(axis=1)
    widths = (to_next - within) / np.maximum(np.maximum(within, to_next), 1e-9)
    return float(np.mean(widths * (sizes[members] > 1)))


def _best_of(points: Vectors, count: int, starts: int, pause: Pause) -> Indexes:
    """Run k-means from several starts, and return the members of the tightest clustering."""
    tries = [_k_means(points, count, np.random.default_rng(seed), pause) for seed in range(starts)]
    return max(
        tries, key=lambda members: np.linalg.norm(_sums_of(points, members, count), axis=1).sum()
    )


def _k_means(points: Vectors, count: int, random: np.random.Generator, pause: Pause) -> Indexes:
    centres = _seeds(points, count, random, pause)
    members = np.full(len(points), -1)
    for _ in range(_MOST_STEPS):
        pause()
        cosines = points @ centres.T
        before = members
        members = _without_empty_clusters(cosines)
        if np.array_equal(before, members):
            break
        centres = _centres_of(points, members, count)
    return members


def _without_empty_clusters(cosines: Vectors) -> Indexes:
    """Assign each point to its nearest centre. An empty cluster takes the point that fits worst."""
    members = cosines.argmax(axis=1)
    fits = cosines.max(axis=1)
    sizes = np.bincount(members, minlength=cosines.shape[1])
    for cluster in np.flatnonzero(sizes == 0):
        moved = np.where(sizes[members] > 1, fits, np.inf).argmin()
        sizes[members[moved]] -= 1
        members[moved], sizes[cluster] = cluster, 1
    return np.asarray(members)


def _seeds(points: Vectors, count: int, random: np.random.Generator, pause: Pause) -> Vectors:
    """Draw first centres that lie far apart, as greedy k-means++ does."""
    chosen = [int(random.integers(len(points)))]
    distances = 1 - points @ points[chosen[0]]
    while len(chosen) < count:
        pause()
        weights = np.maximum(distances, 1e-9).astype(float)
        trials = random.choice(len(points), _SEED_TRIALS, p=weights / weights.sum())
        after = np.minimum(distances[:, None], 1 - points @ points[trials].T)
        best = after.sum(axis=0).argmin()
        chosen.append(int(trials[best]))
        distances = after[:, best]
    return points[chosen]


def _sums_of(points: Vectors, members: Indexes, count: int) -> Matrix:
    places = members, np.arange(len(points))
    is_member = csr_array((np.ones(len(points), np.float32), places), shape=(count, len(points)))
    return np.asarray(is_member @ points)


def _centres_of(points: Vectors, members: Indexes, count: int) -> Vectors:
    return of_length_one(_sums_of(points, members, count))
