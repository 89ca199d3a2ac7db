"""One request as the scheduler sees it: its tokens, and how many of them are computed."""

from collections.abc import Callable
from dataclasses import dataclass, field

from makeway.core.cache_key import CacheKey, Extras
from makeway.core.output import OutputProcessor
from makeway.core.plan import ImageSpan
from makeway.protocol.request import Lane

NO_SLOT = -1
SHORT_GAP = 32


@dataclass(eq=False)
class SavedPart:
    """The state of the positions of `prefix` from `start` on, in host memory."""

    id: int
    start: int
    prefix: CacheKey
    users: int = 0

    @property
    def end(self) -> int:
        return len(self.prefix.tokens)


Saved = list[SavedPart]
"""Consecutive parts from position 0.

A sequence is saved in parts, split where others fork from it. So a shared prefix is stored
once, and only the parts that the pool lacks are loaded again.
"""


@dataclass(eq=False, slots=True)
class Sequence:
    id: str
    lane: Lane
    tokens: list[int]
    """The tokens known: the prompt, then the answer so far."""
    output: OutputProcessor
    checkpoints: set[int] = field(default_factory=set)
    """Lengths that others will want to share. Memory that can't be cut is snapshotted there."""
    key_extras: Extras = frozenset()
    again: "Callable[[], Sequence] | None" = None
    """Builds another try, for when the answer turns out to be invalid."""
    adapter: str | None = None
    images: tuple[ImageSpan, ...] = ()
    """In their order. Text follows the last."""
    cache_salt: str = ""

    computed: int = 0
    slot: int = NO_SLOT
    saved: Saved = field(default_factory=list)
    arrival: int = 0
    started: bool = False
    paused: bool = False
    suspect: bool = False
    """It was in a step that failed, so it runs alone until it has produced a token."""
    has_branched: bool = False
    """Its tokens are no longer its answer, but another label that is being scored."""
    cached_tokens: int = 0
    preemptions: int = 0

    @property
    def next_image(self) -> ImageSpan | None:
        return next((image for image in self.images if image.end > self.computed), None)

    @property
    def image(self) -> ImageSpan | None:
        """The image that the sequence has reached, if any."""
        image = self.next_image if self.images else None
        return image if image and image.start <= self.computed else None

    @property
    def key(self) -> CacheKey:
        return CacheKey(self.tokens, self.key_extras)

    @property
    def gap(self) -> int:
        return len(self.tokens) - self.computed

    @property
    def first_output(self) -> int:
        """The first position whose logits are needed. What precedes it may be reused."""
        return len(self.tokens) - 1 - self.output.unscored

    @property
    def streaming(self) -> bool:
        return self.output.count > 0 and self.gap <= SHORT_GAP

    @property
    def next_checkpoint(self) -> int:
        ahead = [length for length in self.checkpoints if length > self.computed]
        return min([len(self.tokens), *ahead])

    def pause(self) -> None:
        if not self.paused:
            self.paused = True
            self.preemptions += 1
