"""Convert one request's logits into tokens, and its tokens into text, reasoning and tool calls.

All of a request's decoding state lives here, so preempting its sequence loses nothing. A fault here
ends this request and no other.
"""

import codecs
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from makeway.core.decode.label_scorer import GrammarMatcher, LabelScorer
from makeway.core.decode.sampler import Sampler, log_probabilities, most_likely
from makeway.core.decode.stop_strings import StopStringFilter
from makeway.core.decode.thinking_budget import ThinkingBudget
from makeway.core.output import OutputProcessor
from makeway.core.plan import Logits
from makeway.errors import InvalidAnswerError, MakewayError, ModelError
from makeway.protocol.answer import Answer
from makeway.protocol.constraint import Labels
from makeway.protocol.events import FinishReason, Logprob, Piece, Text, ToolCall
from makeway.protocol.guards import BlankRun, Guard
from makeway.protocol.request import Sampling

_IMPOSSIBLE = -9999.0
"""This is OpenAI's stand-in for minus infinity, which JSON lacks."""


class OutputParser(Protocol):
    """Tells reasoning and tool calls from the answer."""

    @property
    def is_thinking(self) -> bool: ...

    @property
    def is_answering(self) -> bool: ...

    @property
    def complete(self) -> bool:
        """Whether the model has closed its answer."""

    def push(self, text: str) -> list[Piece]: ...

    def flush(self) -> list[Piece]: ...


@dataclass(frozen=True)
class GenerationParams:
    """Holds a request's parameters, after all that depends on the model has been settled."""

    prompt: list[int]
    sampling: Sampling
    max_tokens: int
    end_tokens: frozenset[int]
    spell: Callable[[int], bytes]
    silent_tokens: frozenset[int] = frozenset()
    """The control tokens, which add nothing to the text."""
    logprobs: int | None = None
    scores_forced: bool = True
    echo: str | None = None
    skip_first_space: bool = False
    """SentencePiece begins each turn's first word with a space that is not part of the text."""
    matcher: GrammarMatcher | None = None
    constrained: bool = False
    """Whether the grammar governs the answer's text, and not only tool calls."""
    parser: OutputParser | None = None
    check: Callable[[Answer], str | None] | None = None
    """This returns what is wrong with a finished answer, or `None` if the answer is valid."""
    labels: Labels | None = None
    thinking_budget: ThinkingBudget | None = None


