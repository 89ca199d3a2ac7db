"""Turn the arguments of `embed` or `rerank` into requests, and their events into one array.

The array's rows are in the order of the texts, however the requests finish.
"""

from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from makeway.api.options import refuse_table
from makeway.errors import RequestError
from makeway.protocol.backend import ModelInfo, check_kind
from makeway.protocol.events import Done, Event, Vectors
from makeway.protocol.request import Lane, Request, Sampling, Texts, embedding_lane, reranking_lane
from makeway.protocol.validation import validated

Matrix = NDArray[np.float32]
_TEXTS_IN_A_REQUEST = 256
"""Texts are split into requests, so that the first are computed while the rest are tokenized."""


class EmbedOptions(TypedDict, total=False):
    truncate: bool
    dimensions: int | None
    priority: Lane | None
    timeout: float | None


class _Checked(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    truncate: bool = False
    dimensions: int | None = Field(None, ge=1)
    priority: Lane | None = None
    timeout: float | None = Field(None, gt=0)


class _CheckedRanking(_Checked):
    query: str = Field(min_length=1)
    top_n: int | None = Field(None, ge=1)


class Embedding:
    """One call of `embed` or `rerank`: its `requests`, and the `vectors` that their events fill."""

    def __init__(
        self,
        texts: str | Iterable[str],
        options: Mapping[str, Any],
        model: ModelInfo,
        *,
        ranks: bool = False,
    ) -> None:
        """With `ranks`, this is a reranking: `options` has the query, and each row is one score."""
        call = validated(_CheckedRanking if ranks else _Checked, options)
        texts = _listed(texts)
        check_kind(model, "reranking" if ranks else "embedding")
        default_lane = reranking_lane if ranks else embedding_lane
        lane = call.priority or default_lane(len(texts))
        sampling = Sampling(timeout=call.timeout)
        query = options.get("query")
        self._next_rows = list(range(0, len(texts), _TEXTS_IN_A_REQUEST))
        """For each request, the row of `vectors` that its next vector fills."""
        self.requests = [
            Request(
                Texts(
                    texts[start : start + _TEXTS_IN_A_REQUEST],
                    call.truncate,
                    call.dimensions,
                    start,
                    query,
                ),
                sampling,
                lane,
            )
            for start in self._next_rows
        ]
        width = 1 if ranks else min(call.dimensions or model.dimensions, model.dimensions)
        self.vectors: Matrix = np.empty((len(texts), width), np.float32)

    def add(self, index: int, event: Event) -> None:
        if isinstance(event, Done) and event.error:
            raise event.error
        if isinstance(event, Vectors):
            start = self._next_rows[index]
            self._next_rows[index] += len(event.rows)
            self.vectors[start : self._next_rows[index]] = event.rows


def _listed(texts: object) -> list[str]:
    refuse_table(texts, "texts")
    listed = list(texts) if isinstance(texts, Iterable) and not isinstance(texts, str) else [texts]
    for index, text in enumerate(listed):
        if not isinstance(text, str):
            raise RequestError(f"Input {index} is a {type(text).__name__}, not a string.", "texts")
    return list(map(str, listed))
