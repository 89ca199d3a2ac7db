"""A model that runs in this process."""

import hashlib
import logging
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from makeway import machine
from makeway.backends.loop import EngineLoop
from makeway.backends.sizing import choose_sizes
from makeway.errors import ModelError, RequestError
from makeway.llama.model import Model
from makeway.llama.runner import LlamaRunner
from makeway.llama.vocabulary import Vocabulary
from makeway.prompt.builder import SequenceBuilder
from makeway.prompt.template import family_format
from makeway.protocol.backend import ModelInfo, Sink, Stats
from makeway.protocol.request import Request, Sampling
from makeway.protocol.settings import EngineSettings
from makeway.protocol.validation import validated

DEFAULT_TEMPERATURE = 0.7
_HEADER_BYTES, _SAMPLES = 16 * 2**20, 512
_RECOMMENDATIONS = {
    "temperature": "temp",
    "top_k": "top_k",
    "top_p": "top_p",
    "min_p": "min_p",
    "repetition_penalty": "penalty_repeat",
}

log = logging.getLogger("makeway.engine")


class LocalBackend:
    def __init__(self, name: str, path: Path, settings: EngineSettings) -> None:
        template = _read_template(settings.chat_template) if settings.chat_template else None
        memory = machine.available_memory()
        self._model = model = Model(path, gpu_layers=settings.gpu_layers, mmap=not settings.no_mmap)
        with ExitStack() as on_failure:
            on_failure.callback(model.close)
            sizes = choose_sizes(
                settings, model.trained_ctx, model.token_bytes, memory - model.size
            )
            if sizes.ctx > model.trained_ctx:
                log.warning("%s was trained on only %d tokens of context.", name, model.trained_ctx)
            vocabulary = Vocabulary(model)
            self._builder = SequenceBuilder(
                vocabulary,
                template or _own_template(model, vocabulary, name),
                _recommended_sampling(model),
                sizes.ctx,
            )
            if template:
                _ = self._builder.chat.template  # The user's own file should fail now, not later.
            runner = partial(
                LlamaRunner,
                model,
                cells=sizes.kv_tokens,
                max_seqs=settings.max_seqs,
                threads=settings.threads or machine.usable_cores(),
            )
            self._loop = EngineLoop(runner, settings, sizes.host_budget)
            on_failure.pop_all()
        self.info = ModelInfo(
            name, model.device, sizes.ctx, settings.max_seqs, _fingerprint(path, template)
        )
        self._state = threading.Condition()
        self._preparing = 0
        self._closed = False

    def generate(self, request: Request, sink: Sink) -> None:
        submitted = time.perf_counter()
        with self._loaded():
            self._loop.submit(self._builder.build(request), sink, submitted)

    def tokenize(self, request: Request) -> list[int]:
        with self._loaded():
            return self._builder.tokenize(request)

    def cancel(self, request_id: str) -> None:
        self._loop.cancel(request_id)

    def stats(self) -> Stats:
        return self._loop.stats()

    def close(self) -> None:
        if self._loop.is_current_thread:  # The garbage collector may call from there.
            threading.Thread(target=self.close).start()
            return
        with self._state:
            if self._closed:
                return
            self._closed = True
            # Prompts that are being prepared still read the model's vocabulary.
            self._state.wait_for(lambda: not self._preparing)
        self._loop.close()
        self._model.close()

    @contextmanager
    def _loaded(self) -> Iterator[None]:
        with self._state:
            if self._closed:
                raise ModelError("The engine is closed.")
            self._preparing += 1
        try:
            yield
        finally:
            with self._state:
                self._preparing -= 1
                self._state.notify_all()


def _fingerprint(path: Path, template: str | None) -> str:
    """From the content, so that a copy is the same model. Samples, so that it is instant."""
    size = path.stat().st_size
    digest = hashlib.sha256(f"{size} {template}".encode())
    with path.open("rb") as file:
        digest.update(file.read(_HEADER_BYTES))
        for offset in range(0, size, max(1, size // _SAMPLES)):
            file.seek(offset)
            digest.update(file.read(4096))
    return digest.hexdigest()[:16]


def _read_template(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise ModelError(f"Can't read the chat template {path}: {reason}.") from None
    if "messages" not in text:
        raise ModelError(f"{path} is no chat template: it never uses `messages`.")
    return text


def _own_template(model: Model, vocabulary: Vocabulary, name: str) -> str:
    hints = f"{model.architecture} {model.metadata('general.name')} {name}"
    return model.metadata("tokenizer.chat_template") or family_format(
        vocabulary.controls | vocabulary.added, hints
    )


def _recommended_sampling(model: Model) -> Sampling:
    sampling = Sampling(temperature=DEFAULT_TEMPERATURE)
    for setting, key in _RECOMMENDATIONS.items():
        with suppress(RequestError):  # A file's bad advice is no reason to refuse the model.
            advice = {setting: model.metadata(f"general.sampling.{key}")}
            sampling = validated(Sampling, advice).over(sampling)
    return sampling
