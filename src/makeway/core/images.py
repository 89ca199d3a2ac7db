"""Schedule the images of sequences: encode each image, and then give the model its embeddings.

An image has steps to itself. The encoder holds only one unfinished image, so a chat's image
discards the work done on a batch request's image. That is called a setback, and setbacks are
limited.
"""

from makeway.core.cost import CostModel, Work
from makeway.core.lane_policy import LONGEST_STALL
from makeway.core.plan import Embeddings, ImageSpan, Outcome, Plan, Span
from makeway.core.sequence import NO_SLOT, Sequence
from makeway.core.step import Step
from makeway.core.token_budget import LONG_STEP, TokenBudget
from makeway.errors import MakewayError

MOST_SETBACKS = 20
"""After this many setbacks a chat's image waits instead. That leaves 19 of 20 chats untouched."""
_LEAST_ENCODING = 0.005
"""An encoding step that was paused within this many seconds made no progress."""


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
        if image and image.attends_both_ways and not self._needs_encoder(sequence):
            return image.end - image.start
        return 0

    def note_batch_requests(self, batch: list[Sequence]) -> None:
        """Tell the lane policy how long the largest indivisible image of these requests takes."""
        tokens = max(map(self.indivisible_tokens, batch), default=0) if self._encoded else 0
        self._lanes.indivisible_seconds = self._cost.predict(Work(tokens)) if tokens else 0.0

    def step(self, sequences: list[Sequence], resumed: Sequence | None, tokens: int) -> Step:
        """Return a step for one sequence's image: up to `tokens` of it, or none to encode it."""
        # An image that is already encoded holds memory, so it goes first.
        sequence = min(
            sequences, key=lambda other: (other is not resumed, self._needs_encoder(other))
        )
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
        """Set when encoding pauses. That loses nothing, so a chat may abort it on any model."""
        is_owed = sequence.lane == "batch" and self._lanes.batch_step_is_owed
        plan.abortable = not is_owed
        plan.encode_for = LONGEST_STALL if others_wait or is_owed else LONG_STEP

    def commit_encoding(self, sequence: Sequence, outcome: Outcome, *, contended: bool) -> None:
        """Take in an encoding step's outcome. An image that can't be encoded fails its sequence."""
        is_batch, seconds, result = sequence.lane == "batch", outcome.seconds, outcome.encoded
        if is_batch and seconds < _LEAST_ENCODING:
            self._lanes.note_batch_step(seconds, contended=contended)
        else:
            self._budget.account(seconds, chats=not is_batch, batch=is_batch, contended=contended)
        if self._holder not in (None, sequence):
            self._setbacks += 1
        elif is_batch and result is not None:
            self._setbacks = 0
        self._unfinished = sequence if result is None else None
        if isinstance(result, MakewayError):
            sequence.output.fail(result)
        elif result is not None and sequence.image:
            self._encoded[sequence] = sequence.image, result

    def forget(self, sequence: Sequence) -> None:
        """Drop a sequence's image, once the sequence has ended or the model has read the image."""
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
