"""Share requests out among replicas, and move a request when its replica is lost.

Requests with the same prefix go to the same replica, unless it is much busier than the others. A
stream that has begun is never moved, because its text can't be taken back.
"""

import hashlib
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from makeway.errors import ClosedError, MakewayError, UnavailableError
from makeway.protocol.backend import ModelInfo, Sink, Stats
from makeway.protocol.conversation import Conversation
from makeway.protocol.events import Done, Event, Restart
from makeway.protocol.request import LANES, Infill, Lane, Request, Texts
from makeway.workers.supervisor import Supervisor

PREFIX = 256
"""Requests that agree on this many characters go to the same replica."""
MOVES = 2
"""The most times that one request is moved, since it may be what kills the replicas."""
PATIENCE = 120
"""Requests wait for this many seconds once no replica is up."""
_POLL_SECONDS = 0.05


@dataclass(eq=False)
class _RoutedRequest:
    request: Request
    sink: Sink
    replica: int | None = None
    moves: int = 0
    begun: bool = False
    cancelled: bool = False


def _obstacle(replicas: list[ModelInfo]) -> str | None:
    """Say why a request's answer may depend on the load, or on the replica that gets it."""
    if len({replica.kernels for replica in replicas}) > 1:
        return "the replicas run on different kernels"
    return next(filter(None, (replica.unrepeatable_because for replica in replicas)), None)


