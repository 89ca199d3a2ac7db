"""Read what can be known of a model before it is loaded."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from makeway.errors import ModelError
from makeway.machine import Gpu
from makeway.models.companions import adapter_of, projector_of
from makeway.models.file_watch import stamps_of
from makeway.models.fit import LLAMA_CPP, Fit, fit, fit_with_draft_model
from makeway.models.footprint import Footprint
from makeway.models.header import fingerprint, read_header
from makeway.models.ollama_files import check_not_ollamas_own
from makeway.models.repeatability import obstacle_in_files, obstacle_on_machine
from makeway.models.weights import version_of
from makeway.protocol.backend import ModelInfo
from makeway.protocol.settings import EngineSettings


class DraftModel(NamedTuple):
    name: str
    path: Path
    footprint: Footprint


class ModelFile:
    def __init__(
        self, name: str, path: Path, settings: EngineSettings, template: str | None = None
    ) -> None:
        """Read the model's header.

        `template` is the text of a chat template from another machine.
        """
        self.name, self.path, self.settings = name, path, settings
        self.template = template or read_template(settings.chat_template)
        self.stamps = stamps_of(path)
        self._versions = tuple(map(version_of, self.stamps))
        header = read_header(path)
        if other := header.other_purpose:
            raise ModelError(f"{path} is {other}.")
        check_not_ollamas_own(name, header)
        self.projector = projector_of(path, header, settings.mmproj)
        self.adapters = {key: adapter_of(file, header) for key, file in settings.adapters.items()}
        self._projector_versions = (version_of(self.projector.path),) if self.projector else ()
        self._adapter_versions = tuple((k, version_of(e.path)) for k, e in self.adapters.items())
        companions = [*filter(None, [self.projector]), *self.adapters.values()]
        companion_bytes = sum(each.weights + each.buffers for each in companions)
        self.footprint = replace(Footprint.of(header), companions=companion_bytes)
        adapter_headers = (read_header(each.path) for each in self.adapters.values())
        self._obstacle = obstacle_in_files(header, adapter_headers)
        rounding = "" if settings.kv_type == "f16" else f" {settings.kv_type}"
        self._fingerprint = fingerprint(path, f"{self.template}{rounding}")
        self.draft_model: DraftModel | None = None
        """`with_draft_model` sets this, since the search reads other models' files."""

    def fit(self, free: int, gpu: Gpu | None = None, kernels: str | None = None) -> Fit:
        if self.draft_model:
            footprints = self.footprint, self.draft_model.footprint
            return fit_with_draft_model(*footprints, self.settings, free, gpu, kernels)
        return fit(self.footprint, self.settings, free, gpu, kernels)

    def info(self, fit: Fit) -> ModelInfo:
        """Describe the model as far as that is possible without asking llama.cpp for devices."""
        kind, max_seqs = self.footprint.kind, self.settings.seqs_in_step
        dimensions = self.footprint.dimensions if kind == "embedding" else 0
        is_all_on_gpu = fit.gpu_layers > len(self.footprint.layers) and not fit.cpu_expert_layers
        info = ModelInfo(
            self.name,
            fit.device,
            fit.ctx,
            max_seqs,
            self._fingerprint,
            kind,
            dimensions,
            projector=self.projector.fingerprint if self.projector else None,
            adapters=tuple((name, each.fingerprint) for name, each in self.adapters.items()),
            mapped_bytes=fit.mapped,
            gpu_bytes=fit.on_gpu,
            cpu_bytes=0 if is_all_on_gpu else max(0, fit.total - fit.on_gpu),
            files=self._versions,
            projector_files=self._projector_versions,
            adapter_files=self._adapter_versions,
        )
        if self._obstacle or self.settings.kernels == "off":
            return info.with_obstacle(self._obstacle or obstacle_on_machine(None, 0))
        return info

    def info_as_loaded(self, fit: Fit) -> ModelInfo:
        """Describe the model, given a fit that was made with this machine's GPUs and kernels."""
        obstacle = self._obstacle or obstacle_on_machine(fit.kernels, fit.gpu_layers)
        return replace(self.info(fit), kernels=fit.kernels or LLAMA_CPP).with_obstacle(obstacle)


def read_template(path: Path | None) -> str | None:
    if path is None:
        return None
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise ModelError(f"Can't read the chat template {path}: {reason}.") from None
    if "messages" not in text:
        raise ModelError(f"{path} is no chat template: it never uses `messages`.")
    return text
