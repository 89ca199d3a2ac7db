"""Pick examples for a prompt: varied examples first, and no more than the context has room for."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, zip_longest

from makeway.jobs.options import Example

_BYTES_FOR_A_TOKEN_OF_CONTEXT, _BYTES_AROUND_AN_EXAMPLE = 2, 80
"""Examples take about half of the context at most."""


def varied_first(kinds: Iterable[str]) -> Iterator[int]:
    """Give the index of the first example of each kind, then of the second, and so on."""
    by_kind = defaultdict(list)
    for at, kind in enumerate(kinds):
        by_kind[kind].append(at)
    return (at for at in chain(*zip_longest(*by_kind.values())) if at is not None)


def fitting(
    examples: list[Example], wanted: Iterable[int], count: int, ctx: int, frame: int = 0
) -> list[int]:
    """`frame` is the length of the words that are put around each example's text."""
    chosen, room = list[int](), _BYTES_FOR_A_TOKEN_OF_CONTEXT * ctx
    for at in wanted:
        size = (
            _BYTES_AROUND_AN_EXAMPLE + frame + len("".join(examples[at]).encode(errors="replace"))
        )
        if size <= room:
            chosen.append(at)
            room -= size
        if len(chosen) == count:
            break
    return chosen
