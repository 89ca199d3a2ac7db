"""Schedule an embedding model, with the same two lanes as a chat model.

A text is read whole in one step, and leaves nothing in the KV cache.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from makeway.core.cost import CostModel, Work
from makeway.core.output import OutputProcessor
from makeway.core.plan import Capabilities, Logits, Outcome, Plan, Span
from makeway.core.sequence import Sequence, blame
from makeway.core.token_budget import TokenBudget
from makeway.errors import ModelError, embedding_timeout
from makeway.protocol.backend import Stats
from makeway.protocol.events import Vectors
from makeway.protocol.guards import Guard
from makeway.protocol.request import LANES, Lane

_SCALES: dict[str, Callable[[Logits], Vectors]] = {
    "unit": Vectors.of,
    "none": Vectors,
    "sigmoid": lambda rows: Vectors((0.5 + 0.5 * np.tanh(rows / 2)).astype(np.float32)),
}


class EmbeddingOutputProcessor(OutputProcessor):
    def __init__(
        self,
        texts: list[list[int]],
        dimensions: int | None,
        timeout: float | None,
        scale: str = "unit",
    ) -> None:
        super().__init__(sum(map(len, texts)), timeout)
        self._missing = len(texts)
        self._dimensions, self._scale = dimensions, _SCALES[scale]

    def advance(self, rows: Logits) -> list[int]:
        rows = rows[:, : self._dimensions]
        if not np.isfinite(rows).all():
            self.fail(ModelError("The model gave vectors that are not numbers. Is it damaged?"))
            return []
        self._pieces.append(self._scale(rows))
        self._missing -= len(rows)
        if not self._missing:
            self.finish("stop")
        return []

    def cut_off(self, guard: Guard) -> None:
        self.fail(embedding_timeout())


@dataclass(eq=False, slots=True)
class EmbeddingSequence(Sequence):
    """Its `computed` counts texts."""

    texts: list[list[int]] = field(default_factory=list)


class EmbeddingScheduler:
    def __init__(self, capabilities: Capabilities, batch_share: float) -> None:
        self._capabilities = capabilities
        self._cost = CostModel(capabilities.times)
        self._budget = TokenBudget(capabilities, batch_share, self._cost)
        self._queues: dict[Lane, list[EmbeddingSequence]] = {lane: [] for lane in LANES}
        self._spans: list[Span] = []
        self._owners: list[EmbeddingSequence] = []
        """One for each span."""
        self.step: list[Sequence] = []
        self._plan = Plan()

    @property
    def idle(self) -> bool:
        return not any(self._queues.values())

    def queued(self, lane: Lane) -> int:
        return len(self._queues[lane])

    def add(self, sequence: Sequence) -> None:
        assert isinstance(sequence, EmbeddingSequence)
        if sequence.lane == "interactive":
            self.pause_batch()
        self._queues[sequence.lane].append(sequence)

    def pause_batch(self) -> None:
        self._budget.note_chat()
        for sequence in self._queues["batch"][:1]:
            sequence.pause()

    def remove(self, sequence: Sequence) -> None:
        assert isinstance(sequence, EmbeddingSequence)
        self._queues[sequence.lane].remove(sequence)

    def plan(self, *, short: bool = False) -> Plan:
        urgent, patient = self._queues["interactive"], self._queues["batch"]
        its_turn = bool(patient) and (
            self._budget.turn_is_owed or (bool(urgent) and self._budget.turn_is_due)
        )
        queue = patient if its_turn or not urgent else urgent
        size = self._budget.turn if short or its_turn else self._budget.batch_step
        self._fill(queue, size(0) if queue is patient or short else self._budget.full_step(0))
        self.step, self._plan = list(dict.fromkeys(self._owners)), Plan(spans=self._spans)
        if queue is patient:
            self._budget.protect(self._plan, holds_streams=short or bool(urgent))
        return self._plan

    def commit(self, outcome: Outcome) -> list[Sequence]:
        contended = all(self._queues.values())
        if outcome.logits is None:
            if self._spans:
                self._budget.account_abort(self._plan, outcome.seconds, contended=contended)
            return []
        tokens, urgent = sum(len(s.tokens) for s in self._spans), self.step[0].lane != "batch"
        self._cost.learn(Work(tokens), outcome.seconds)
        self._budget.account(outcome.seconds, chats=urgent, batch=not urgent, contended=contended)
        row = 0
        for sequence, spans in groupby(self._owners):
            count = len(list(spans))
            sequence.output.advance(outcome.logits[row : row + count])
            sequence.computed += count
            sequence.started, sequence.paused, sequence.suspect = True, False, False
            row += count
            if sequence.output.finished:
                self.remove(sequence)
        return self.step

    def recover(self, error: Exception) -> list[Sequence]:
        failed = blame(self.step, error)
        for sequence in failed:
            self.remove(sequence)
        return failed

    def stats(self) -> Stats:
        running = {lane: sum(c.started for c in queue) for lane, queue in self._queues.items()}
        return Stats(running, {lane: self.queued(lane) - running[lane] for lane in LANES})

    def _fill(self, queue: list[EmbeddingSequence], room: int) -> None:
        """Take whole texts in their order, and at least one."""
        self._spans, self._owners = [], []
        for sequence in queue[:1] if queue and queue[0].suspect else queue:
            for index in range(sequence.computed, len(sequence.texts)):
                room -= len(sequence.texts[index])
                if self._spans and (room < 0 or len(self._spans) == self._capabilities.slots):
                    return
                self._spans.append(Span(len(self._spans), 0, sequence.texts[index], 1))
                self._owners.append(sequence)
