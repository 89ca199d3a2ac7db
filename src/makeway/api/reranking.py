"""Turn the scores of `rerank` into its results."""

from dataclasses import dataclass
from typing import TypedDict

from makeway.api.embedding import Matrix
from makeway.protocol.request import Lane


class RerankOptions(TypedDict, total=False):
    top_n: int | None
    truncate: bool
    priority: Lane | None
    timeout: float | None


@dataclass(frozen=True)
class Ranked:
    """One result of `rerank`: a document's `index` in the input, and its `relevance_score`.

    A higher score means that the document is more relevant to the query.
    """

    index: int
    relevance_score: float


def ranked(scores: Matrix, top_n: int | None) -> list[Ranked]:
    results = [Ranked(index, float(row[0])) for index, row in enumerate(scores)]
    return sorted(results, key=lambda each: each.relevance_score, reverse=True)[:top_n]