class TextOutputProcessor(OutputProcessor):
    def __init__(self, params: GenerationParams) -> None:
        super().__init__(len(params.prompt), params.sampling.timeout)
        self._params = params
        self._sampler = Sampler(params.sampling, params.prompt)
        self.max_tokens, self.is_greedy = params.max_tokens, not params.sampling.temperature
        self.has_scores = params.logprobs is not None and params.scores_forced
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._text = StopStringFilter(params.sampling.stop or ())
        self._called_tool = False
        self._answer = Answer()
        self._blank_run = BlankRun()
        self._guard: Guard | None = None
        scored = params.echo is not None and params.logprobs is not None
        self._prompt_logprobs = [Logprob(params.spell(params.prompt[0]), None)] if scored else []
        self.unscored = len(params.prompt) - 1 if scored else 0
        self._scorer: LabelScorer | None = None
        if params.labels and params.matcher:
            self._scorer = LabelScorer(
                params.labels, params.matcher, params.spell, params.end_tokens
            )
        self.opening = self._forced()[: max(0, params.max_tokens - 1)]
        """The grammar forces these first tokens, so they are computed along with the prompt."""

    @property
    def stop_reason(self) -> str | None:
        return self._text.stopped_by or self._guard

    def advance(self, rows: Logits) -> list[int]:
        try:
            if self._scorer and self.branch:
                self._scorer.read(rows[0])
                self._score_next(self._scorer)
                return []
            return [token for row in rows for token in self._read(row)]
        except MakewayError as error:
            self.fail(error)
        except Exception as error:  # Whatever it is, it must end this request and no other.
            self.fail(ModelError(f"Writing the answer failed: {error!r}"))
        return []

    def guess(self, logits: Logits, ahead: int) -> tuple[int, float]:
        return self._sampler.guess(logits, ahead)

    def finish(self, reason: FinishReason) -> None:
        if self.branch:  # The request was cancelled, or ran out of time, during scoring.
            self.finished, self.branch = reason, None
            return
        if not self._text.stopped_by:
            self._route(self._decoder.decode(b"", final=True), final=True)
            self._emit(self._text.flush())
        if self._text.stopped_by:
            # `stop` promises a valid answer, which one that was cut short need not be.
            reason = "length" if self._params.constrained else "stop"
        self.finished = "tool_calls" if reason == "stop" and self._called_tool else reason
        check = self._params.check if reason == "stop" else None
        if check and (fault := check(self._answer)):
            self.fail(InvalidAnswerError(fault))
        if self._scorer and self.finished == "stop":
            self._scorer.finish(self._answer.text)
            self._score_next(self._scorer)

    def _score_next(self, scorer: LabelScorer) -> None:
        if (tokens := scorer.next_branch()) is None:
            self._pieces.append(scorer.scores())
            self.finished, self.branch = "stop", None
        else:
            self.finished, self.branch = None, self._params.prompt + tokens

    def cut_off(self, guard: Guard) -> None:
        self._guard = guard
        self.finish("length")

    def _read(self, logits: Logits) -> list[int]:
        params = self._params
        scores = None if params.logprobs is None else log_probabilities(logits)
        if self.unscored and scores is not None:
            self._prompt_logprobs.append(self._logprob(params.prompt[-self.unscored], scores))
            self.unscored -= 1
            return []
        if not self.count:
            if params.echo or self._prompt_logprobs:  # The echo is no part of the answer.
                self._pieces.append(Text(params.echo or "", tuple(self._prompt_logprobs)))
            self._write_all(self.opening)
        if not params.max_tokens:
            self.finish("length")
        if self.is_written:
            return []
        if params.matcher:
            params.matcher.restrict(logits)
        if self._scorer:
            self._scorer.note_fork(logits)
        token = self._sampler.choose(logits)
        self._write(token, None if scores is None else self._logprob(token, scores))
        written = [token, *self._write_forced()]
        if closing := self._write_all(self._thought_closing()):
            written += closing + self._write_forced()
        return written

    def _write_forced(self) -> list[int]:
        return [] if self.is_written else self._write_all(self._forced())

    def _thought_closing(self) -> list[int]:
        """Return the tokens that close a thought at its budget, but never within a character."""
        budget, parser = self._params.thinking_budget, self._params.parser
        if self.is_written or not (budget and parser and parser.is_thinking):
            return []
        is_within_character = bool(self._decoder.getstate()[0])
        matcher = self._params.matcher
        return [] if is_within_character else budget.closing(self.reasoning_count, matcher)

    def _forced(self) -> list[int]:
        """Return the tokens that the grammar forces next, which need no step each.

        Such tokens have no logits, so none are returned if their log probabilities are wanted.
        """
        matcher = self._params.matcher
        return matcher.forced() if matcher and not self.has_scores else []

    def _write_all(self, tokens: list[int]) -> list[int]:
        for index, token in enumerate(tokens):
            if self.is_written:
                return tokens[:index]
            has_logprob = self._params.logprobs is not None and not self.has_scores
            self._write(token, Logprob(self._params.spell(token), 0.0) if has_logprob else None)
        return tokens

    def _write(self, token: int, logprob: Logprob | None) -> None:
        params = self._params
        self.count += 1
        if self._scorer:
            self._scorer.note_token(token)
        if token in params.end_tokens:
            self.finish("stop")
            return
        self._sampler.accept(token)
        if params.thinking_budget:
            params.thinking_budget.note_token(token)
        if params.matcher:
            params.matcher.accept(token)
        utf8 = b"" if token in params.silent_tokens else params.spell(token)
        if params.skip_first_space and self.count == 1:
            utf8 = utf8.removeprefix(b" ")
        text = self._decoder.decode(utf8)
        self._route(text, logprob)
        is_complete = any(reader and reader.complete for reader in (params.matcher, params.parser))
        if self._text.stopped_by or is_complete:
            self.finish("stop")
        elif self._blank_run.is_too_long(text):
            self.cut_off("whitespace")
        elif self.count >= params.max_tokens:
            self.finish("length")

    def _route(self, text: str, logprob: Logprob | None = None, *, final: bool = False) -> None:
        """Send text on as answer, reasoning or tool call.

        Stop strings and log probabilities apply only to the answer.
        """
        parser = self._params.parser
        pieces: list[Piece] = [Text(text)]
        if parser:
            pieces = parser.push(text) + (parser.flush() if final else [])
            if parser.is_thinking and not final:
                self.reasoning_count += 1
        if logprob and (not parser or parser.is_answering):
            self._text.note(logprob)
        for piece in pieces:
            if self._text.stopped_by:
                return
            if isinstance(piece, Text):
                self._emit(self._text.push(piece.text))
                continue
            if isinstance(piece, ToolCall) and not self._called_tool:
                self._called_tool = True
                self._emit(self._text.flush())
            self._add(piece)

    def _emit(self, text: Text) -> None:
        if text.text or text.logprobs:
            self._add(text)

    def _add(self, piece: Piece) -> None:
        self._pieces.append(piece)
        if self._params.check or self._scorer:
            self._answer.add(piece)

    def _logprob(self, token: int, scores: Logits) -> Logprob:
        def entry(token: int, top: tuple[Logprob, ...] = ()) -> Logprob:
            return Logprob(self._params.spell(token), max(_IMPOSSIBLE, float(scores[token])), top)

        return entry(token, tuple(map(entry, most_likely(scores, self._params.logprobs or 0))))
