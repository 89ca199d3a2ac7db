"""Have the model read one row's text, a few pieces at a time.

The findings of each piece of a long text are kept as a memo, so a kill in the middle of a document
loses only the pieces in flight.
"""

import json
from collections import deque
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice

from makeway.errors import ContextLengthError
from makeway.extraction.fields import Field
from makeway.extraction.grammar import answer_grammar
from makeway.extraction.merging import Merger
from makeway.extraction.pieces import LARGEST, SMALLEST, pieces_of
from makeway.extraction.reply import findings_of
from makeway.extraction.runs import Runs, Span
from makeway.jobs.options import Example
from makeway.jobs.store.memos import Memos, memo_key
from makeway.jobs.tasks.base import Attempt
from makeway.jobs.tasks.generate import cut_off
from makeway.jobs.tasks.run import Run
from makeway.protocol import Json
from makeway.protocol.answer import Answer
from makeway.protocol.constraint import Constraint
from makeway.protocol.conversation import Conversation, Message
from makeway.protocol.request import Request, Sampling

_PIECES_AT_ONCE = 4
_TEMPLATE_TOKENS = 100
"""A chat template adds fewer tokens than this for each message."""
_GREEDY = Sampling(temperature=0, repetition_penalty=1, frequency_penalty=0, presence_penalty=0)
"""A penalty from the model's own settings would count against every quote."""


@dataclass
class _Piece:
    runs: Runs
    fields: list[Field]
    memo_key: bytes | None
    findings: Json | None = None
    memo: bytes = b""
    request: Request | None = None
    answer: Answer = field(default_factory=Answer)


class RowReading:
    def __init__(self, fields: list[Field], text: str, examples: list[Example], run: Run) -> None:
        self._fields, self._text, self._examples, self._run = fields, text, examples, run
        self._earlier = [Message(role="system", content=run.job.wording.instructions[0])]
        for shown, answer in examples:
            self._earlier.append(self._message(shown))
            self._earlier.append(Message(role="assistant", content=answer))
        self._merger, self._waiting = Merger(fields, text), deque[Span]()
        self._uncut = pieces_of(text, self._piece_size())

    def _piece_size(self) -> int:
        """Half of the context that the instruction and the examples leave is for the answer."""
        ctx = self._run.backend.info.ctx
        at_most = sum(_size(each.content or "") + _TEMPLATE_TOKENS for each in self._earlier)
        at_most += _size(self._message("").content or "") + _TEMPLATE_TOKENS
        if at_most + 2 * min(LARGEST, _size(self._text[:LARGEST])) <= ctx:
            return LARGEST
        room = ctx - len(self._run.backend.tokenize(self._request("...")))
        if room // 2 < min(SMALLEST, _size(self._text[:SMALLEST])):
            raise ContextLengthError(
                f"The schema and the examples leave {max(0, room)} of the context's {ctx} tokens, "
                "which is too little for the text and its answer."
            )
        return min(LARGEST, room // 2)

    def next_attempt(self) -> Attempt:
        self._waiting += islice(self._uncut, max(0, _PIECES_AT_ONCE - len(self._waiting)))
        pieces = list(map(self._piece, islice(self._waiting, _PIECES_AT_ONCE)))
        requests = [piece.request for piece in pieces if piece.request]
        answers = [piece.answer for piece in pieces if piece.request]
        return Attempt(requests, answers, partial(self._go_on, pieces), partial(_memos, pieces))

    def _piece(self, span: Span) -> _Piece:
        job, text = self._run.job, self._text[span.start : span.end]
        is_whole = len(text) == len(self._text)
        fields = self._fields if is_whole else [each.optional() for each in self._fields]
        piece = _Piece(Runs(self._text, span), fields, None)
        if job.embedder or not is_whole:  # Other results are reused as a whole.
            asked = job.wording.digest, repr(fields), self._examples
            piece.memo_key = key = memo_key(job.model, asked, span.start, text)
            if known := Memos(self._run.store, job).find([key]):
                return replace(piece, findings=json.loads(known[key]))
        constraint = Constraint("grammar", answer_grammar(fields, piece.runs))
        return replace(piece, request=replace(self._request(text), constraint=constraint))

    def _message(self, text: str) -> Message:
        """The line ends of the system that saved the file must not change the answer."""
        lines = text.strip().splitlines()
        return Message(role="user", content=self._run.job.wording.reworded("\n".join(lines)))

    def _request(self, text: str) -> Request:
        messages = [*self._earlier, self._message(text)]
        chat = Conversation(messages, reasoning_effort="none")
        return Request(chat, _GREEDY, "batch", logprobs=0, scores_forced=False, streamed=False)

    def _go_on(self, pieces: list[_Piece]) -> Json | Attempt:
        """A piece whose answer is too long for the context is read again in smaller pieces."""
        for piece in pieces:
            span = self._waiting.popleft()
            if piece.request and (failure := cut_off(piece.request, piece.answer)):
                if (size := _size(self._text[span.start : span.end])) <= SMALLEST:
                    return failure | {"code": ContextLengthError.code}
                self._waiting.extendleft(reversed([*pieces_of(self._text, size * 2 // 3, span)]))
                break
            if piece.findings is None:
                piece.findings = findings_of(piece.fields, piece.runs, piece.answer)
            piece.memo = json.dumps(piece.findings).encode()
            self._merger.add(span, piece.findings)
        self._waiting += islice(self._uncut, 1)
        return self.next_attempt() if self._waiting else {"findings": self._merger.findings}


def _memos(pieces: list[_Piece]) -> dict[bytes, bytes]:
    return {each.memo_key: each.memo for each in pieces if each.memo_key and each.memo}


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))
