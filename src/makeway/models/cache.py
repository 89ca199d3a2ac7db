"""Work out the size of a model's KV pool and recurrent states, for one way of keeping them."""

from bisect import bisect_right
from dataclasses import dataclass

from makeway.models.footprint import Footprint, Layer
from makeway.protocol.settings import STEP_TOKENS

_POOL_UNIT = 256
"""Pools and sliding windows are sized in multiples of this many tokens."""


@dataclass(frozen=True)
class Cache:
    """One way to keep a model's keys, values and recurrent states, and the memory that it takes."""

    model: Footprint
    share: float
    """The size of the KV pool's data type, as a share of its size in F16."""
    slots: int
    small_window: bool
    """Whether layers with a sliding window keep only that window for each slot."""
    backups: int = 0

    def size(self, pool: int, layers: list[Layer] | None = None) -> int:
        """Return the bytes for a pool of `pool` tokens and the states, in `layers` or in all."""
        layers, sequences = layers or self.model.layers, self.slots + 1
        copies = sequences if self.model.pool_for_each_slot else 1
        window = self.model.window * sequences // copies + STEP_TOKENS
        padded_window = (window + _POOL_UNIT - 1) // _POOL_UNIT * _POOL_UNIT
        unkept = max(0, pool - padded_window) if self.small_window else 0
        cells = sum(pool * layer.token_bytes - unkept * layer.window_bytes for layer in layers)
        # Wherever states can be shared, one backup is kept for undoing drafts.
        states = sequences + (0 if self.small_window else max(1, self.backups))
        return int(self.share * copies * cells) + states * sum(
            layer.state_bytes for layer in layers
        )

    def largest_pool(self, size: float) -> int:
        """Return the tokens of the largest KV pool that fits in `size` bytes."""
        return _POOL_UNIT * bisect_right(range(_POOL_UNIT, 2**24, _POOL_UNIT), size, key=self.size)
