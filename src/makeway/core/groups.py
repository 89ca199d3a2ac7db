"""Choose which of a lane's sequences share the next step, and whose image is encoded.

A step has one adapter, and either text or one image. Such groups take turns. The encoder holds one
unfinished image, so a chat's image costs a batch row what was done of its own, but not for ever.
"""

from itertools import count

from makeway.core.sequence import Sequence

MOST_SETBACKS = 20
"""After so many, a chat's image waits for the row's. That leaves 19 of 20 chats untouched."""


class Groups:
    def __init__(self) -> None:
        self._turns = count()
        self._served: dict[object, int] = {}
        self._encoding: Sequence | None = None
        self._setbacks = 0

    def choose(self, sequences: list[Sequence], resumed: Sequence | None) -> list[Sequence]:
        """The group that has waited longest, in the order given. It is empty if none can run."""
        groups: dict[object, list[Sequence]] = {}
        for sequence in filter(self._can_run, sequences):
            groups.setdefault(_group_of(sequence), []).append(sequence)
        if not groups:
            return []
        name = min(groups, key=lambda g: (resumed not in groups[g], self._served.get(g, -1)))
        self._served[name], group = next(self._turns), groups[name]
        if not group[0].image:
            return group
        # What is encoded already holds memory, so that goes first.
        first = min(group, key=lambda each: (each is not resumed, each.embeddings is None))
        return [self._holder if self._must_wait(first) and self._holder else first]

    def note_encoding(self, sequence: Sequence, *, ended: bool) -> None:
        holder, self._encoding = self._holder, None if ended else sequence
        if holder and holder is not sequence:
            self._setbacks += 1
        elif ended and sequence.lane == "batch":
            self._setbacks = 0

    def forget(self, sequence: Sequence) -> None:
        if self._encoding is sequence:
            self._encoding = None

    @property
    def _holder(self) -> Sequence | None:
        """Whose image is half encoded. One that was parked meanwhile has lost its place."""
        held = self._encoding
        return held if held and held.slot >= 0 and _needs_encoder(held) else None

    def _can_run(self, sequence: Sequence) -> bool:
        return sequence.lane == "interactive" or not self._must_wait(sequence)

    def _must_wait(self, sequence: Sequence) -> bool:
        holder = self._holder
        if not holder or holder is sequence or not _needs_encoder(sequence):
            return False
        outranks = (sequence.lane, holder.lane) == ("interactive", "batch")
        return not outranks or self._setbacks >= MOST_SETBACKS


def _needs_encoder(sequence: Sequence) -> bool:
    return sequence.image is not None and sequence.embeddings is None


def _group_of(sequence: Sequence) -> object:
    return sequence.lane if sequence.image else (sequence.lane, sequence.adapter)
