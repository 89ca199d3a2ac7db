"""Encode images on a separate thread, which runs only while the engine gives it a step.

A tile takes seconds. A pause loses none of the work on a tile, and the latest results are cached.
"""

import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait

from makeway.core.plan import Embeddings, ImageSpan, Plan
from makeway.errors import MakewayError
from makeway.llama.projector import Projector
from makeway.protocol.settings import ENCODED_BYTES


class ImageEncoder:
    def __init__(self, projector: Projector) -> None:
        self._projector, self._gate = projector, projector.gate
        self._thread = ThreadPoolExecutor(1, "makeway-images")
        self._work: tuple[bytes, Future[Embeddings]] | None = None
        self._kept: dict[bytes, Embeddings] = {}
        self._wake, self._abort = threading.Event(), False

    def set_abort(self, wanted: bool) -> None:
        self._abort = wanted
        if wanted:
            self._wake.set()

    def step(self, image: ImageSpan, plan: Plan) -> Embeddings | MakewayError | None:
        """Encode for one step. Return the embeddings or an error, or `None` if work is left."""
        if (kept := self._kept.pop(image.digest, None)) is not None:
            return self._keep(image.digest, kept)
        if not self._work or self._work[0] != image.digest:
            self._cancel()
            self._gate.open()  # Or the new work might find it still cancelled.
            self._work = image.digest, self._thread.submit(self._projector.encode, image.source)
            self._work[1].add_done_callback(lambda _: self._wake.set())
        self._gate.open()
        work = self._work[1]
        self._wait(work, plan)
        self._gate.close()
        if not work.done():
            return None
        self._work = None
        try:
            return self._keep(image.digest, work.result())
        except MakewayError as error:
            return error

    def close(self) -> None:
        self._cancel()
        self._thread.shutdown()

    def _wait(self, work: Future[Embeddings], plan: Plan) -> None:
        if not self._projector.can_pause:
            wait([work])
        deadline = time.monotonic() + (plan.encode_for or 0)
        while not (work.done() or (plan.abortable and self._abort)):
            if not self._wake.wait(deadline - time.monotonic()):
                return
            self._wake.clear()

    def _cancel(self) -> None:
        if self._work:
            self._gate.cancel()
            wait([self._work[1]])
            self._work = None

    def _keep(self, digest: bytes, embeddings: Embeddings) -> Embeddings:
        self._kept[digest] = embeddings
        while sum(kept.nbytes for kept in self._kept.values()) > ENCODED_BYTES:
            del self._kept[next(iter(self._kept))]
        return embeddings
