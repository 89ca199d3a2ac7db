"""Load a model into this process, and offer it as a `Backend`.

Prompts are prepared on the caller's thread, so that they never hold up a step.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from math import inf

from makeway.core.embedding import EmbeddingScheduler
from makeway.core.generation import GenerationScheduler
from makeway.core.plan import Capabilities, Runner
from makeway.core.scheduler import Scheduler
from makeway.engine.disk_cache import DiskCache
from makeway.engine.drafting import with_drafts
from makeway.engine.loop import Action, EngineLoop
from makeway.errors import (
    ClosedError,
    ModelChangedError,
    ModelError,
    OutOfMemoryError,
    RequestError,
)
from makeway.llama import devices, kernels, library
from makeway.llama.embedder import LlamaEmbedder
from makeway.llama.model import Model
from makeway.llama.projector import Projector
from makeway.llama.runner import LlamaRunner
from makeway.llama.vocabulary import Vocabulary
from makeway.models.file_watch import FileWatch, stamps_of
from makeway.models.fit import Fit
from makeway.models.model_file import ModelFile
from makeway.models.weights import digest_of
from makeway.prompt.builder import SequenceBuilder
from makeway.prompt.embedding import EmbeddingSequenceBuilder
from makeway.prompt.reranking import RerankerFacts, RerankingSequenceBuilder
from makeway.prompt.template import family_format
from makeway.prompt.tokenizer import check_ids, decode
from makeway.protocol.backend import (
    ModelInfo,
    Sink,
    Stats,
    check_images,
    check_queue,
    check_request,
)
from makeway.protocol.request import Request, Sampling
from makeway.protocol.settings import EngineSettings
from makeway.protocol.validation import validated

DEFAULT_TEMPERATURE = 0.7
_SHARES_AFTER_RUNNING_OUT = 0.9, 0.75, 0.5, 0
"""After the GPU runs out of memory, each further try may use this share of the last try's bytes."""
_RECOMMENDATIONS = {
    "temperature": "temp",
    "top_k": "top_k",
    "top_p": "top_p",
    "min_p": "min_p",
    "repetition_penalty": "penalty_repeat",
}

Parts = tuple[Callable[[], Runner], Callable[[Capabilities], Scheduler]]
"""These two factories make the runner and the scheduler, on the engine's thread."""

log = logging.getLogger("makeway.engine")


def fit_here(file: ModelFile, free_memory: int, taken_on_gpu: int = 0, at_most: float = inf) -> Fit:
    """Fit the model to this machine's GPUs and kernels, using up to `at_most` bytes of the GPU.

    `taken_on_gpu` is what this server's other models hold there.
    """
    best = kernels.best() if file.settings.kernels == "auto" else None
    if gpu := devices.gpu():
        gpu = replace(gpu, free=int(min(gpu.beside(taken_on_gpu).free, at_most)))
    return file.fit(free_memory, gpu, best)


class LocalBackend:
    def __init__(
        self, file: ModelFile, free_memory: int, flush: Action = lambda: None, taken_on_gpu: int = 0
    ) -> None:
        """If the GPU runs out of memory, the model is planned again with less of it on the GPU."""
        fit, shares = fit_here(file, free_memory, taken_on_gpu), iter(_SHARES_AFTER_RUNNING_OUT)
        while True:
            try:
                self._load(file, fit, flush)
                break
            except OutOfMemoryError:
                if not fit.gpu_layers or file.settings.gpu_layers is not None:
                    raise
                log.warning(
                    "%s: the GPU ran out of memory, so it gets less of the model.", file.name
                )
                fit = fit_here(file, free_memory, at_most=next(shares) * fit.on_gpu)
        self._state = threading.Condition()
        self._preparing = 0
        self._closed = False

    def _load(self, file: ModelFile, fit: Fit, flush: Action) -> None:
        settings = file.settings
        for warning in fit.warnings:
            log.warning("%s: %s", file.name, warning)
        self.info = file.info_as_loaded(fit)
        with ExitStack() as on_failure:
            self._watch = on_failure.enter_context(closing(FileWatch(file.stamps)))
            self._model = model = Model(
                file.path,
                gpu_layers=fit.gpu_layers,
                mmap=fit.mmap,
                repack=fit.repack,
                kernels=fit.kernels,
                cpu_expert_layers=fit.cpu_expert_layers,
            )
            on_failure.callback(model.close)
            for name, adapter in file.adapters.items():
                model.add_adapter(name, adapter.path)
            self._projector = projector = _projector(file, model, fit)
            if projector:
                on_failure.callback(projector.close)
            if stamps_of(file.path) != file.stamps:
                raise ModelChangedError(f"{file.path.name} changed while it was loaded.")
            if not fit.mmap:  # The weights are in memory now, whatever happens to the file.
                self._watch.close()
            self._vocabulary = vocabulary = Vocabulary(model)
            self._builder: EmbeddingSequenceBuilder | SequenceBuilder
            disk = None
            if self.info.kind != "chat":
                self._builder = _encoder_builder(model, vocabulary, self.info)
                parts = _embedding_parts(model, fit, settings, ranks=self.info.kind == "reranking")
            else:
                self._builder = _sequence_builder(model, vocabulary, file, self.info, projector)
                parts = _generation_parts(model, file, fit, projector)
                disk = _disk_cache(model, self.info, fit, settings)
            self.loop = EngineLoop(*parts, settings, flush, self._watch.check, disk)
            on_failure.pop_all()
        if file.draft_model and self.loop.capabilities.draft_model:
            self.info = replace(self.info, draft_model=file.draft_model.name)

    def generate(self, request: Request, sink: Sink) -> None:
        submitted = time.perf_counter()
        check_request(request, self.info)
        check_queue(request.lane, self.loop.queued(request.lane))
        with self._loaded():
            sequence = self._builder.build(request)
            self.loop.submit(sequence, sink, submitted, streamed=request.streamed)

    def tokenize(self, request: Request) -> list[int]:
        check_images(request, self.info)
        with self._loaded():
            return self._builder.tokenize(request)

    def detokenize(self, tokens: list[int]) -> str:
        with self._loaded():
            check_ids(self._vocabulary, tokens, "tokens")
            return decode(self._vocabulary, tokens)

    def cancel(self, request_id: str) -> None:
        self.loop.cancel(request_id)

    def stats(self) -> Stats:
        return self.loop.stats()

    def close(self) -> None:
        if self.loop.is_current_thread:  # The garbage collector may call from there.
            threading.Thread(target=self.close).start()
            return
        with self._state:
            if self._closed:
                return
            self._closed = True
            # Prompts that are being prepared still read the model's vocabulary.
            self._state.wait_for(lambda: not self._preparing)
        self.loop.settle()
        self.loop.close()
        if self._projector:
            self._projector.close()
        self._model.close()
        self._watch.close()

    @contextmanager
    def _loaded(self) -> Iterator[None]:
        """Keep the model loaded while a prompt is prepared. Raise `ClosedError` if it is closed."""
        with self._state:
            if self._closed:
                raise ClosedError()
            self._preparing += 1
        try:
            yield
        finally:
            with self._state:
                self._preparing -= 1
                self._state.notify_all()


