"""Submit requests to a back end and read their events, without blocking an event loop."""

import asyncio
import contextlib
from functools import partial
from weakref import WeakKeyDictionary

from makeway.protocol.backend import Backend
from makeway.protocol.events import Done, Event
from makeway.protocol.preparers import Preparers
from makeway.protocol.request import Request

# Each model has separate threads, so that a chat never waits for another model to load.
_PREPARERS: WeakKeyDictionary[Backend, Preparers] = WeakKeyDictionary()


class Exchange:
    """A group of requests in flight. Iterating gives `(index, event)` in order of arrival.

    The caller chooses each request's index. Iteration ends when every request has had its `Done`.
    """

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._loop = asyncio.get_running_loop()
        self._open: dict[int, str] = {}
        self._events: asyncio.Queue[tuple[int, Event]] = asyncio.Queue()
        self.cancelled = False
        if backend not in _PREPARERS:
            _PREPARERS[backend] = Preparers()

    def __len__(self) -> int:
        return len(self._open)

    async def submit(self, index: int, request: Request) -> None:
        preparers = _PREPARERS[self.backend].of(request)
        await self._loop.run_in_executor(preparers, self._submit, index, request)

    def cancel(self) -> None:
        self.cancelled = True
        for request_id in list(self._open.values()):
            self.backend.cancel(request_id)

    @property
    def ready(self) -> bool:
        """Whether the next event can be had without waiting."""
        return not self._events.empty()

    @property
    def backlog(self) -> int:
        return self._events.qsize()

    def __aiter__(self) -> "Exchange":
        return self

    async def __anext__(self) -> tuple[int, Event]:
        if not self._open:
            raise StopAsyncIteration
        index, event = await self._events.get()
        if isinstance(event, Done):
            del self._open[index]
        return index, event

    def _submit(self, index: int, request: Request) -> None:
        if self.cancelled:  # The caller left while the request waited for a thread.
            return
        self.backend.generate(request, partial(self._deliver, index))
        self._open[index] = request.id
        if self.cancelled:  # The caller left while the prompt was being prepared.
            self.backend.cancel(request.id)

    def _deliver(self, index: int, event: Event) -> None:
        with contextlib.suppress(RuntimeError):  # The event loop has closed.
            self._loop.call_soon_threadsafe(self._events.put_nowait, (index, event))
