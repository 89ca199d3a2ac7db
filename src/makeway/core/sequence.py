"""Define a request as the scheduler sees it: its tokens, and how many of them are computed."""

from collections.abc import Callable
from dataclasses import dataclass, field

from makeway.core.cache_key import CacheKey, Extras
from makeway.core.output import OutputProcessor
from makeway.core.plan import ImageSpan
from makeway.protocol.request import Lane

NO_SLOT = -1
SHORT_GAP = 32
"""A sequence that has begun its answer counts as a stream while its gap is at most this long."""


@dataclass(eq=False)
class SavedPart:
    """Stands for the state in host memory of the positions of `prefix` from `start` on."""

    id: int
    start: int
    prefix: CacheKey
    users: int = 0

    @property
    def end(self) -> int:
        return len(self.prefix.tokens)


Saved = list[SavedPart]
"""A saved sequence consists of consecutive parts from position 0.

It is split where other sequences fork from it. So a shared prefix is stored once, and only the
parts that the pool lacks are loaded again.
"""


@dataclass(eq=False, slots=True)
class Sequence:
    id: str
    lane: Lane
    tokens: list[int]
    """The known tokens: the prompt, and then the answer so far."""
    output: OutputProcessor
    checkpoints: set[int] = field(default_factory=set)
    """Other sequences will want prefixes of these lengths.

    If the model's memory can't be cut, a snapshot is taken at each of them.
    """
    key_extras: Extras = frozenset()
    again: "Callable[[], Sequence] | None" = None
    """This builds the sequence for another try, if the answer proves invalid."""
    adapter: str | None = None
    images: tuple[ImageSpan, ...] = ()
    """The prompt's images, in order. Text follows the last image."""
    cache_salt: str = ""

    computed: int = 0
    """This many of the known tokens have their cells in the KV pool."""
    slot: int = NO_SLOT
    saved: Saved = field(default_factory=list)
    arrival: int = 0
    started: bool = False
    paused: bool = False
    suspect: bool = False
    """Whether the sequence was in a failed step. It then runs alone until it produces a token."""
    has_branched: bool = False
    """Whether `tokens` no longer has the answer, but another label that is being scored."""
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
        """The number of tokens that are known but not yet computed."""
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
