"""`connect`: the calls of `Engine`, on a server that is running already or is started for it."""

import threading
import weakref
from collections.abc import Iterable
from contextlib import ExitStack, closing
from functools import partial
from typing import Unpack

from makeway.api.blocking import Engine, embed_on
from makeway.api.embedding import EmbedOptions, Matrix
from makeway.api.options import ModelArgument, say
from makeway.client import shared_server
from makeway.client.backend import RemoteBackend


def connect(model: ModelArgument = None, *, server: str | None = None) -> Engine:
    """A model on the shared server, or on the one at the URL `server`. Closing leaves it there."""
    return _Connection(model, server)


class _Connection(Engine):
    def __init__(self, model: ModelArgument, server: str | None) -> None:
        self._server, self._stack, self._opening = server, ExitStack(), threading.Lock()
        reach = partial(shared_server.connect, server, model, say, kind=None)
        self._backend = self._stack.enter_context(closing(RemoteBackend(reach, None)))
        self._embedder = self._backend if self._backend.info.kind == "embedding" else None
        self._close = weakref.finalize(self, self._stack.close)

    def embed(self, texts: str | Iterable[str], **options: Unpack[EmbedOptions]) -> Matrix:
        """Beside a chat model, the server's embedding model does this."""
        with self._opening:
            if self._embedder is None:
                reach = partial(shared_server.connect, self._server, None, say, kind="embedding")
                embedder = RemoteBackend(reach, "embedding")
                self._embedder = self._stack.enter_context(closing(embedder))
        return embed_on(self._embedder, texts, options)
