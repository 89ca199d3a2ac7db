"""Schedule the images of sequences: encode each one, and then give the model its embeddings.

An image has steps to itself. The encoder holds one unfinished image, so a chat's image costs a
batch row what was done of the row's own image, but only so often.
"""

from makeway.core.cost import CostModel, Work
from makeway.core.lane_policy import LONGEST_STALL
from makeway.core.plan import Embeddings, ImageSpan, Outcome, Plan, Span
from makeway.core.sequence import NO_SLOT, Sequence
from makeway.core.step import Step
from makeway.core.token_budget import LONG_STEP, TokenBudget
from makeway.errors import MakewayError

MOST_SETBACKS = 20
"""After so many, a chat's image waits for the row's. That leaves 19 of 20 chats untouched."""
_LEAST_ENCODING = 0.005
"""A step that was paused within these seconds got nowhere."""


class ImageSteps:
    def __init__(self, budget: TokenBudget, cost: CostModel) -> None:
        self._budget, self._lanes, self._cost = budget, budget.lanes, cost
        self._encoded: dict[Sequence, tuple[ImageSpan, Embeddings]] = {}
        self._unfinished: Sequence | None = None
        self._setbacks = 0

    def can_run(self, sequence: Sequence) -> bool:
        return sequence.lane == "interactive" or not self._must_wait(sequence)

    def indivisible_tokens(self, sequence: Sequence) -> int:
        """Count the tokens of an encoded image that can't be spread over several steps."""
        image = sequence.image
        is_whole = image and image.attends_both_ways and not self._needs_encoder(sequence)
        return image.end - image.start if image and is_whole else 0

    def note_rows(self, rows: list[Sequence]) -> None:
        tokens = max(map(self.indivisible_tokens, rows), default=0) if self._encoded else 0
        self._lanes.indivisible_seconds = self._cost.predict(Work(tokens)) if tokens else 0.0

    def step(self, sequences: list[Sequence], resumed: Sequence | None, tokens: int) -> Step:
        """Return a step for one sequence's image: up to `tokens` of it, or none to encode it."""
        # What is encoded already holds memory, so that goes first.
        sequence = min(sequences, key=lambda each: (each is not resumed, self._needs_encoder(each)))
        if self._must_wait(sequence) and self._holder:
            sequence = self._holder
        image, start = sequence.image, sequence.computed
        assert image
        span = Span(sequence.slot, start, [], 0, image)
        if not self._needs_encoder(sequence):
            end = image.end if image.attends_both_ways else min(start + tokens, image.end)
            span.tokens = sequence.tokens[start:end]
            span.embeddings = self._encoded[sequence][1][start - image.start : end - image.start]
        return Step([sequence], [span], len(span.tokens))

    def time_encoding(self, plan: Plan, sequence: Sequence, *, others_wait: bool) -> None:
        """A pause loses nothing, so a chat may cut encoding short on any model's memory."""
        is_owed = sequence.lane == "batch" and self._lanes.turn_is_owed
        plan.abortable = not is_owed
        plan.encode_for = LONGEST_STALL if others_wait or is_owed else LONG_STEP

    def commit_encoding(self, sequence: Sequence, outcome: Outcome, *, contended: bool) -> None:
        """An image that can't be encoded fails its sequence."""
        is_row, seconds, result = sequence.lane == "batch", outcome.seconds, outcome.encoded
        if is_row and seconds < _LEAST_ENCODING:
            self._lanes.note_turn(seconds, contended=contended)
        else:
            self._budget.account(seconds, chats=not is_row, batch=is_row, contended=contended)
        if self._holder not in (None, sequence):
            self._setbacks += 1
        elif is_row and result is not None:
            self._setbacks = 0
        self._unfinished = sequence if result is None else None
        if isinstance(result, MakewayError):
            sequence.output.fail(result)
        elif result is not None and sequence.image:
            self._encoded[sequence] = sequence.image, result

    def forget(self, sequence: Sequence) -> None:
        """The sequence has ended, or the model has read its image."""
        self._encoded.pop(sequence, None)
        if self._unfinished is sequence:
            self._unfinished = None

    def _needs_encoder(self, sequence: Sequence) -> bool:
        encoded, _ = self._encoded.get(sequence, (None, None))
        return sequence.image not in (None, encoded)

    @property
    def _holder(self) -> Sequence | None:
        """The sequence whose image is half encoded, unless that sequence was parked meanwhile."""
        held = self._unfinished
        return held if held and held.slot != NO_SLOT and self._needs_encoder(held) else None

    def _must_wait(self, sequence: Sequence) -> bool:
        holder = self._holder
        if not holder or holder is sequence or not self._needs_encoder(sequence):
            return False
        outranks = (sequence.lane, holder.lane) == ("interactive", "batch")
        return not outranks or self._setbacks >= MOST_SETBACKS