def _projector(file: ModelFile, model: Model, fit: Fit) -> Projector | None:
    if not (source := file.projector):
        return None
    projector = Projector(source.path, model, fit.threads, limits_tokens=source.limits_tokens)
    if file.settings.mmproj:  # The user's own file should fail now, not later.
        projector.load()
    return projector


def _generation_parts(
    model: Model, file: ModelFile, fit: Fit, projector: Projector | None
) -> Parts:
    settings = file.settings
    create_runner = partial(
        LlamaRunner,
        model,
        cells=fit.kv_tokens,
        slots=fit.slots,
        threads=fit.threads,
        kv_type=settings.kv_type,
        small_window=fit.small_window,
        backups=fit.backups,
        projector=projector,
    )
    return (
        partial(with_drafts, create_runner, file, fit),
        lambda capabilities: GenerationScheduler(
            capabilities, settings.seqs_in_step, settings.batch_share, fit.host_budget
        ),
    )


def _disk_cache(
    model: Model, info: ModelInfo, fit: Fit, settings: EngineSettings
) -> DiskCache | None:
    """Open the disk cache. Cells are reused only where computing them would give the same bits."""
    if settings.cache_dir is None:
        return None
    layout = (
        version("llama-cpp-python"),
        library.cpu_features(),
        settings.kv_type,
        fit.small_window,
        model.rotates_for_long_texts(fit.kv_tokens),
        fit.device,
        fit.kernels and (fit.kernels, kernels.digest()),
    )
    files = (*info.files, *dict(info.adapter_files).values())
    identity = f"{info.fingerprint} {layout}"
    return DiskCache(
        settings.cache_dir, identity, settings.cache_bytes, lambda: digest_of(files).result()
    )


def _encoder_builder(
    model: Model, vocabulary: Vocabulary, info: ModelInfo
) -> EmbeddingSequenceBuilder:
    if info.kind == "embedding":
        return EmbeddingSequenceBuilder(vocabulary, info)
    facts = RerankerFacts(
        model.metadata("tokenizer.chat_template.rerank"),
        vocabulary.doubles_separator,
        int(model.metadata("bert.makeway.second_segment") or 0),
        model.metadata("bert.makeway.sigmoid") == "true",
    )
    return RerankingSequenceBuilder(vocabulary, info, facts)


def _embedding_parts(model: Model, fit: Fit, settings: EngineSettings, *, ranks: bool) -> Parts:
    return (
        partial(LlamaEmbedder, model, cells=fit.kv_tokens, threads=fit.threads, ranks=ranks),
        lambda capabilities: EmbeddingScheduler(capabilities, settings.batch_share),
    )


def _sequence_builder(
    model: Model,
    vocabulary: Vocabulary,
    file: ModelFile,
    info: ModelInfo,
    projector: Projector | None,
) -> SequenceBuilder:
    if not model.can_write:
        raise ModelError(
            f"{file.path} is a {model.architecture} model, which can't generate text, "
            "and it names no pooling for embeddings."
        )
    template = file.template or _default_template(model, vocabulary, file.name)
    sampling = _recommended_sampling(model)
    layout = projector.layout if projector else None
    builder = SequenceBuilder(vocabulary, template, sampling, info.ctx, layout, info.adapters)
    if file.template:
        _ = builder.chat.template  # The user's own file should fail now, not later.
    return builder


def _default_template(model: Model, vocabulary: Vocabulary, name: str) -> str:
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
