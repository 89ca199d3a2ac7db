"""Have the model read one row's text, a few pieces at a time.

A piece's labels are judged first, and then its values are quoted. Where pieces disagree, the model
chooses among their findings at the end. The findings of each piece of a long text are kept as a
memo, so a kill within a document loses only the pieces in flight.
"""

import json
from collections import deque
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any

from makeway.errors import ContextLengthError
from makeway.extraction.fields import Field
from makeway.extraction.merging import Merger
from makeway.extraction.pieces import SMALLEST, pieces_of, size_of
from makeway.extraction.reply import findings_of
from makeway.extraction.rivals import Rivals
from makeway.extraction.runs import Runs, Span
from makeway.jobs.store.memos import Memos, memo_key
from makeway.jobs.tasks.base import Attempt
from makeway.jobs.tasks.extracting.judging import Judge
from makeway.jobs.tasks.extracting.prompts import Prompts, as_shown
from makeway.jobs.tasks.generate import cut_off
from makeway.jobs.tasks.run import Run
from makeway.protocol import Json
from makeway.protocol.answer import Answer
from makeway.protocol.request import Request

_PIECES_AT_ONCE = 4


@dataclass
class _Piece:
    span: Span
    fields: list[Field]
    memo_key: bytes | None = None
    verdicts: dict[str, tuple[Any, float | None]] = field(default_factory=dict)
    """The label and the confidence of each field that was judged apart."""
    findings: bytes | None = None
    """The findings in JSON, as their memo has them."""
    runs: Runs | None = None
    asked: list[tuple[Request, Answer]] = field(default_factory=list)


class RowReading:
    """The progress of one row. Each attempt asks about the next few pieces of the row's text."""

    def __init__(
        self, fields: list[Field], text: str, prompts: Prompts, judges: list[Judge], run: Run
    ) -> None:
        self._fields = fields
        self._text = text
        self._prompts = prompts
        self._judges = judges
        self._run = run
        self._merger = Merger(fields, text)
        self._size = prompts.piece_size(text)
        self._uncut = map(self._piece, pieces_of(text, self._size))
        self._waiting = deque(islice(self._uncut, _PIECES_AT_ONCE))

    def _piece(self, span: Span) -> _Piece:
        job, text = self._run.job, self._text[span.start : span.end]
        is_whole = len(text) == len(self._text)
        piece = _Piece(span, self._fields if is_whole else [f.optional() for f in self._fields])
        if job.embedder or not is_whole:  # Any other row's result is reused as a whole.
            question = job.wording.digest, repr(piece.fields), self._prompts.examples
            piece.memo_key = key = memo_key(job.model, question, span.start, text)
            piece.findings = Memos(self._run.store, job).find([key]).get(key)
        return piece

    def next_attempt(self) -> Attempt:
        pieces = [
            waiting for waiting in islice(self._waiting, _PIECES_AT_ONCE) if not waiting.findings
        ]
        for piece in pieces:
            piece.asked = [(request, Answer()) for request in self._requests(piece)]
        requests = [request for piece in pieces for request, _ in piece.asked]
        answers = [answer for piece in pieces for _, answer in piece.asked]
        return Attempt(requests, answers, partial(self._go_on, pieces), partial(_memos, pieces))

    def _requests(self, piece: _Piece) -> list[Request]:
        if self._judges and not piece.verdicts:
            shown = as_shown(self._text[piece.span.start : piece.span.end])
            return [judge.request(shown) for judge in self._judges]
        piece.runs = Runs(self._text, piece.span)
        return [self._prompts.request(piece.fields, piece.runs)]

    def _go_on(self, pieces: list[_Piece]) -> Json | Attempt:
        """Merge the finished pieces in order, and return the row's next attempt or its result."""
        for piece in pieces:
            failures = (cut_off(request, answer) for request, answer in piece.asked)
            failure = next(filter(None, failures), None)
            if not failure:
                self._take_answers(piece)
            elif not self._split(piece):
                return failure | {"code": ContextLengthError.code}
        while self._waiting and (findings := self._waiting[0].findings):
            self._merger.add(self._waiting.popleft().span, json.loads(findings))
        self._waiting += islice(self._uncut, max(0, _PIECES_AT_ONCE - len(self._waiting)))
        return self.next_attempt() if self._waiting else self._choosing_among_rivals()

    def _choosing_among_rivals(self) -> Json | Attempt:
        """Have the model choose among a field's findings wherever the pieces disagree."""
        findings = self._merger.findings
        fields = [each.optional() for each in self._fields]
        contests = {
            wanted.name: Rivals(wanted, findings[wanted.name], self._text, self._size)
            for wanted in fields
            if wanted.kind not in ("label", "list", "object") and len(findings[wanted.name]) > 1
        }
        asked = [
            (name, Runs(rivals.text), Answer()) for name, rivals in contests.items() if rivals.text
        ]

        def result() -> Json:
            for name, runs, answer in asked:
                if answer.done.finish_reason == "stop":
                    (choice,) = findings_of(fields, runs, answer)[name]
                    ranked = contests[name].ranked_after(choice)
                    findings[name] = self._merger.without_repeats(name, ranked)
            return {"findings": findings}

        requests = [self._prompts.request(fields, runs) for _, runs, _ in asked]
        return Attempt(requests, [answer for *_, answer in asked], result) if asked else result()

    def _take_answers(self, piece: _Piece) -> None:
        answers = [answer for _, answer in piece.asked]
        if not piece.runs:
            piece.verdicts = {
                j.name: j.verdict(a) for j, a in zip(self._judges, answers, strict=True)
            }
            is_whole = piece.fields is self._fields
            piece.fields = [
                _settled(each, piece.verdicts, is_whole=is_whole) for each in piece.fields
            ]
            return
        findings = findings_of(piece.fields, piece.runs, answers[0])
        for name, (label, confidence) in piece.verdicts.items():
            if confidence is not None and (finding := findings[name][0]).label == label:
                findings[name] = [finding._replace(confidence=confidence)]
        piece.findings = json.dumps(findings).encode()

    def _split(self, piece: _Piece) -> bool:
        """Read a piece again in smaller pieces, because its answer was too long for the context."""
        if (size := size_of(self._text[piece.span.start : piece.span.end])) <= SMALLEST:
            return False
        index = self._waiting.index(piece)
        del self._waiting[index]
        for span in reversed(list(pieces_of(self._text, size * 2 // 3, piece.span))):
            self._waiting.insert(index, self._piece(span))
        return True


def _settled(
    wanted: Field, verdicts: dict[str, tuple[Any, float | None]], *, is_whole: bool
) -> Field:
    """Return the field with only the label that was judged for it.

    For an enum, a piece of a longer text may still answer null.
    """
    if wanted.name not in verdicts:
        return wanted
    label, _ = verdicts[wanted.name]
    may_be_null = not (is_whole or isinstance(label, bool))
    return replace(wanted, labels=[] if label is None else [label], may_be_null=may_be_null)


def _memos(pieces: list[_Piece]) -> dict[bytes, bytes]:
    return {piece.memo_key: piece.findings for piece in pieces if piece.memo_key and piece.findings}
