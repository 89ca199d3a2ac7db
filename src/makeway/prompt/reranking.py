"""Tokenize a query together with each document, in the form that the reranker was trained on."""

import re
from bisect import bisect_right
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
    """The offset that is added to the ids of a document's tokens. See the converter's `Bert`."""
    sigmoid: bool


class RerankingSequenceBuilder(EmbeddingSequenceBuilder):
    def __init__(self, vocabulary: Vocabulary, info: ModelInfo, facts: RerankerFacts) -> None:
        super().__init__(vocabulary, info)
        self._facts = facts
        self._between = self._after * (2 if facts.doubles_separator else 1)
        self._room = max(0, info.ctx - len(self._before + self._between + self._after))
        self._longest = LONGEST_TOKEN * info.ctx
        self._tokenizer = Tokenizer(vocabulary)
        if facts.template and len(set(_PLACES.findall(facts.template))) < 2:
            raise RequestError("This reranker's template lacks the query or the document.")

    def build(self, request: Request) -> EmbeddingSequence:
        wanted = request.prompt
        assert isinstance(wanted, Texts) and wanted.query is not None
        numbered = enumerate(wanted.texts, wanted.first_index)
        if self._facts.template:
            pairs = [self._templated(text, index, wanted) for index, text in numbered]
        else:
            query = self._encode(wanted.query)
            pairs = [self._pair(query, text, index, wanted) for index, text in numbered]
        finish = "sigmoid" if self._facts.sigmoid else "none"
        output = EmbeddingOutputProcessor(pairs, 1, request.sampling.timeout, finish)
        return EmbeddingSequence(request.id, request.lane, [], output, texts=pairs)

    def _templated(self, text: str, index: int, wanted: Texts) -> list[int]:
        """Tokenize the filled template whole, since a token may span a text's edge."""
        texts = {"{query}": wanted.query or "", "{document}": text}

        def tokens_with(characters: int) -> list[int]:
            masked = self._tokenizer.mask({key: each[:characters] for key, each in texts.items()})
            prompt = _PLACES.sub(lambda place: masked[place[0]], self._facts.template or "")
            return self._tokenizer.encode(prompt, begins=False)

        longest = max(map(len, texts.values()))
        if longest <= self._longest and len(tokens := tokens_with(longest)) <= self._info.ctx:
            return tokens
        if not wanted.truncate or len(tokens_with(0)) > self._info.ctx:
            raise self._too_long(index)
        # One limit for both texts cuts the longer text first.
        limits = range(min(longest, self._longest) + 1)
        fitting = bisect_right(limits, self._info.ctx, key=lambda limit: len(tokens_with(limit)))
        return tokens_with(fitting - 1)

    def _encode(self, text: str) -> list[int]:
        return self._vocabulary.encode(text[: self._longest], at_start=True)

    def _pair(self, query: list[int], text: str, index: int, wanted: Texts) -> list[int]:
        document, room = self._encode(text), self._room
        longest = max(len(text), len(wanted.query or ""))
        if len(query) + len(document) > room or longest > self._longest:
            if not wanted.truncate:
                raise self._too_long(index)
            # The longer text is cut first, as in transformers.
            half = (room + (len(query) > len(document))) // 2
            query = query[: max(half, room - len(document))]
            document = document[: room - len(query)]
        second = [token + self._facts.second_segment for token in document + self._after]
        return self._before + query + self._between + second

    def _too_long(self, index: int) -> ContextLengthError:
        return ContextLengthError(
            f"This model's maximum context length is {self._info.ctx} tokens, and the query with "
            f"document {index} has more. Split it, or set truncate to score only its beginning.",
            "documents",
        )
