"""The one interface between the fronts and whatever runs the model.

A request that a back end accepts gets exactly one `Done`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Protocol

from makeway.errors import OverloadedError, RequestError, prompt_too_long
from makeway.protocol.events import Event
from makeway.protocol.request import LANES, LONGEST_TOKEN, Lane, Request, Texts

Sink = Callable[[Event], None]
"""Called on the back end's thread, so it must only hand the event over."""
ModelKind = Literal["chat", "embedding", "reranking"]
State = Literal["ready", "loading", "unloaded", "restarting"]
_KINDS = {
    "chat": ("a chat model", "write text"),
    "embedding": ("an embedding model", "embed"),
    "reranking": ("a reranker", "rerank"),
}
MAX_QUEUED = 4096
"""Requests in each lane that wait to start."""


class FileVersion(NamedTuple):
    """A file at one moment. Any change to the file makes another version."""

    path: str
    size: int
    modified: int
    changed: int
    inode: int


@dataclass(frozen=True)
class ModelInfo:
    name: str
    device: str
    ctx: int
    max_seqs: int
    """Requests that it works on at once, in each lane."""
    fingerprint: str
    """The fingerprint covers samples of the weights, the chat template and the KV cache's type."""
    kind: ModelKind = "chat"
    dimensions: int = 0
    """Of an embedding model's vectors."""
    kernels: str | None = None
    """An instruction set, or "llama.cpp". Unknown before the model is loaded, and on vLLM."""
    draft_model: str | None = None
    """The name of the model that guesses this model's tokens. Unknown until both are loaded."""
    projector: str | None = None
    """The fingerprint of what lets it see images."""
    adapters: tuple[tuple[str, str], ...] = ()
    """Names and fingerprints."""
    base: str | None = None
    """The name of the model that this one is an adapter of."""
    mapped_bytes: int = 0
    """These weights are used from the mapped file. It is an estimate until the model is loaded."""
    cpu_bytes: int = 0
    """The plan leaves this much to the CPU. It is 0 if a GPU computes every layer."""
    gpu_bytes: int = 0
    """The GPU holds this much, in its own memory or in main memory."""
    repeatable: bool | None = None
    """Whether a request gets the same answer under any load. `None` until that is known."""
    unrepeatable_because: str | None = None
    scores_labels: bool = True
    """Whether the back end can report the probabilities of whole labels."""
    files: tuple[FileVersion, ...] = ()
    projector_files: tuple[FileVersion, ...] = ()
    adapter_files: tuple[tuple[str, FileVersion], ...] = ()
    weights: str | None = None
    """A digest of all the weights, from a back end whose files the server can't read itself."""

    @property
    def repeatability(self) -> dict[str, bool | str | None]:
        return {"repeatable": self.repeatable, "unrepeatable_because": self.unrepeatable_because}

    def with_obstacle(self, obstacle: str | None) -> "ModelInfo":
        """Return a copy that says whether answers repeat. Without an obstacle, answers repeat."""
        return replace(self, repeatable=not obstacle, unrepeatable_because=obstacle)


@dataclass(frozen=True)
class Stats:
    running: dict[Lane, int] = field(default_factory=lambda: dict.fromkeys(LANES, 0))
    waiting: dict[Lane, int] = field(default_factory=lambda: dict.fromkeys(LANES, 0))
    busy_seconds: dict[Lane, float] = field(default_factory=lambda: dict.fromkeys(LANES, 0.0))
    """Spent in steps since the model was loaded."""
    kv_tokens: int = 0
    kv_in_use: int = 0
    """Held by requests. The rest of the pool is free, or cache that yields to them."""
    parked_bytes: int = 0
    memory_bytes: int = 0
    state: State = "ready"
    restarts: int = 0
    replicas: tuple["Stats", ...] = ()
    """Of a model on several machines. The other figures are their totals."""


