"""Work out the size of a model's KV pool and recurrent states, for one way of keeping them."""

from bisect import bisect_right
from dataclasses import dataclass

from makeway.models.footprint import Footprint, Layer
from makeway.protocol.settings import STEP_TOKENS


@dataclass(frozen=True)
class Cache:
    """The sizes of one way to keep a model's keys, values and states."""

    model: Footprint
    share: float
    """Of the size in F16."""
    slots: int
    small_window: bool
    backups: int = 0

    def size(self, pool: int, layers: list[Layer] | None = None) -> int:
        layers, sequences = layers or self.model.layers, self.slots + 1
        copies = sequences if self.model.pool_for_each_slot else 1
        window = self.model.window * sequences // copies + STEP_TOKENS
        unkept = max(0, pool - -(-window // 256) * 256) * self.small_window
        cells = sum(pool * each.token_bytes - unkept * each.window_bytes for each in layers)
        # Wherever states can be shared, one backup is kept for undoing drafts.
        states = sequences + (0 if self.small_window else max(1, self.backups))
        return int(self.share * copies * cells) + states * sum(n.state_bytes for n in layers)

    def largest_pool(self, size: float) -> int:
        return 256 * bisect_right(range(256, 2**24, 256), size, key=self.size)
