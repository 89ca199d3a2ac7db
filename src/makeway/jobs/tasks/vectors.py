"""Turn an embedding job's stored vectors into lists of numbers, or into groups of near-duplicates.

Groups are exact. Rows are compared a block at a time, and only with the first row of each group.
"""

import base64
import tempfile
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import IO

import numpy as np
from numpy.typing import NDArray

from makeway.jobs.rows import Answered
from makeway.protocol import Json

Matrix = NDArray[np.float32]
_BLOCK = 1024
_ROUNDING = 1e-6
"""The tolerance for rounding errors, so that equal texts share a group at a similarity of 1."""


def encoded(vector: Matrix) -> str:
    return base64.b64encode(vector.astype("<f4").tobytes()).decode()


def _vector(result: Json) -> Matrix:
    return np.frombuffer(base64.b64decode(result["vector"]), "<f4")


def decoded(finished: Iterable[Answered]) -> Iterator[Answered]:
    for position, row, result in finished:
        if "vector" in result:  # More digits than a float32 has would double the file.
            result = {"embedding": _vector(result).astype(float).round(8).tolist()}
        yield position, row, result


def grouped(finished: Iterable[Answered], least: float) -> Iterator[Answered]:
    """Put each row in the earliest group whose first row is similar enough, or in a new group."""
    finished = iter(finished)
    with tempfile.TemporaryFile() as file:
        groups = _Groups(file, least - _ROUNDING)
        while block := list(islice(finished, _BLOCK)):
            vectors = [_vector(result) for _, _, result in block if "vector" in result]
            found = iter(groups.add(np.stack(vectors)) if vectors else ())
            for position, row, result in block:
                yield position, row, next(found) if "vector" in result else result


class _Groups:
    """The groups so far. Each group's first vector is in a file, so that memory stays constant."""

    def __init__(self, file: IO[bytes], least: float) -> None:
        self._file = file
        self._least = least
        self._count = 0

    def add(self, vectors: Matrix) -> list[Json]:
        group = np.full(len(vectors), -1)
        similarity = np.ones(len(vectors))

        def join(rows: NDArray[np.intp], cosines: Matrix, first_group: int) -> None:
            hit = np.flatnonzero(cosines.max(axis=1) >= self._least)
            earliest = (cosines[hit] >= self._least).argmax(axis=1)
            group[rows[hit]], similarity[rows[hit]] = first_group + earliest, cosines[hit, earliest]

        self._file.seek(0)
        for start in range(0, self._count, _BLOCK):
            firsts = np.frombuffer(self._file.read(_BLOCK * vectors[0].nbytes), vectors.dtype)
            rows = np.flatnonzero(group < 0)
            join(rows, vectors[rows] @ firsts.reshape(-1, vectors.shape[1]).T, start)
        within = vectors @ vectors.T
        for index in range(len(vectors)):
            if group[index] < 0:
                group[index] = self._count
                rows = np.flatnonzero(group < 0)
                join(rows, within[rows, index : index + 1], self._count)
                self._file.write(vectors[index].tobytes())
                self._count += 1
        pairs = zip(group.tolist(), similarity.round(4).tolist(), strict=True)
        return [{"group": number + 1, "similarity": cosine} for number, cosine in pairs]
