"""Describe a model to clients from its file, without loading the model."""

from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from makeway.errors import ModelError
from makeway.machine import available_memory, find_gpu
from makeway.models import gguf_files, library
from makeway.models.model_file import ModelFile
from makeway.models.weights import version_of
from makeway.protocol import Json
from makeway.protocol.backend import ModelInfo
from makeway.protocol.settings import EngineSettings
from makeway.server.defaults import Defaults


@dataclass(frozen=True)
class Listed:
    """A model as it is listed to clients. Listing a model doesn't load it."""

    info: ModelInfo
    path: Path | None
    settings: EngineSettings
    defaults: Defaults
    is_own: bool

    def facts(self) -> Json:
        info = self.info
        if self.path is None:
            abilities = ["chat", "completion", "tools"] if info.kind == "chat" else [info.kind]
            return {
                "name": info.name,
                "kind": info.kind,
                "context": info.ctx,
                "capabilities": abilities,
                **info.repeatability,
            }
        try:
            facts = _facts(info.name, self.path, self.settings, _versions(self.path))
        except ModelError:  # The error's message has the owner's paths.
            raise ModelError(f"The file of {info.name} can't be read.") from None
        return facts | {"context": info.ctx, **info.repeatability}


def library_listing(entry: library.Entry, settings: EngineSettings) -> Listed:
    """Return the listing of a library model that would run with these settings."""
    settings = replace(settings, mmproj=entry.projector)
    info = _info(entry.name, entry.path, settings, _versions(entry.path))
    return Listed(info, entry.path, settings, Defaults.of(entry), False)


def _versions(path: Path) -> object:
    return tuple(map(version_of, gguf_files.part_paths(path)))


@lru_cache(4096)
def _info(name: str, path: Path, settings: EngineSettings, stamps: object) -> ModelInfo:
    """Read a model's description from its file. `stamps` only serves as part of the cache key."""
    file = ModelFile(name, gguf_files.check(path), settings)
    return file.info(file.fit(available_memory(), find_gpu()))


@lru_cache(1024)
def _facts(name: str, path: Path, settings: EngineSettings, stamps: object) -> Json:
    from makeway.engine.description import describe  # Slow to import.

    file = ModelFile(name, path, settings)
    return describe(file, file.info(file.fit(available_memory(), find_gpu())))
