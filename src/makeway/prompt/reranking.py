"""Tokenize a query together with each document, in the form that the reranker was trained on."""

import re
from dataclasses import dataclass

from makeway.core.embedding import EmbeddingOutputProcessor, EmbeddingSequence
from makeway.errors import ContextLengthError, RequestError
from makeway.prompt.embedding import EmbeddingSequenceBuilder
from makeway.prompt.tokenizer import Tokenizer, Vocabulary
from makeway.protocol.backend import ModelInfo
from makeway.protocol.request import LONGEST_TOKEN, Request, Texts

_PLACES = re.compile(r"\{query\}|\{document\}")


@dataclass(frozen=True)
class RerankerFacts:
    template: str | None
    doubles_separator: bool
    second_segment: int
    """What is added to the ids of a document's tokens. See the converter's `Bert`."""
    sigmoid: bool


class RerankingSequenceBuilder(EmbeddingSequenceBuilder):
    def __init__(self, vocabulary: Vocabulary, info: ModelInfo, facts: RerankerFacts) -> None:
        super().__init__(vocabulary, info)
        self._facts = facts
        self._between = self._after * (1 + facts.doubles_separator)
        if facts.template:
            if _PLACES.findall(facts.template) != ["{query}", "{document}"]:
                raise RequestError(
                    "This reranker's template doesn't have a query, then a document."
                )
            encode, parts = Tokenizer(vocabulary).encode, _PLACES.split(facts.template)
            self._before, self._between, self._after = (
                encode(part)[vocabulary.adds_bos and index > 0 :]
                for index, part in enumerate(parts)
            )
        self._room = info.ctx - len(self._before + self._between + self._after)

    def build(self, request: Request) -> EmbeddingSequence:
        wanted = request.prompt
        assert isinstance(wanted, Texts) and wanted.query is not None
        query = self._encode(wanted.query)
        numbered = enumerate(wanted.texts, wanted.first_index)
        pairs = [self._pair(query, text, index, wanted) for index, text in numbered]
        finish = "sigmoid" if self._facts.sigmoid else "none"
        output = EmbeddingOutputProcessor(pairs, 1, request.sampling.timeout, finish)
        return EmbeddingSequence(request.id, request.lane, [], output, texts=pairs)

    def _encode(self, text: str) -> list[int]:
        return self._vocabulary.encode(text[: LONGEST_TOKEN * self._info.ctx], at_start=True)

    def _pair(self, query: list[int], text: str, index: int, wanted: Texts) -> list[int]:
        document, room = self._encode(text), max(0, self._room)
        longest = max(len(text), len(wanted.query or ""))
        if len(query) + len(document) > room or longest > LONGEST_TOKEN * self._info.ctx:
            if not wanted.truncate:
                raise ContextLengthError(
                    f"This model's maximum context length is {self._info.ctx} tokens, and the "
                    f"query with document {index} has more. Split it, or set truncate to score "
                    "only its beginning.",
                    "documents",
                )
            # The longer one is cut first, as in transformers.
            half = (room + (len(query) > len(document))) // 2
            query = query[: max(half, room - len(document))]
            document = document[: room - len(query)]
        second = [token + self._facts.second_segment for token in document + self._after]
        return self._before + query + self._between + second
