"""Write one request's answer: logits in, tokens and events out."""

from collections.abc import Callable
from dataclasses import dataclass

from makeway.core.plan import Logits
from makeway.core.sampler import Sampler, log_probabilities, most_likely
from makeway.core.text import TextStream
from makeway.errors import MakewayError, ModelError
from makeway.protocol.events import FinishReason, Logprob, Piece, Text
from makeway.protocol.request import Sampling

_IMPOSSIBLE = -9999.0
"""OpenAI's stand-in for minus infinity, which JSON lacks."""


@dataclass(frozen=True)
class Brief:
    """A request with everything settled that the model decides."""

    prompt: list[int]
    sampling: Sampling
    max_tokens: int
    end_tokens: frozenset[int]
    spell: Callable[[int], bytes]
    silent_tokens: frozenset[int] = frozenset()
    """Control tokens, which add nothing to the text."""
    logprobs: int | None = None
    echo: str | None = None
    skip_first_space: bool = False
    """SentencePiece begins each turn's first word with a space that is not part of the text."""


class Writer:
    def __init__(self, brief: Brief) -> None:
        self._brief = brief
        self._sampler = Sampler(brief.sampling, brief.prompt)
        self._text = TextStream(brief.sampling.stop or ())
        self._pieces: list[Piece] = []
        scored = brief.echo is not None and brief.logprobs is not None
        self._prompt_logprobs = [Logprob(brief.spell(brief.prompt[0]), None)] if scored else []
        self.unscored = len(brief.prompt) - 1 if scored else 0
        """Prompt tokens whose log probabilities are still to be reported."""
        self.count = 0
        self.finished: FinishReason | None = None
        self.error: MakewayError | None = None

    @property
    def stop_reason(self) -> str | None:
        return self._text.stopped_by

    def advance(self, rows: Logits) -> list[int]:
        """Take the logits that were asked for, and return the tokens that follow."""
        try:
            return [token for row in rows for token in self._read(row)]
        except MakewayError as error:
            self.fail(error)
        except Exception as error:  # Whatever it is, it must end this request and no other.
            self.fail(ModelError(f"Writing the answer failed: {error!r}"))
        return []

    def take_pieces(self) -> list[Piece]:
        pieces, self._pieces = self._pieces, []
        return pieces

    def finish(self, reason: FinishReason) -> None:
        self._emit(self._text.flush())
        self.finished = reason

    def fail(self, error: MakewayError) -> None:
        self.error = error
        self.finished = "error"

    def _read(self, logits: Logits) -> list[int]:
        brief = self._brief
        scores = None if brief.logprobs is None else log_probabilities(logits)
        if self.unscored and scores is not None:
            self._prompt_logprobs.append(self._logprob(brief.prompt[-self.unscored], scores))
            self.unscored -= 1
            return []
        if brief.echo is not None and not self.count:
            self._emit(Text(brief.echo, tuple(self._prompt_logprobs)))
        if not brief.max_tokens:
            self.finish("length")
            return []
        token = self._sampler.choose(logits)
        self._write(token, None if scores is None else self._logprob(token, scores))
        return [token]

    def _write(self, token: int, logprob: Logprob | None) -> None:
        brief = self._brief
        self.count += 1
        if token in brief.end_tokens:
            self.finish("stop")
            return
        self._sampler.accept(token)
        utf8 = b"" if token in brief.silent_tokens else brief.spell(token)
        if brief.skip_first_space and self.count == 1:
            utf8 = utf8.removeprefix(b" ")
        self._emit(self._text.push(utf8, logprob))
        if self._text.stopped_by:
            self.finish("stop")
        elif self.count >= brief.max_tokens:
            self.finish("length")

    def _emit(self, text: Text) -> None:
        if text.text or text.logprobs:
            self._pieces.append(text)

    def _logprob(self, token: int, scores: Logits) -> Logprob:
        def entry(token: int, top: tuple[Logprob, ...] = ()) -> Logprob:
            return Logprob(self._brief.spell(token), max(_IMPOSSIBLE, float(scores[token])), top)

        return entry(token, tuple(map(entry, most_likely(scores, self._brief.logprobs or 0))))