class Backend(Protocol):
    """Every method may be called from any thread."""

    @property
    def info(self) -> ModelInfo: ...

    def generate(self, request: Request, sink: Sink) -> None:
        """Check and queue a request. Either this raises, or `sink` gets exactly one `Done`.

        `Texts` are answered with `Vectors`.
        Blocks while the model loads and the prompt is prepared, but not for the answer.
        """

    def tokenize(self, request: Request) -> list[int]:
        """The request's prompt, even if it is too long for the context, within reason."""

    def detokenize(self, tokens: list[int]) -> str: ...

    def cancel(self, request_id: str) -> None:
        """Never blocks. Does nothing if the request has ended."""

    def stats(self) -> Stats:
        """Answers within a moment, whatever state the model is in."""

    def close(self) -> None:
        """End all requests and free the model."""


class Forwarding:
    """A back end that passes every call on to another. A subclass changes some."""

    def __init__(self, inner: Backend) -> None:
        self._inner = inner
        self.detokenize, self.cancel = inner.detokenize, inner.cancel
        self.stats, self.close = inner.stats, inner.close

    @property
    def info(self) -> ModelInfo:
        return self._inner.info

    def generate(self, request: Request, sink: Sink) -> None:
        self._inner.generate(request, sink)

    def tokenize(self, request: Request) -> list[int]:
        return self._inner.tokenize(request)


def check_queue(lane: Lane, waiting: int) -> None:
    if waiting >= MAX_QUEUED:
        raise OverloadedError(f"{MAX_QUEUED} {lane} requests are already waiting.")


def check_kind(model: ModelInfo, wanted: ModelKind) -> None:
    if model.kind != wanted:
        raise RequestError(wrong_kind(model.name, model.kind, wanted))


def check_images(request: Request, model: ModelInfo) -> None:
    if any(not image.is_optional for image in getattr(request.prompt, "images", ())):
        check_vision(model)


def check_vision(model: ModelInfo) -> None:
    if not model.projector:
        raise RequestError(
            f"{model.name} can't see images. Use a vision model on the local engine, with its "
            "projector beside it or named by --mmproj."
        )


def check_scoring(model: ModelInfo) -> None:
    if not model.scores_labels:
        raise RequestError(f"Confidence and votes need the local engine, not {model.device}.")


def wrong_kind(name: str, kind: str, wanted: str) -> str:
    other, task = _KINDS[wanted]
    return f"{name} is {_KINDS[kind][0]}, which can't {task}. Use {other}."


def check_length(request: Request, model: ModelInfo) -> None:
    """Refuses what can't fit by a wide margin, before it is copied, rendered or tokenized."""
    least = max(request.length // LONGEST_TOKEN, len(getattr(request.prompt, "messages", ())))
    if least > model.ctx and not isinstance(request.prompt, Texts):
        raise prompt_too_long(model.ctx, f"more than {least}")


def check_request(request: Request, model: ModelInfo) -> None:
    """What every back end refuses, before it has a token."""
    prompt = request.prompt
    is_pair = getattr(prompt, "query", None) is not None
    check_kind(
        model, "reranking" if is_pair else "embedding" if isinstance(prompt, Texts) else "chat"
    )
    check_length(request, model)
    check_images(request, model)
    if request.labels:
        check_scoring(model)
    if request.adapter not in (None, *dict(model.adapters)):
        names = ", ".join(dict(model.adapters)) or "none"
        raise RequestError(f"{model.name} has no adapter {request.adapter!r}. It has: {names}.")
    if not isinstance(prompt, Texts):
        if request.sampling.ignore_eos and (request.constraint or getattr(prompt, "tools", None)):
            raise RequestError("A constrained answer must be free to end.", "ignore_eos")
    elif (prompt.dimensions or 0) > model.dimensions:
        message = f"dimensions: This model's vectors have only {model.dimensions}."
        raise RequestError(message, "dimensions")
    elif "" in prompt.texts and not is_pair:
        raise RequestError(
            f"Input {prompt.first_index + prompt.texts.index('')} is empty.", "input"
        )
