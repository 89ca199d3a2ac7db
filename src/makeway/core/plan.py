"""The interface between the scheduler and a model runner: plans go in, and outcomes come out.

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
    """Seconds for a step of one token, and for one of `many_tokens`, both at a sequence's start."""

    one: float = 0.01
    many: float = 0.04
    many_tokens: int = 16


@dataclass(frozen=True)
class Capabilities:
    """What a model's memory and its device allow, and what steps cost there."""

    cells: int
    """Tokens that the pool holds, counting shared ones once."""
    slots: int
    """Sequences that the pool holds, cached ones included."""
    step_tokens: int
    step_outputs: int
    cut_limit: int
    """The longest sequence that can be copied, saved or removed in part.

    A sliding window forgets what lies behind it, and a recurrent state can't go back at all.
    """
    can_abort: bool
    token_bytes: int
    state_bytes: int
    """What a saved sequence takes besides its tokens."""
    times: StepTimes = field(default_factory=StepTimes)
    can_share: bool = True
    """Whether slots can share cells. If not, the prefix cache lies in host memory."""
    can_save: bool = True
    """If not, a parked request is computed again."""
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
    """Append what was saved as `key` to a slot that ends where that starts."""

    key: int
    slot: int


@dataclass(frozen=True, slots=True)
class Forget:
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
    """Give what was saved as `key` with the outcome. A plan has at most one."""

    key: int


Move = Copy | Cut | Save | Load | Forget | Import | Export


@dataclass(frozen=True, eq=False)
class ImageSpan:
    """Placeholder tokens that stand for an image, or for one tile of it."""

    start: int
    end: int
    digest: bytes
    attends_both_ways: bool = False
    """Then one step must carry all of it."""
    source: Any = None
    """What the runner needs to encode it."""


@dataclass(slots=True)
class Span:
    slot: int
    start: int
    tokens: list[int]
    outputs: int
    """How many of the last tokens need logits."""
    image: ImageSpan | None = None
    """If it has no tokens, the step is spent on encoding this. An image has a step to itself."""
    embeddings: Embeddings | None = None
    """One for each token, in its place."""
    drafts: int = 0
    """So many of the last tokens are guesses, which may be taken back."""


@dataclass(slots=True)
class Plan:
    """Moves come first, and always happen. The spans are one step: all or nothing."""

    moves: list[Move] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)
    abortable: bool = False
    time_limit: float | None = None
    """Seconds after which it is to be aborted, because streams wait."""
    adapter: str | None = None
    encode_for: float | None = None
    """Seconds after which encoding pauses, as it does on an abort. The next step for the same image
    goes on from there, unless another image was encoded in between."""
    for_draft_model: "Plan | None" = None
    """A plan with a step of the draft model has nothing else, and gets that step's outcome."""


@dataclass(slots=True)
class Outcome:
    logits: Logits | None
    """A row for each output, in order, valid until the next step. `None` if no step was made."""
    seconds: float = 0.0
    """Of an aborted step too."""
    exported: memoryview | None = None
    encoded: Embeddings | MakewayError | None = None
    """Once an image's encoding has ended."""


class Runner(Protocol):
    @property
    def capabilities(self) -> Capabilities: ...

    def run(self, plan: Plan) -> Outcome: ...

    def set_abort(self, wanted: bool) -> None:
        """While set, abortable steps end at once. The only method for other threads."""

    def reset(self) -> None:
        """Empty the pool and forget all that was saved."""

    def close(self) -> None: ...
