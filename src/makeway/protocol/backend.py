"""Define `Backend`, which whatever runs a model implements, and the checks that back ends share.

A request that a back end accepts gets exactly one `Done`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Protocol

from makeway.errors import OverloadedError, RequestError, prompt_too_long
from makeway.protocol.events import Event
from makeway.protocol.request import LANES, LONGEST_TOKEN, Lane, Request, Texts

Sink = Callable[[Event], None]
"""Receives a request's events. It runs on the back end's thread, so it must only hand them over."""
ModelKind = Literal["chat", "embedding", "reranking"]
State = Literal["ready", "loading", "unloaded", "restarting"]
_KINDS = {
    "chat": ("a chat model", "write text"),
    "embedding": ("an embedding model", "embed"),
    "reranking": ("a reranker", "rerank"),
}
"""For error messages: what each kind of model is called, and what that kind does."""
MAX_QUEUED = 4096
"""The most requests that may wait to start in each lane."""


class FileVersion(NamedTuple):
    """A file at one moment. Any change to the file makes another version."""

    path: str
    size: int
    modified: int
    changed: int
    inode: int


@dataclass(frozen=True)
class ModelInfo:
    """What a back end knows about its model, and about how the model runs."""

    name: str
    device: str
    ctx: int
    max_seqs: int
    """The number of requests that the back end works on at once, in each lane."""
    fingerprint: str
    """A digest of samples of the weights, the chat template and the KV cache's type."""
    kind: ModelKind = "chat"
    dimensions: int = 0
    """The length of an embedding model's vectors."""
    kernels: str | None = None
    """The kernels' instruction set, or "llama.cpp". It is `None` before loading, and on vLLM."""
    draft_model: str | None = None
    """The name of the model that guesses this model's tokens. Unknown until both are loaded."""
    projector: str | None = None
    """The fingerprint of the projector, without which the model can't see images."""
    adapters: tuple[tuple[str, str], ...] = ()
    """The name and the fingerprint of each LoRA adapter."""
    base: str | None = None
    """If this model is a LoRA adapter, the name of its base model."""
    mapped_bytes: int = 0
    """The size of the weights that are used from the mapped file. Before loading, an estimate."""
    cpu_bytes: int = 0
    """The bytes that the memory plan leaves to the CPU, or 0 if a GPU computes every layer."""
    gpu_bytes: int = 0
    """The bytes that the GPU holds, whether in its own memory or in main memory."""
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
        """Return a copy whose answers are repeatable unless `obstacle` says why they are not."""
        return replace(self, repeatable=not obstacle, unrepeatable_because=obstacle)


@dataclass(frozen=True)
class Stats:
    """A snapshot of a back end's load."""

    running: dict[Lane, int] = field(default_factory=lambda: dict.fromkeys(LANES, 0))
    waiting: dict[Lane, int] = field(default_factory=lambda: dict.fromkeys(LANES, 0))
    busy_seconds: dict[Lane, float] = field(default_factory=lambda: dict.fromkeys(LANES, 0.0))
    """The time that each lane has spent in steps since the model was loaded."""
    kv_tokens: int = 0
    kv_in_use: int = 0
    """The KV cells that requests hold. The others are free, or hold evictable prefix cache."""
    parked_bytes: int = 0
    memory_bytes: int = 0
    state: State = "ready"
    restarts: int = 0
    replicas: tuple["Stats", ...] = ()
    """The figures of each replica of a replicated model. The other fields are then their totals."""


class Backend(Protocol):
    """Runs one model. Every method may be called from any thread."""

    @property
    def info(self) -> ModelInfo: ...

    def generate(self, request: Request, sink: Sink) -> None:
        """Check and queue a request. Either this raises, or `sink` gets exactly one `Done`.

        A prompt of `Texts` is answered with `Vectors`. The call blocks while the model loads and
        the prompt is prepared, but it does not wait for the answer.
        """

    def tokenize(self, request: Request) -> list[int]:
        """Return the tokens of the request's prompt, even if they somewhat exceed the context."""

    def detokenize(self, tokens: list[int]) -> str: ...

    def cancel(self, request_id: str) -> None:
        """Cancel a request without blocking. Do nothing if the request has ended."""

    def stats(self) -> Stats:
        """Return the current load promptly, whatever state the model is in."""

    def close(self) -> None:
        """End all requests and free the model."""


class Forwarding:
    """A back end that passes every call on to `inner`. Subclasses override some of the calls."""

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
    """Refuse a prompt that is far too long, before it is copied, rendered or tokenized."""
    least_tokens = max(
        request.length // LONGEST_TOKEN, len(getattr(request.prompt, "messages", ()))
    )
    if least_tokens > model.ctx and not isinstance(request.prompt, Texts):
        raise prompt_too_long(model.ctx, f"more than {least_tokens}")


def check_request(request: Request, model: ModelInfo) -> None:
    """Refuse a request that the model can't serve. These checks need no tokenizer."""
    prompt = request.prompt
    is_reranking = getattr(prompt, "query", None) is not None
    if is_reranking:
        check_kind(model, "reranking")
    else:
        check_kind(model, "embedding" if isinstance(prompt, Texts) else "chat")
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
    elif "" in prompt.texts and not is_reranking:
        raise RequestError(
            f"Input {prompt.first_index + prompt.texts.index('')} is empty.", "input"
        )
