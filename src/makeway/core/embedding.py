"""Schedule an embedding model, with the same two lanes as a chat model.

A text is read whole in one step, and leaves nothing in the KV cache.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from makeway.core.cost import Work
from makeway.core.output import OutputProcessor
from makeway.core.plan import Capabilities, Logits, Outcome, Plan, Span
from makeway.core.scheduler import Scheduler
from makeway.core.sequence import Sequence
from makeway.errors import ModelError, embedding_timeout
from makeway.protocol.events import Vectors
from makeway.protocol.guards import Guard
from makeway.protocol.request import Lane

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
    """Holds a request's texts. Here `computed` counts texts, not tokens."""

    texts: list[list[int]] = field(default_factory=list)


class EmbeddingScheduler(Scheduler):
    def __init__(self, capabilities: Capabilities, batch_share: float) -> None:
        super().__init__(capabilities, batch_share)
        self._plan = Plan()
        self._owners: list[Sequence] = []
        """The sequence of each span."""

    def remove(self, sequence: Sequence) -> None:
        queues = self._running if sequence.started else self._waiting
        queues[sequence.lane].remove(sequence)

    def plan(self, *, short: bool = False) -> Plan:
        chats_wait = self._has_work("interactive")
        batch_is_due = self._has_work("batch") and self._lanes.gives_batch_step(
            all_chats_stream=chats_wait
        )
        if chats_wait and not batch_is_due:
            size = self._budget.batch_step if short else self._budget.full_step
            self._fill("interactive", size(0))
        else:
            is_between_chats = short or batch_is_due
            size = self._budget.batch_step if is_between_chats else self._budget.step_without_chats
            self._fill("batch", size(0))
            self._budget.protect(self._plan, holds_streams=short or chats_wait)
        self.step = list(dict.fromkeys(self._owners))
        return self._plan

    def commit(self, outcome: Outcome) -> list[Sequence]:
        contended = self._is_contended
        if outcome.logits is None:
            if self.step:
                self._budget.account_abort(self._plan, outcome.seconds, contended=contended)
            return []
        is_batch, row = self.step[0].lane == "batch", 0
        self._cost.learn(Work(sum(len(span.tokens) for span in self._plan.spans)), outcome.seconds)
        self._budget.account(
            outcome.seconds, chats=not is_batch, batch=is_batch, contended=contended
        )
        for sequence, spans in groupby(self._owners):
            count = len(list(spans))
            sequence.output.advance(outcome.logits[row : row + count])
            sequence.computed += count
            if not sequence.started:
                self._waiting[sequence.lane].remove(sequence)
                self._running[sequence.lane].append(sequence)
            sequence.started, sequence.paused, sequence.suspect = True, False, False
            row += count
            if sequence.output.finished:
                self.remove(sequence)
        return self.step

    def _fill(self, lane: Lane, room: int) -> None:
        """Plan a step of whole texts in order: up to `room` tokens, but at least one text."""
        self._plan, self._owners = Plan(), []
        queue, spans = self._running[lane] + self._waiting[lane], self._plan.spans
        if queue and queue[0].suspect:
            queue = queue[:1]
        for sequence in queue:
            assert isinstance(sequence, EmbeddingSequence)
            for index in range(sequence.computed, len(sequence.texts)):
                room -= len(sequence.texts[index])
                if spans and (room < 0 or len(spans) == self._capabilities.slots):
                    return
                spans.append(Span(len(spans), 0, sequence.texts[index], 1))
                self._owners.append(sequence)
