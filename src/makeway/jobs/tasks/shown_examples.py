"""Pick examples for a prompt: varied examples first, and no more than the context has room for."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, zip_longest

from makeway.jobs.options import Example

_BYTES_FOR_A_TOKEN_OF_CONTEXT, _BYTES_AROUND_AN_EXAMPLE = 2, 80
"""These estimates let the examples take at most about half of the context."""


def varied_first(kinds: Iterable[str]) -> Iterator[int]:
    """Yield the index of the first example of each kind, then of the second, and so on."""
    by_kind = defaultdict(list)
    for index, kind in enumerate(kinds):
        by_kind[kind].append(index)
    return (index for index in chain(*zip_longest(*by_kind.values())) if index is not None)


def fitting(
    examples: list[Example], wanted: Iterable[int], count: int, ctx: int, frame: int = 0
) -> list[int]:
    """Return up to `count` of the `wanted` indexes, whose examples fit a context of `ctx` tokens.

    `frame` is the length of the words that are put around each example's text.
    """
    chosen = list[int]()
    room = _BYTES_FOR_A_TOKEN_OF_CONTEXT * ctx
    for index in wanted:
        size = (
            _BYTES_AROUND_AN_EXAMPLE
            + frame
            + len("".join(examples[index]).encode(errors="replace"))
        )
        if size <= room:
            chosen.append(index)
            room -= size
        if len(chosen) == count:
            break
    return chosen