class Router:
    def __init__(self, replicas: Sequence[Supervisor[Any]], on_close: Callable[[], object]) -> None:
        """Take replicas that are already loaded."""
        self._replicas, self._on_close = replicas, on_close
        info = replicas[0].info
        devices = Counter(replica.info.device for replica in replicas)
        kernels = dict.fromkeys(filter(None, (replica.info.kernels for replica in replicas)))
        self.info = replace(
            info,
            device=" + ".join(f"{count} x {device}" for device, count in devices.items()),
            kernels=" + ".join(kernels) or None,
            ctx=min(replica.info.ctx for replica in replicas),
            max_seqs=info.max_seqs * len(replicas),
        ).with_obstacle(_obstacle([replica.info for replica in replicas]))
        self._slack = max(2, info.max_seqs // 4)
        self._requests: dict[str, _RoutedRequest] = {}
        self._loads: dict[Lane, list[int]] = {lane: [0] * len(replicas) for lane in LANES}
        self._lock = threading.Lock()
        self._closed = False
        self._outages: dict[int, float] = {}
        """The time when each outage was first noticed, by the number of replicas lost until then.
        """
        self._movers = {lane: ThreadPoolExecutor(4, "makeway-mover") for lane in LANES}
        self._askers = ThreadPoolExecutor(len(replicas), "makeway-stats")

    def generate(self, request: Request, sink: Sink) -> None:
        routed = self._requests[request.id] = _RoutedRequest(request, sink)
        try:
            self._send(routed)
        except BaseException:
            del self._requests[request.id]
            raise

    def tokenize(self, request: Request) -> list[int]:
        return self._replicas[self._ready()[0]].tokenize(request)

    def detokenize(self, tokens: list[int]) -> str:
        return self._replicas[self._ready()[0]].detokenize(tokens)

    def cancel(self, request_id: str) -> None:
        if routed := self._requests.get(request_id):
            routed.cancelled = True
            if (index := routed.replica) is not None:
                self._replicas[index].cancel(request_id)

    def stats(self) -> Stats:
        replica_stats = tuple(self._askers.map(Supervisor.stats, self._replicas))

        def by_lane(name: str) -> dict[Lane, Any]:
            return {
                lane: sum(getattr(stats, name)[lane] for stats in replica_stats) for lane in LANES
            }

        totals = ("kv_tokens", "kv_in_use", "parked_bytes", "memory_bytes", "restarts")
        return Stats(
            running=by_lane("running"),
            waiting=by_lane("waiting"),
            busy_seconds={
                lane: sum_ / len(replica_stats) for lane, sum_ in by_lane("busy_seconds").items()
            },
            state="ready"
            if any(stats.state == "ready" for stats in replica_stats)
            else "restarting",
            replicas=replica_stats,
            **{name: sum(getattr(stats, name) for stats in replica_stats) for name in totals},
        )

    def close(self) -> None:
        with self._lock:
            was_closed, self._closed = self._closed, True
        if not was_closed:
            for replica in self._replicas:
                replica.close()
            self._on_close()

    def _send(self, routed: _RoutedRequest) -> None:
        while True:
            index = self._choose(routed)
            try:
                self._replicas[index].generate(routed.request, partial(self._deliver, routed))
                break
            except BaseException as error:
                self._leave(routed)
                if not self._may_move(routed, error):
                    raise
                routed.moves += 1
        if routed.cancelled:  # The cancellation may have come while the request was on its way.
            self._replicas[index].cancel(routed.request.id)

    def _choose(self, routed: _RoutedRequest) -> int:
        """Choose the replica that the request's prefix ranks highest, unless that is too busy.

        Each prefix has its own ranking, so losing a replica moves only the prefixes that the
        replica had.
        """
        prefix, ready = _prefix(routed.request), self._ready()
        ranked = sorted(ready, key=lambda i: hashlib.sha256(f"{i} {prefix!a}".encode()).digest())
        with self._lock:
            loads = self._loads[routed.request.lane]
            least = min(loads[index] for index in ready)
            routed.replica = next(index for index in ranked if loads[index] < least + self._slack)
            loads[routed.replica] += 1
            return routed.replica

    def _leave(self, routed: _RoutedRequest) -> None:
        with self._lock:
            if routed.replica is not None:
                self._loads[routed.request.lane][routed.replica] -= 1
            routed.replica = None

    def _ready(self) -> list[int]:
        """Return the indexes of the replicas that are up, and wait if there are none."""
        while True:
            if self._closed:
                raise ClosedError()
            if ready := [i for i, replica in enumerate(self._replicas) if replica.process]:
                return ready
            losses = sum(replica.restarts for replica in self._replicas)
            since = self._outages.setdefault(losses, time.monotonic())
            if time.monotonic() - since > PATIENCE:
                raise UnavailableError(f"No replica of {self.info.name} is up. See `ray status`.")
            time.sleep(_POLL_SECONDS)

    def _deliver(self, routed: _RoutedRequest, event: Event) -> None:
        if not isinstance(event, Done):
            routed.begun = True
            routed.sink(event)
            return
        self._leave(routed)
        if self._may_move(routed, event.error):
            routed.moves += 1
            self._movers[routed.request.lane].submit(self._move, routed)
        else:
            self._end(routed, event)

    def _may_move(self, routed: _RoutedRequest, error: BaseException | None) -> bool:
        seen = routed.begun and routed.request.streamed
        is_over = seen or routed.cancelled or self._closed or routed.moves >= MOVES
        return isinstance(error, UnavailableError) and not is_over

    def _move(self, routed: _RoutedRequest) -> None:
        if routed.begun:
            routed.sink(Restart())
        try:
            self._send(routed)
        except MakewayError as error:
            self._end(routed, Done("error", error=error))

    def _end(self, routed: _RoutedRequest, done: Done) -> None:
        del self._requests[routed.request.id]
        routed.sink(done)


def _prefix(request: Request) -> str:
    """Return the text by which a request is routed.

    The text ends with the first user message at the latest, so all turns of a chat have the same
    prefix.
    """
    prompt = request.prompt
    if isinstance(prompt, Texts):
        return request.id
    if isinstance(prompt, Infill):
        return (prompt.files[0][1] if prompt.files else prompt.prefix)[:PREFIX]
    if not isinstance(prompt, Conversation):
        return str(prompt[:PREFIX])[:PREFIX]
    text = ""
    for message in prompt.messages:
        text += (message.content or "")[:PREFIX]
        if message.role == "user":
            break
    return text[:PREFIX]
