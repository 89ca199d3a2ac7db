"""Compare texts by their spelling: the cosine of their letter n-grams, weighted by TF-IDF."""

import re
import unicodedata
from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array, vstack

from makeway.learn import Indexes, Matrix, Pause

_LENGTHS = 2, 3, 4
_BUCKET_BITS = 22
_BLOCK = 512
_MOST_POSTINGS = 12_000
"""A text is looked up by its rarest n-grams, until they have led to this many other texts."""
_ACCENTS = re.compile("[\u0300-\u036f]")
_WITHIN_WORD = re.compile(r"(?<=\w)[-./'’](?=\w)|(?<=\d),(?=\d)")
_DIGITS = re.compile(r"\d+")
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


def plain(text: str) -> str:
    """Drop case, accents and punctuation, and split letters from digits: PS-LX350 is pslx 350."""
    bare = _WITHIN_WORD.sub("", _ACCENTS.sub("", unicodedata.normalize("NFKD", text.casefold())))
    spaced = "".join(" " if _is_mark(char) else char for char in _DIGITS.sub(r" \g<0> ", bare))
    return " ".join(spaced.split())


def _is_mark(character: str) -> bool:
    return not character.isalnum() and unicodedata.category(character)[0] in "PSC"


class Spellings:
    """The n-gram vectors of two lists of texts: `ours` to look up, and `theirs` to search in.

    Each vector has length 1, or 0 for an empty text.
    """

    def __init__(self, ours: list[str], theirs: list[str], pause: Pause) -> None:
        sides = [list(_blocks_of_ngrams(texts, pause)) for texts in (ours, theirs)]
        counts = np.zeros(2**_BUCKET_BITS, np.int32)
        for block in (block for side in sides for block in side):
            np.add.at(counts, block.indices, 1)
        weights = (1 + np.log((1 + len(ours) + len(theirs)) / (1 + counts))).astype(np.float32)
        for block in (block for side in sides for block in side):
            block.data = weights[block.indices]
            lengths = np.sqrt((block * block).sum(axis=1))
            block.data /= np.repeat(lengths, np.diff(block.indptr))
        self.ours, self.theirs = (csr_array(vstack(sides.pop(0), "csr")) for _ in range(2))
        self._pause = pause

    def shortlist(self, count: int) -> Indexes:
        """For each of our texts, return the indexes of likely texts of theirs, padded with -1."""
        postings = csr_array(self.theirs.T)
        sizes = np.diff(postings.indptr)
        found = np.full((self.ours.shape[0], count), -1)
        for start in range(0, len(found), _BLOCK):
            self._pause()
            scores = _rarest(self.ours[start : start + _BLOCK], sizes) @ postings
            for row, (first, end) in enumerate(zip(scores.indptr, scores.indptr[1:], strict=False)):
                row_scores = scores.data[first:end]
                best = (
                    np.argpartition(row_scores, -count)[-count:]
                    if len(row_scores) > count
                    else slice(None)
                )
                found[start + row, : min(count, len(row_scores))] = scores.indices[first:end][best]
        return found

    def cosines(self, candidates: Indexes) -> Matrix:
        """Compare each of our texts with the texts of theirs that its row of `candidates` names."""
        cosines = np.zeros(candidates.shape)
        for start in range(0, len(candidates), _BLOCK):
            self._pause()
            block = candidates[start : start + _BLOCK]
            ours = self.ours[np.repeat(np.arange(start, start + len(block)), block.shape[1])]
            dot_products = (ours * self.theirs[block.ravel()]).sum(axis=1)
            cosines[start : start + _BLOCK] = dot_products.reshape(block.shape)
        return cosines


def _blocks_of_ngrams(texts: list[str], pause: Pause) -> Iterator[csr_array]:
    """Yield blocks with a row for each text, and an entry for the hash of each distinct n-gram."""
    for start in range(0, len(texts), _BLOCK):
        pause()
        padded = [f" {text} " if text else "" for text in texts[start : start + _BLOCK]]
        codes = np.frombuffer("".join(padded).encode("utf-32-le", "replace"), "<u4")
        text_of = np.repeat(np.arange(len(padded), dtype=np.int32), list(map(len, padded)))
        hashes = np.zeros(len(codes), np.uint64)
        rows = []
        buckets = []
        for length in range(1, max(_LENGTHS) + 1):
            last_letters = codes[length - 1 :]
            hashes = (hashes[: len(last_letters)] + last_letters + np.uint64(1)) * _GOLDEN_RATIO
            if length in _LENGTHS:
                is_within_text = text_of[: len(hashes)] == text_of[length - 1 :]
                rows.append(text_of[length - 1 :][is_within_text])
                buckets.append((hashes[is_within_text] >> (64 - _BUCKET_BITS)).astype(np.int32))
        places = np.concatenate(rows), np.concatenate(buckets)
        ones = np.ones(len(places[0]), np.float32)
        yield csr_array((ones, places), shape=(len(padded), 2**_BUCKET_BITS))


def _rarest(block: csr_array, sizes: Indexes) -> csr_array:
    """Keep each row's rarest n-grams, so that a lookup costs no more in a longer list."""
    rows = np.repeat(np.arange(block.shape[0]), np.diff(block.indptr))
    order = np.lexsort((sizes[block.indices], rows))
    spent = np.concatenate([[0], np.cumsum(sizes[block.indices][order])])
    is_affordable = spent[:-1] - spent[block.indptr[rows]] < _MOST_POSTINGS
    kept = order[is_affordable]
    places = rows[kept].astype(np.int32), block.indices[kept]
    return csr_array((block.data[kept], places), shape=block.shape)
