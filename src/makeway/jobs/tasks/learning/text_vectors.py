"""Embed texts in the batch lane, and keep each vector as a memo.

A text that is too long for the embedding model is embedded in pieces, whose vectors are averaged.
"""

import re
from functools import cached_property

import numpy as np

from makeway.errors import ContextLengthError, ModelChangedError
from makeway.jobs.store.memos import Memos, memo_key
from makeway.jobs.tasks.preparation import Preparation
from makeway.learn import Indexes, Matrix, Vectors
from makeway.models.weights import exact_model
from makeway.protocol.backend import Backend
from makeway.protocol.request import Request, Texts

STORED = np.dtype("<f2")
_TEXTS_IN_A_REQUEST = 128
_KEPT_TOGETHER = 1024
_CHARACTERS_IN_A_TOKEN = 3
"""An estimate for cutting a text into pieces. A piece that is still too long is halved."""


class TextVectors:
    def __init__(self, work: Preparation) -> None:
        self._work = work
        self._job = work.run.job
        self._memos = Memos(work.run.store, self._job)

    def of(self, texts: list[str]) -> Vectors:
        """Return a vector for each text. There must be at least one text."""
        keys = [memo_key(self._job.embedder, text) for text in texts]
        known = self._memos.find(keys)
        missing = list({k: t for k, t in zip(keys, texts, strict=True) if k not in known}.items())
        for start in range(0, len(missing), _KEPT_TOGETHER):
            part = dict(missing[start : start + _KEPT_TOGETHER])
            vectors = self._embedded(list(part.values())).astype(STORED)
            self._memos.keep(new := dict(zip(part, map(bytes, vectors), strict=True)))
            known |= new
        return np.frombuffer(b"".join(map(known.__getitem__, keys)), STORED).reshape(len(keys), -1)

    @cached_property
    def _embedder(self) -> Backend:
        name = str(self._job.embedder_name)
        embedder = self._work.run.models.embedder(name)
        if exact_model(embedder.info).fingerprint != self._job.embedder:
            raise ModelChangedError(f"The embedding model {name} has changed since this job began.")
        return embedder

    def _embedded(self, texts: list[str]) -> Matrix:
        longest = _CHARACTERS_IN_A_TOKEN * self._embedder.info.ctx
        piece = re.compile(rf"(?s).{{1,{longest}}}(?=\s|\Z)|.{{1,{longest}}}")
        pieces = [piece.findall(text) or [" "] for text in texts]
        flat = [part for parts in pieces for part in parts]
        groups = [
            flat[at : at + _TEXTS_IN_A_REQUEST] for at in range(0, len(flat), _TEXTS_IN_A_REQUEST)
        ]
        sums = np.zeros((len(texts), self._embedder.info.dimensions))
        text_indexes = _text_indexes(pieces)
        step = _KEPT_TOGETHER // _TEXTS_IN_A_REQUEST
        for start in range(0, len(groups), step):
            weighted = self._weighted(groups[start : start + step])
            np.add.at(sums, text_indexes[start * _TEXTS_IN_A_REQUEST :][: len(weighted)], weighted)
        return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))

    def _weighted(self, groups: list[list[str]]) -> Matrix:
        """Return each piece's vector times its length. Each group is one request."""
        requests = [Request(Texts(group), lane="batch", streamed=False) for group in groups]
        answers = self._work.answers_of(self._embedder, requests)
        parts = []
        for group, answer in zip(groups, answers, strict=True):
            error = answer.done.error
            is_too_long = isinstance(error, ContextLengthError)
            if is_too_long and len(group) > 1:
                parts.append(self._weighted([[each] for each in group]))
            elif is_too_long and (half := len(group[0]) // 2):
                halves = self._weighted([[group[0][:half]], [group[0][half:]]])
                parts.append(halves.sum(axis=0, keepdims=True))
            elif error:
                raise error
            else:
                vectors = np.concatenate([each.rows for each in answer.vectors]).astype(float)
                parts.append(vectors * np.array([[len(each)] for each in group]))
        return np.concatenate(parts)


def _text_indexes(pieces: list[list[str]]) -> Indexes:
    """Return, for each piece, the index of its text."""
    return np.repeat(np.arange(len(pieces)), list(map(len, pieces)))
