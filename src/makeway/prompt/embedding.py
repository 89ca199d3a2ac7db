"""Check and tokenize the texts of an embedding request.

A text that is too long is refused, unless the request asks for it to be cut.
"""

from makeway.core.embedding import EmbeddingOutputProcessor, EmbeddingSequence
from makeway.errors import ContextLengthError, RequestError
from makeway.prompt.tokenizer import Vocabulary
from makeway.protocol.backend import ModelInfo
from makeway.protocol.request import LONGEST_TOKEN, Request, Texts


class EmbeddingSequenceBuilder:
    def __init__(self, vocabulary: Vocabulary, info: ModelInfo) -> None:
        self._vocabulary = vocabulary
        self._info = info
        self._before, self._after = vocabulary.frame()
        self._room = info.ctx - len(self._before) - len(self._after)

    def build(self, request: Request) -> EmbeddingSequence:
        wanted = request.prompt
        assert isinstance(wanted, Texts)
        numbered = enumerate(wanted.texts, wanted.first_index)
        texts = [self._fitted(text, index, wanted.truncate) for index, text in numbered]
        output = EmbeddingOutputProcessor(texts, wanted.dimensions, request.sampling.timeout)
        return EmbeddingSequence(request.id, request.lane, [], output, texts=texts)

    def tokenize(self, request: Request) -> list[int]:
        if not isinstance(request.prompt, str):
            raise RequestError("An embedding model tokenizes only plain text.", "messages")
        return self._before + self._vocabulary.encode(request.prompt, at_start=True) + self._after

    def _fitted(self, text: str, index: int, truncate: bool) -> list[int]:
        longest = LONGEST_TOKEN * self._info.ctx
        tokens = self._vocabulary.encode(text[:longest], at_start=True)
        if not truncate and (len(tokens) > self._room or len(text) > longest):
            count = len(self._before + tokens + self._after)
            size = f"{len(text)} characters" if len(text) > longest else f"{count} tokens"
            raise ContextLengthError(
                f"This model's maximum context length is {self._info.ctx} tokens, but input "
                f"{index} has {size}. Split it, or set truncate to embed only its beginning.",
                "input",
            )
        return self._before + tokens[: max(0, self._room)] + self._after
