"""Define the interface between the engine's loop and a model's scheduler.

Call `plan`, run the plan, and then call `commit`, or `recover` if the run failed. Add and remove
sequences only between such rounds. Chats come first, and batch work gets the steps that the lane
policy gives it.
"""

from abc import ABC, abstractmethod

from makeway.core.cost import CostModel
from makeway.core.kv.manager import KVCacheManager
from makeway.core.plan import Capabilities, Outcome, Plan
from makeway.core.sequence import Sequence
from makeway.core.token_budget import TokenBudget
from makeway.errors import MakewayError, ModelError
from makeway.protocol.backend import Stats
from makeway.protocol.request import LANES, Lane


class Scheduler(ABC):
    kv: KVCacheManager | None = None
    """The prefix cache, if the model keeps one."""

    def __init__(self, capabilities: Capabilities, batch_share: float) -> None:
        self._capabilities = capabilities
        self._cost = CostModel(capabilities.times)
        self._budget = TokenBudget(capabilities, batch_share, self._cost)
        self._lanes = self._budget.lanes
        self._waiting: dict[Lane, list[Sequence]] = {lane: [] for lane in LANES}
        self._running: dict[Lane, list[Sequence]] = {lane: [] for lane in LANES}
        self.step: list[Sequence] = []
        """The sequences in the latest plan."""

    @abstractmethod
    def plan(self, *, short: bool = False) -> Plan:
        """Plan the next step. With `short`, chats on another model are waiting for it to end."""

    @abstractmethod
    def commit(self, outcome: Outcome) -> list[Sequence]:
        """Return the sequences that have new output. Sequences that ended are removed."""

    @abstractmethod
    def remove(self, sequence: Sequence) -> None: ...

    def add(self, sequence: Sequence) -> None:
        if sequence.lane == "interactive":
            self.pause_batch()
        self._waiting[sequence.lane].append(sequence)

    def pause_batch(self) -> None:
        """Note that a chat has come, for this model or for another."""
        self._budget.note_chat()
        for sequence in self._running["batch"]:
            sequence.pause()

    def recover(self, error: Exception) -> list[Sequence]:
        """Have a failed step's sequences run again one by one. Return any that failed alone."""
        if len(self.step) == 1 and self.step[0].suspect:
            message = str(error) if isinstance(error, MakewayError) else repr(error)
            self.step[0].output.fail(ModelError(message))
            self.remove(self.step[0])
            return self.step
        for sequence in self.step:
            sequence.suspect = True
        return []

    @property
    def idle(self) -> bool:
        return not (any(map(self._has_work, LANES)) or (self.kv and self.kv.moves))

    def queued(self, lane: Lane) -> int:
        return len(self._waiting[lane])

    def stats(self) -> Stats:
        running = {lane: len(self._running[lane]) for lane in LANES}
        return Stats(running, {lane: self.queued(lane) for lane in LANES})

    def _has_work(self, lane: Lane) -> bool:
        return bool(self._running[lane] or self._waiting[lane])

    @property
    def _is_contended(self) -> bool:
        return all(map(self._has_work, LANES))
