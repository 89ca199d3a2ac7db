"""Decide whether two sequences may share cells of the KV cache.

Cells are shared only up to the first position at which the keys differ in any way.
"""

from dataclasses import dataclass

Extras = frozenset[tuple[int, int, bytes]]
"""Each extra is a start, an end and the digest of something that changes cells but not tokens.

For an adapter or a cache salt, start and end are 0. For an image, they span its placeholder tokens.
"""


@dataclass(frozen=True, slots=True)
class CacheKey:
    tokens: list[int]
    """In `Sequence.key` this is the sequence's list itself, so the key grows with the sequence."""
    extras: Extras = frozenset()

    def common(self, other: "CacheKey", limit: int) -> int:
        """Return the length of the prefix that both keys share, up to `limit`.

        An image counts whole or not at all: some models give all its cells one position.
        """
        differing = (start for start, _, _ in self.extras ^ other.extras)
        return self.boundary(common_prefix(self.tokens, other.tokens, min([limit, *differing])))

    def boundary(self, length: int) -> int:
        """Return `length`, or the start of the image that a cut at `length` would split."""
        return next((start for start, end, _ in self.extras if start < length < end), length)

    def prefix(self, length: int) -> "CacheKey":
        extras = frozenset(extra for extra in self.extras if extra[0] < length)
        return CacheKey(self.tokens[:length], extras)


def common_prefix(a: list[int] | str, b: list[int] | str, limit: int) -> int:
    """Return the length of the common prefix, up to `limit`. Comparing slices runs at C speed."""
    low, high = 0, min(len(a), len(b), limit)
    while low < high:
        middle = (low + high + 1) // 2
        if a[low:middle] == b[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low
