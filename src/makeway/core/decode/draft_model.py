"""Propose an answer's next tokens with a much smaller model, which makes steps of its own.

The draft model reads a stream's opening and its recent tokens, so a long prompt costs no more than
a short one. A stream has two slots in its pool. The first holds known tokens only, and the second
shares them and adds the guesses. No slot is ever cut in part, so any kind of memory will do.
"""

from bisect import bisect
from dataclasses import dataclass, field

from makeway.core.cost import CostModel, Work
from makeway.core.decode.proposal import GuessKind, Proposal
from makeway.core.lane_policy import LONGEST_STALL
from makeway.core.plan import Capabilities, Copy, Cut, Logits, Move, Plan, Span
from makeway.core.sequence import Sequence
from makeway.protocol.settings import DRAFT_CONTEXT, MOST_GUESSES

ANY_GUESS = GuessKind("draft model, any lead", 0.7)
"""This kind stands for a guess that the draft model has yet to make."""
_LEADS = (0.25, 0.5, 1, 1.5, 2.5, 4, 6)
"""Guesses are sorted into kinds at these leads of their token over the runner-up."""
_KINDS_BY_LEAD = [
    GuessKind("draft model", chance) for chance in (0.35, 0.42, 0.5, 0.62, 0.75, 0.87, 0.95, 0.98)
]
_OPENING, _RECENT = 16, 384
_SMALLEST_CHUNK = 16
_STEP_OVERHEAD = 0.0002
"""The engine spends these seconds around a step, which count where steps are short."""


@dataclass(slots=True)
class _Stream:
    slot: int
    """The guesses go into the slot after this one."""
    seen: int = 0
    """This many of the sequence's tokens were read, skipped, or put into `unread`."""
    length: int = 0
    unread: list[int] = field(default_factory=list)
    guesses: Proposal = Proposal("", ())  # noqa: RUF009


class DraftModelProposer:
    def __init__(self, capabilities: Capabilities) -> None:
        self._capabilities, self._cost = capabilities, CostModel(capabilities.times)
        self.most_streams = capabilities.slots // 2 if capabilities.can_batch else 1
        self.most_guesses = MOST_GUESSES if capabilities.can_share else 1
        self.start_over()

    def start_over(self) -> None:
        """Begin with an empty pool, as the runner has after a reset."""
        self._streams: dict[Sequence, _Stream] = {}
        self._moves: list[Move] = []
        self._step: list[tuple[Sequence, Span]] = []

    def propose(self, sequence: Sequence, length: int) -> Proposal | None:
        stream = self._streams.get(sequence)
        if not (stream and stream.guesses.tokens and stream.seen == len(sequence.tokens)):
            return None
        return Proposal(stream.guesses.tokens[:length], stream.guesses.kinds[:length])

    def forget(self, sequence: Sequence) -> None:
        if stream := self._streams.pop(sequence, None):
            self._empty(stream)

    def follow(self, sequences: list[Sequence]) -> None:
        """Take note of these sequences' new tokens. Other sequences give up their slots."""
        for other in [followed for followed in self._streams if followed not in sequences]:
            self.forget(other)
        for sequence in sequences:
            if sequence not in self._streams:
                taken = {stream.slot for stream in self._streams.values()}
                slot = min(set(range(0, self._capabilities.slots, 2)) - taken)
                self._streams[sequence] = _Stream(slot)
            self._catch_up(self._streams[sequence], sequence.tokens)

    def step_seconds(self) -> float:
        """Predict a step that adds a guess to each followed sequence."""
        return self._seconds(len(self._streams))

    def reading_seconds(self) -> float:
        """Predict the time that unread tokens add before the next guess."""
        tokens = sum(max(1, len(stream.unread)) for stream in self._streams.values())
        return self._seconds(tokens) - self.step_seconds()

    def plan(self) -> Plan:
        """Plan a step that reads a short chunk of unread tokens, or adds a guess to a stream."""
        chunk = max(_SMALLEST_CHUNK, self._cost.tokens_within(LONGEST_STALL, _RECENT))
        room = min(chunk, self._capabilities.step_tokens - len(self._streams))
        self._step = []
        for sequence, stream in self._streams.items():
            if not stream.unread:
                self._step.append((sequence, self._guessing_span(stream)))
            elif tokens := stream.unread[:room]:
                room -= len(tokens)
                outputs = 1 if len(tokens) == len(stream.unread) else 0
                self._step.append((sequence, Span(stream.slot, stream.length, tokens, outputs)))
        spans = [span for _, span in self._step]
        only_reads = all(self._streams[sequence].unread for sequence, _ in self._step)
        moves, self._moves = self._moves, []
        return Plan(moves, spans, abortable=only_reads and self._capabilities.can_abort)

    def commit(self, logits: Logits, seconds: float) -> bool:
        """Take in the step that was planned last. Return whether all tokens are read now."""
        spans, rows = [span for _, span in self._step], iter(logits)
        self._cost.learn(self._work(sum(len(span.tokens) for span in spans)), seconds)
        for sequence, span in self._step:
            stream = self._streams[sequence]
            if span.slot == stream.slot:
                stream.length += len(span.tokens)
                del stream.unread[: len(span.tokens)]
            if span.outputs:
                tokens, kinds = stream.guesses
                token, lead = sequence.output.guess(next(rows), len(tokens))
                kind = _KINDS_BY_LEAD[bisect(_LEADS, lead)]
                stream.guesses = Proposal(tokens + chr(token), (*kinds, kind))
        return not any(stream.unread for stream in self._streams.values())

    def _catch_up(self, stream: _Stream, tokens: list[int]) -> None:
        new = len(tokens) - stream.seen
        if not new:
            return
        unread = len(stream.unread) + new
        if unread > _OPENING + _RECENT or stream.length + unread > DRAFT_CONTEXT:
            self._empty(stream)
            # Models lean on their first tokens, and go astray without them.
            stream.unread = tokens[:_OPENING] + tokens[-_RECENT:]
        else:
            self._drop_guesses(stream)
            stream.unread += tokens[-new:]
        stream.seen = len(tokens)

    def _guessing_span(self, stream: _Stream) -> Span:
        guesses = stream.guesses.tokens
        if len(guesses) == 1:
            self._moves.append(Copy(stream.slot, stream.slot + 1, stream.length))
        return Span(stream.slot + 1, stream.length + len(guesses) - 1, [ord(guesses[-1])], 1)

    def _drop_guesses(self, stream: _Stream) -> None:
        if len(stream.guesses.tokens) > 1:
            self._moves.append(Cut(stream.slot + 1, 0))
        stream.guesses = Proposal("", ())

    def _empty(self, stream: _Stream) -> None:
        self._drop_guesses(stream)
        if stream.length:
            self._moves.append(Cut(stream.slot, 0))
        stream.length = 0

    def _seconds(self, tokens: int) -> float:
        return self._cost.predict(self._work(tokens)) + _STEP_OVERHEAD

    def _work(self, tokens: int) -> Work:
        streams = len(self._streams)
        cells = sum(stream.length for stream in self._streams.values())
        return Work(tokens, streams, cells, tokens * (cells + tokens / 2) / streams)


def is_from_draft_model(proposal: Proposal) -> bool:
    return proposal.kinds[0].source == _KINDS_BY_LEAD[0].source
