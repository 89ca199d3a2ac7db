"""Define the interface between the scheduler and a runner: plans go in, and outcomes come out.

Both are plain data, so tests can put a scripted runner in llama.cpp's place.
"""

from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from makeway.errors import MakewayError

Logits = NDArray[np.float32]
Embeddings = NDArray[np.float32]
Undo = Literal["tokens", "span"] | None


@dataclass(frozen=True)
class StepTimes:
    """Holds the seconds for steps of one token and of `many_tokens`, at a sequence's start."""

    one: float = 0.01
    many: float = 0.04
    many_tokens: int = 16


@dataclass(frozen=True)
class Capabilities:
    """Says what a model's memory and its device allow, and what steps cost there."""

    cells: int
    """The number of tokens that the KV pool holds. Shared tokens count once."""
    slots: int
    """The number of sequences that the KV pool holds, including cached sequences."""
    step_tokens: int
    step_outputs: int
    cut_limit: int
    """The longest sequence that can be copied, saved or removed in part.

    A sliding window forgets what lies behind it, and a recurrent state can't go back at all.
    """
    can_abort: bool
    token_bytes: int
    state_bytes: int
    """The bytes that a saved sequence takes besides the bytes for its tokens."""
    times: StepTimes = field(default_factory=StepTimes)
    can_share: bool = True
    """Whether slots can share cells. If not, the prefix cache lies in host memory."""
    can_save: bool = True
    """Whether a slot can be saved to host memory. If not, a parked request is computed again."""
    can_batch: bool = True
    """Whether a step can carry more than one sequence."""
    undo: Undo = None
    """What can be cut off a slot just after a span with drafts, even past `cut_limit`.

    That is any number of the span's last tokens, only the whole span, or nothing.
    """
    draft_model: "Capabilities | None" = None

    def saved_bytes(self, tokens: int) -> int:
        return self.state_bytes + tokens * self.token_bytes

    @property
    def needs_snapshots(self) -> bool:
        return self.cut_limit < self.cells


@dataclass(frozen=True, slots=True)
class Copy:
    """Let the empty slot `target` share the first `length` cells of `source`."""

    source: int
    target: int
    length: int


@dataclass(frozen=True, slots=True)
class Cut:
    """Shorten a slot to `length` tokens."""

    slot: int
    length: int


@dataclass(frozen=True, slots=True)
class Save:
    """Copy a slot's positions from `start` up to `end` into host memory."""

    slot: int
    start: int
    end: int
    key: int


@dataclass(frozen=True, slots=True)
class Load:
    """Append the state saved as `key` to a slot, which must end where the state starts."""

    key: int
    slot: int


@dataclass(frozen=True, slots=True)
class Forget:
    """Free the state saved as `key`."""

    key: int


@dataclass(frozen=True, slots=True)
class Import:
    """Take a state from outside, as if it had been saved as `key`."""

    key: int
    start: int
    end: int
    state: bytearray


@dataclass(frozen=True, slots=True)
class Export:
    """Return the state saved as `key` in the outcome. A plan has at most one export."""

    key: int


Move = Copy | Cut | Save | Load | Forget | Import | Export


@dataclass(frozen=True, eq=False)
class ImageSpan:
    """Marks the placeholder tokens that stand for an image, or for one tile of an image."""

    start: int
    end: int
    digest: bytes
    attends_both_ways: bool = False
    """Whether the image's tokens also attend to later ones. If so, one step must carry them all."""
    source: Any = None
    """The data that the runner needs to encode the image."""


@dataclass(slots=True)
class Span:
    """Holds one sequence's tokens in a step, which follow the first `start` tokens of its slot."""

    slot: int
    start: int
    tokens: list[int]
    outputs: int
    """How many of the last tokens need logits."""
    image: ImageSpan | None = None
    """The image that the tokens belong to. An image has a step to itself.

    If the span has no tokens, the step is spent on encoding the image.
    """
    embeddings: Embeddings | None = None
    """An image's embeddings, which the model reads in place of the tokens."""
    drafts: int = 0
    """This many of the last tokens are guesses, which may be taken back."""


@dataclass(slots=True)
class Plan:
    """The moves run first, and always happen. The spans are one step, which is all or nothing."""

    moves: list[Move] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)
    abortable: bool = False
    time_limit: float | None = None
    """The step is aborted after this many seconds, because streams are waiting."""
    adapter: str | None = None
    encode_for: float | None = None
    """An image's encoding pauses after this many seconds, as it does on an abort.

    The next step for the same image goes on from there, unless another image was encoded in
    between.
    """
    for_draft_model: "Plan | None" = None
    """A plan with a step of the draft model has nothing else, and gets that step's outcome."""


@dataclass(slots=True)
class Outcome:
    logits: Logits | None
    """This has a row for each output, in order, and is valid until the next step.

    It is `None` if no step was completed.
    """
    seconds: float = 0.0
    """The time that the step took, even if it was aborted."""
    exported: memoryview | None = None
    encoded: Embeddings | MakewayError | None = None
    """An image's embeddings or its error, once its encoding has ended."""


class Runner(Protocol):
    @property
    def capabilities(self) -> Capabilities: ...

    def run(self, plan: Plan) -> Outcome: ...

    def set_abort(self, wanted: bool) -> None:
        """While this is set, abortable steps end at once. Other threads may call only this."""

    def reset(self) -> None:
        """Empty the pool and forget all that was saved."""

    def close(self) -> None: ...
