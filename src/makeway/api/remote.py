"""`connect`: the calls of `Engine`, on a server that is running already or is started for it."""

import threading
import weakref
from contextlib import ExitStack, closing
from functools import partial

from makeway.api.blocking import Engine
from makeway.api.options import ModelArgument, say
from makeway.client import shared_server
from makeway.client.backend import RemoteBackend
from makeway.protocol.backend import Backend, ModelKind


def connect(model: ModelArgument = None, *, server: str | None = None) -> Engine:
    """A model on the shared server, or on the one at the URL `server`. Closing leaves it there."""
    return _Connection(model, server)


class _Connection(Engine):
    def __init__(self, model: ModelArgument, server: str | None) -> None:
        self._server, self._stack, self._opening = server, ExitStack(), threading.Lock()
        reach = partial(shared_server.connect, server, model, say, kind=None)
        self._backend = self._stack.enter_context(closing(RemoteBackend(reach, None)))
        self._backends = {self._backend.info.kind: self._backend}
        self._close = weakref.finalize(self, self._stack.close)

    def _backend_for(self, kind: ModelKind) -> Backend:
        """Beside a chat model, the server's other models embed and rerank."""
        with self._opening:
            if kind not in self._backends:
                reach = partial(shared_server.connect, self._server, None, say, kind=kind)
                self._backends[kind] = self._stack.enter_context(
                    closing(RemoteBackend(reach, kind))
                )
            return self._backends[kind]
