"""Decide when batch requests may go to vLLM.

vLLM never displaces running work, so batch requests wait here, and leave room for chats.
"""

from collections import OrderedDict

from makeway.protocol.request import LANES, Lane

KV_FOR_BATCH = 0.75
"""No batch request starts beyond this part of vLLM's KV cache."""


class BatchAdmission:
    """Tracks requests by their ids, and does no I/O."""

    def __init__(self, slots: int, kv_tokens: int, batch_share: float) -> None:
        self._slots, self._kv_tokens, self._share = slots, kv_tokens, batch_share
        self.waiting: OrderedDict[str, int] = OrderedDict()
        """The waiting batch requests, each with an estimate of its prompt's tokens."""
        self.running: dict[Lane, set[str]] = {lane: set() for lane in LANES}
        self._unanswered: set[str] = set()
        self._uncounted: dict[str, int] = {}
        """The tokens of sent requests that may be missing from the last reading of the KV cache."""
        self.kv_in_use = 0

    def add(self, key: str, lane: Lane, tokens: int) -> None:
        if lane == "batch":
            self.waiting[key] = tokens
        else:
            self._run(key, lane, tokens)

    def answered(self, key: str) -> None:
        self._unanswered.discard(key)

    def remove(self, key: str) -> None:
        self.waiting.pop(key, None)
        self._uncounted.pop(key, None)
        for keys in (self._unanswered, *self.running.values()):
            keys.discard(key)

    def note_kv_usage(self, share_in_use: float) -> None:
        self.kv_in_use = int(share_in_use * self._kv_tokens)
        self._uncounted = {k: n for k, n in self._uncounted.items() if k in self._unanswered}

    def release(self) -> list[str]:
        """Mark the batch requests that may be sent now as running, and return them in order."""
        released = []
        while self.waiting and self._has_room(next(iter(self.waiting.values()))):
            key, tokens = self.waiting.popitem(last=False)
            self._run(key, "batch", tokens)
            released.append(key)
        return released

    def _has_room(self, tokens: int) -> bool:
        chats, batch = self.running["interactive"], self.running["batch"]
        if chats and not self._share:
            return False
        if not batch:  # One batch request may always run, so that batch work can't starve.
            return True
        taken = self.kv_in_use + sum(self._uncounted.values()) + tokens
        return (
            len(batch) < self._slots
            and chats.isdisjoint(self._unanswered)
            and (not self._kv_tokens or taken <= KV_FOR_BATCH * self._kv_tokens)
        )

    def _run(self, key: str, lane: Lane, tokens: int) -> None:
        self.running[lane].add(key)
        self._unanswered.add(key)
        self._uncounted[key] = tokens
