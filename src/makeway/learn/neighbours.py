"""Find vectors that are near to each other, or far from each other."""

import numpy as np

from makeway.learn import Indexes, Matrix, Pause, Vectors
from makeway.learn.kernel_ridge import spread_of

_NEIGHBOURS = 16
_MOST_COMPARED = 12_000
_BLOCK = 256
_ALIKE = 0.3
"""Two vectors are alike if their 1 - cosine is less than this share of the mean over all pairs."""


def nearest(vectors: Vectors, to: Vectors, count: int) -> Indexes:
    """Return the indexes of the vectors that are nearest `to` one vector, the nearest first."""
    cosines = np.einsum("ij,j->i", vectors, to.astype(float))
    return np.argsort(-cosines, kind="stable")[:count]


def centred(vectors: Vectors, centre: Matrix) -> Matrix:
    """Take away what all rows of a table have in common, so that their differences stand out."""
    return of_length_one(vectors - centre)


def smooth(vectors: Vectors, random: np.random.Generator, pause: Pause) -> Matrix:
    """Centre the vectors in place, move each halfway to its neighbours, and return the centre.

    The move lets a label spread through a cluster.
    """
    sample = vectors[np.sort(random.permutation(len(vectors))[:_MOST_COMPARED])].astype(float)
    centre = sample.mean(axis=0)
    others = centred(sample, centre)
    count = min(_NEIGHBOURS, len(others))
    for start in range(0, len(vectors), _BLOCK):
        pause()
        block = centred(vectors[start : start + _BLOCK], centre)
        near = np.argpartition(block @ others.T, -count, axis=1)[:, -count:]
        vectors[start : start + _BLOCK] = of_length_one(block + others[np.sort(near)].mean(axis=1))
    return np.asarray(centre)


def of_length_one(vectors: Matrix) -> Matrix:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9))


def varied(vectors: Vectors, count: int) -> Indexes:
    """Return the indexes of the first vectors, passing over any that is like an earlier choice."""
    exact = vectors.astype(float)
    least_cosine = 1 - _ALIKE * spread_of(exact)
    is_alike, is_chosen = np.zeros((2, len(exact)), bool)
    for index in range(len(exact)):
        if not is_alike[index] and is_chosen.sum() < count:
            is_chosen[index] = True
            is_alike |= exact @ exact[index] > least_cosine
    return np.argsort(~is_chosen, kind="stable")[:count]
