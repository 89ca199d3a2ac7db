"""Give models time slices of one step each, while more than one model has work.

Only one model computes at a time, because two teams of threads on the same cores slow each other
many times over. A chat on one model has right of way over batch work on another.
"""

import threading
import time
from contextlib import suppress

from makeway.core.lane_policy import LanePolicy
from makeway.errors import MakewayError
from makeway.protocol.request import Request
from makeway.workers.child import ChildWorker
from makeway.workers.supervisor import ActiveRequest, Supervisor

_EMPTY_STEP = 0.001
_LONGEST_WAIT = 5.0
"""A time slice is awaited for at most this many seconds, so that a hung model can't stop others."""


class TimeSlicer:
    def __init__(self, models: list[Supervisor[ChildWorker]], batch_share: float) -> None:
        self._models = models
        self._share = batch_share
        self._lanes = LanePolicy(batch_share)
        self._last_slice: dict[ChildWorker, float] = {}
        self._waited_for: set[ChildWorker] = set()
        self._stepping_batch: ChildWorker | None = None
        self._aborting = threading.Lock()
        self._wake = threading.Event()
        self._closed = False
        threading.Thread(target=self._main, name="makeway-slices", daemon=True).start()

    def on_request(self, request: Request) -> None:
        if len(self._models) > 1:
            self._wake.set()
            with self._aborting:
                if request.lane == "interactive":
                    self._lanes.note_chat()
                    if self._stepping_batch:
                        self._stepping_batch.hold(True)  # Aborts the step.

    def close(self) -> None:
        self._closed = True
        self._wake.set()

    def _main(self) -> None:
        while self._wake.wait() and not self._closed:
            self._wake.clear()
            held: set[ChildWorker] = set()
            while len(busy := self._busy()) > 1:
                for child in busy.keys() - held:
                    child.hold(True)
                    held.add(child)
                self._give_slice(busy)
            for child in held:
                child.hold(False)
            self._lanes, self._last_slice = LanePolicy(self._share), {}

    def _busy(self) -> dict[ChildWorker, list[ActiveRequest]]:
        """Return the workers that have work, each with its interactive requests."""
        requests = {model.process: list(model.requests.values()) for model in self._models}
        return {
            child: [active for active in active_requests if active.request.lane == "interactive"]
            for child, active_requests in requests.items()
            if child and active_requests and child not in self._waited_for
        }

    def _give_slice(self, busy: dict[ChildWorker, list[ActiveRequest]]) -> None:
        chatting = [child for child in busy if busy[child]]
        others = [child for child in busy if not busy[child]]
        streaming = all(active.answering for chats in busy.values() for active in chats)
        is_owed = bool(others) and self._lanes.batch_step_is_owed
        for_batch = not chatting or (
            bool(others) and self._lanes.gives_batch_step(all_chats_stream=streaming)
        )
        child = min(others if for_batch else chatting, key=lambda c: self._last_slice.get(c, 0))
        self._stepping_batch = child if for_batch and not is_owed else None
        self._last_slice[child] = started = time.perf_counter()
        completed = self._step(child, short=bool(chatting) and not is_owed)
        with self._aborting:  # Otherwise a late abort could hold a model that is free again.
            self._stepping_batch = None
        seconds, contended = time.perf_counter() - started, bool(chatting and others)
        if completed or is_owed or not for_batch:
            self._lanes.note_step(
                seconds, chats=not for_batch, batch=for_batch, contended=contended
            )
        elif seconds < _EMPTY_STEP:
            self._lanes.note_batch_step(seconds, contended=contended)
        else:
            self._lanes.note_abort(seconds, contended=contended)
        if seconds < _EMPTY_STEP:  # The model's request is still being prepared.
            time.sleep(_EMPTY_STEP)

    def _step(self, child: ChildWorker, *, short: bool) -> bool:
        with suppress(MakewayError):
            time_slice = child.take_time_slice(short)
            try:
                return bool(time_slice.result(_LONGEST_WAIT))
            except TimeoutError:
                self._waited_for.add(child)
                time_slice.add_done_callback(lambda _: self._rejoin(child))
        return False

    def _rejoin(self, child: ChildWorker) -> None:
        self._waited_for.discard(child)
        self._wake.set()
