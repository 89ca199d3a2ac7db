"""List the models that a server has, and find the model that a request names.

A name is looked up among the server's own models first, and then in the library. The server's "own"
models are those whose `Origin` is not "library". No name makes the server download a model, or open
any other file.
"""

import logging
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import count
from pathlib import Path
from typing import Literal

from makeway.errors import MakewayError, ModelError, RequestError
from makeway.jobs.runner import JobRunner
from makeway.jobs.store.database import StoreError
from makeway.jobs.store.jobs import JobStore
from makeway.jobs.tasks.run import Translator
from makeway.models import gguf_files, library
from makeway.models.near_misses import why_not_answered
from makeway.models.ollama_files import OllamaOnlyError
from makeway.models.starter import EMBEDDING_STARTER
from makeway.models.weights import was_replaced
from makeway.protocol import Json
from makeway.protocol.backend import Backend, ModelInfo, ModelKind
from makeway.protocol.settings import EngineSettings
from makeway.server.defaults import NO_DEFAULTS, Defaults, WithAdapter, WithDefaults
from makeway.server.listing import Listed, library_listing
from makeway.server.metrics import PrometheusMetrics
from makeway.workers.model_pool import ModelPool, PooledModel

Origin = Literal["named", "added", "library"]
"""How a model came to be served.

A "named" model was an argument of `serve`. An "added" model is a further table of the configuration
file, an adapter, or a file that a command added. A "library" model was looked up for a request.
Named models are preferred as stand-ins for unknown names, so that adding a model breaks no client.
"""
_MOST_LOGGED_NAMES = 1000
_RETIRED_SECONDS = 3

log = logging.getLogger("makeway.server")


class ModelNotFound(RequestError):
    code = "model_not_found"


@dataclass(eq=False)
class Served:
    """A model that takes requests, with the runner of its jobs. It need not be loaded."""

    backend: Backend
    runner: JobRunner
    origin: Origin
    defaults: Defaults
    pooled: PooledModel | None
    """The model's entry in the pool, or `None` on vLLM and replicas, which are never unloaded."""
    library_version: object = None
    """The library's version when the name was last found there, or `None` for any other name."""

    @property
    def is_current(self) -> bool:
        """Whether the name still means this model. This stats a few files, and reads none."""
        if self.library_version is not None and self.library_version != library.version():
            return False
        return not (self.pooled and was_replaced(self.backend.info))

    @property
    def is_own(self) -> bool:
        return self.origin != "library"

    @property
    def name(self) -> str:
        return self.backend.info.name

    def status(self) -> Json:
        info, stats = self.backend.info, self.backend.stats()
        return {
            "name": info.name,
            "kind": info.kind,
            "state": stats.state,
            "device": info.device,
            "context": info.ctx,
            "memory_bytes": stats.memory_bytes,
            "requests": sum([*stats.running.values(), *stats.waiting.values()]),
            "unloads_in": self.pooled.seconds_left if self.pooled else None,
        }


class Catalog:
    def __init__(
        self,
        jobs: JobStore,
        translator: Translator,
        pool: ModelPool,
        folders: tuple[Path, ...] = (),
        *,
        strict: bool = False,
    ) -> None:
        self._jobs, self._translator, self._pool = jobs, translator, pool
        self._folders, self._strict = folders, strict
        self.metrics = PrometheusMetrics()
        self.models: list[Served] = []
        self.retired: list[Served] = []
        """Models whose names now mean other files. They finish their requests and jobs."""
        self._adding = threading.RLock()
        self._unknown: set[str] = set()

    @property
    def current_and_retired(self) -> list[Served]:
        return self.models + self.retired

    def add(
        self, backend: Backend, origin: Origin = "named", defaults: Defaults = NO_DEFAULTS
    ) -> Served:
        """Serve a back end and its adapters. Raise `RequestError` if a name is taken."""
        models = self._serve(backend, origin, defaults)
        for served in models:
            if served.is_own and any(m.name == served.name for m in self.models):
                for model in models:
                    model.runner.close()
                raise RequestError(f"Two models are called {served.name}. Rename one.")
        self.models += models
        return models[0]

    def _serve(self, backend: Backend, origin: Origin, defaults: Defaults) -> list[Served]:
        """Return the model, and a model for each of its adapters."""
        pooled, version = self._pool.models.get(backend), library.version()
        backend = backend if defaults == NO_DEFAULTS else WithDefaults(backend, defaults)
        models: list[Served] = []
        for variant in [
            backend,
            *(WithAdapter(backend, name) for name, _ in backend.info.adapters),
        ]:
            observed = self.metrics.observed(variant)
            runner = JobRunner(self._jobs, observed, self._translator, self)
            models.append(Served(observed, runner, "added" if models else origin, defaults, pooled))
        if pooled and self._path_in_library(models[0].name) == pooled.path:
            models[0].library_version = version
        return models

    def _path_in_library(self, name: str) -> Path | None:
        with suppress(ModelError):  # A damaged library is no reason to refuse a model that is here.
            if entry := library.find(name, self._folders):
                return entry.path
        return None

    def _current(self, served: Served) -> Served:
        """Return the model that the name of `served` means now.

        After `makeway add`, a pull or the replacement of a file, that is a new model, and the old
        model is retired.
        """
        if served.is_current or not (old := served.pooled):
            return served
        with self._adding:
            if family := [model for model in self.models if model.pooled is old]:
                base, version = family[0], library.version()
                follows_library = base.library_version is not None
                in_library = self._path_in_library(base.name) if follows_library else None
                path = in_library or old.path
                if path == old.path and not was_replaced(base.backend.info):
                    base.library_version = version if follows_library else None
                    return served
                supervisor = self._pool.add(base.name, gguf_files.check(path), old.settings)
                self._pool.models[supervisor].idle_unload = old.idle_unload
                self._retire(old, self._serve(supervisor, base.origin, base.defaults))
            return next(model for model in self.models if model.name == served.name)

    def _retire(self, pooled: PooledModel, successors: list[Served]) -> None:
        old = [model for model in self.models if model.pooled is pooled]
        log.info("%s is now another file.", old[0].name)
        pooled.supervisor.last_used = time.monotonic()
        index = self.models.index(old[0])
        kept = [model for model in self.models if model not in old]
        self.retired, self.models = self.retired + old, kept[:index] + successors + kept[index:]

    def end_retired(self) -> None:
        """Close the retired models that have no work left.

        A model must have been unused for a moment, since a request may have just found it.
        """
        with self._adding:
            for pooled in [m.pooled for m in self.retired if m.pooled and not m.backend.info.base]:
                family = [model for model in self.retired if model.pooled is pooled]
                supervisor = pooled.supervisor
                is_quiet = time.monotonic() - supervisor.last_used > _RETIRED_SECONDS
                if is_quiet and not (supervisor.requests or any(m.runner.busy for m in family)):
                    self.retired = [model for model in self.retired if model not in family]
                    for model in family:
                        model.runner.close()
                    self._pool.remove(supervisor)

    def add_file(self, name: str, path: Path) -> Served:
        """Serve the model in a file. The path may be any file, so only the owner may call this."""
        with self._adding:
            return self._with_file(path, None) or self.add(
                self._pool.load_another(self._free_name(name), path), "added"
            )

    def own_model(self, name: str | None, kind: ModelKind | None) -> Served | None:
        """Return the server's own model of that name and kind, or the default one for no name.

        This reads no file, so it may be called on the event loop.
        """
        models = [m for m in self.models if m.is_own and kind in (None, m.backend.info.kind)]
        if not name:
            chats = [model for model in models if model.backend.info.kind == "chat"]
            return next(iter(chats or models), None)
        return next(
            (m for spelling in library.spellings(name) for m in models if m.name == spelling), None
        )

    def named(self, name: str | None, kind: ModelKind | None = None) -> Served | None:
        """Return the model of that name, from the server's own models or the library.

        No other model stands in. A library model's process starts with its first request.
        """
        if served := self.own_model(name, kind):
            return self._current(served)
        if not name:
            return None
        if not (entry := library.find(name, self._folders)):
            return None
        listed = self._usable(entry)
        if kind not in (None, listed.info.kind):
            return None
        with self._adding:
            for old in (m for m in self.models if not m.is_own and m.name == entry.name):
                if old.pooled and old.pooled.path != entry.path:
                    self._retire(old.pooled, [])
            return self._with_file(entry.path, listed.defaults) or self.add(
                self._pool.add(self._free_name(entry.name), entry.path, listed.settings),
                "library",
                listed.defaults,
            )

    def find(self, name: str | None, kind: ModelKind | None, *, strict: bool = False) -> Served:
        """Return the model that should answer a request, or raise `ModelNotFound`.

        Clients often send a fixed name. So if the name is unknown and there is one obvious model of
        the kind, that model stands in. No model stands in with `strict` or --strict-names, or if
        `why_not_answered` has advice about the name.
        """
        if served := self.named(name, kind):
            return served
        kind = kind or (self.own_model(None, None) or self.models[0]).backend.info.kind
        models = [m for m in self.models if m.backend.info.kind == kind and m.is_own]
        candidates = [model for model in models if model.origin == "named"] or models
        advice = name and why_not_answered(
            name,
            [*self.library_names(), *(m.name for m in self.models if kind == m.backend.info.kind)],
        )
        if len(candidates) == 1 and name and not (advice or strict or self._strict):
            self._note_unknown(name, candidates[0])
            return self._current(candidates[0])
        of_kind = [listed for listed in self.listed() if listed.info.kind == kind]
        is_the_only_file = kind != "chat" and len({listed.path for listed in of_kind}) == 1
        may_stand_in = is_the_only_file and not (models or advice or strict or self._strict)
        if may_stand_in and (served := self.named(of_kind[0].info.name, kind)):
            if name:
                self._note_unknown(name, served)
            return served
        names = ", ".join(listed.info.name for listed in of_kind)
        wanted = f"There is no {kind} model {name!r} here." if name else f"Name a model for {kind}."
        wanted += f" {advice}" if advice else ""
        missing = f"This server has no {kind} model. Its owner can `makeway pull` one."
        raise ModelNotFound(f"{wanted} Choose one of: {names}." if names else missing)

    def embedder(self, name: str) -> Backend:
        return self.find(name, "embedding", strict=True).backend

    def embedder_for_job(self, name: str | None) -> ModelInfo | None:
        """Return a job's embedding model, or `None` if it names none and there is no default.

        The default is an embedding model that was named to `serve`, or else the starter model.
        """
        if name:
            return self.embedder(name).info
        named = (
            m for m in self.models if (m.origin, m.backend.info.kind) == ("named", "embedding")
        )
        served = self.named(next((m.name for m in named), EMBEDDING_STARTER), "embedding")
        return served.backend.info if served else None

    def has_chats(self) -> bool:
        return any(
            active.request.lane == "interactive"
            for pooled in list(self._pool.models.values())
            for active in list(pooled.supervisor.requests.values())
        )

    def loaded(self) -> list[Served]:
        return [model for model in self.models if model.backend.stats().state != "unloaded"]

    def listed(self) -> list[Listed]:
        own = [self.listing_of(model) for model in self.models if model.is_own]
        return [*own, *filter(None, map(self._listing_or_none, self.library_names().values()))]

    def listing_of(self, model: Served) -> Listed:
        pooled = model.pooled
        path, settings = (pooled.path, pooled.settings) if pooled else (None, EngineSettings())
        return Listed(model.backend.info, path, settings, model.defaults, model.is_own)

    def library_names(self) -> dict[str, library.Entry]:
        taken = {model.name for model in self.models if model.is_own}
        return {e.name: e for e in library.entries(self._folders) if e.name not in taken}

    def described(self, name: str) -> Listed:
        """Return the listing of the model of that name, or raise `ModelNotFound`."""
        if served := self.own_model(name, None):
            self._current(served)
        listed = {each.info.name: each for each in self.listed()}
        found = self.own_model(name, None) or library.find(name, self._folders)
        if isinstance(found, library.Entry) and found.name not in listed:
            self._usable(found)
        if not (found and found.name in listed):
            raise ModelNotFound(
                f"There is no model {name!r} here. This server has: {', '.join(listed)}."
            )
        return listed[found.name]

    def _usable(self, entry: library.Entry) -> Listed:
        """Return the listing of a library model, or raise an error that a client may see.

        Only a file that needs Ollama is explained. Other causes may have the owner's paths, so they
        go to the log.
        """
        try:
            return library_listing(entry, self._pool.settings_for_others)
        except OllamaOnlyError as error:
            raise RequestError(str(error), "model") from None
        except (MakewayError, OSError) as error:
            _leave_out(entry.name, str(error))
            raise ModelError(f"{entry.name} can't be used. See the server's log.") from None

    def _listing_or_none(self, entry: library.Entry) -> Listed | None:
        try:
            return library_listing(entry, self._pool.settings_for_others)
        except (MakewayError, OSError) as error:
            _leave_out(entry.name, str(error))
            return None

    def _with_file(self, path: Path, defaults: Defaults | None) -> Served | None:
        """Return a model that already serves the file, so that no file is loaded twice."""
        same = (self._current(m) for m in self.models if m.pooled and m.pooled.path == path)
        fitting = (m for m in same if defaults in (None, m.defaults))
        return next((m for m in fitting if m.pooled and m.pooled.path == path), None)

    def _free_name(self, name: str) -> str:
        taken = {model.name for model in self.models}
        names = (f"{name}-{number}" if number > 1 else name for number in count(1))
        return next(name for name in names if name not in taken)

    def _note_unknown(self, name: str, answering: Served) -> None:
        if (name := name[:100]) not in self._unknown and len(self._unknown) < _MOST_LOGGED_NAMES:
            self._unknown.add(name)
            message = "There is no %s model %r, so %s answers. --strict-names would refuse that."
            log.warning(message, answering.backend.info.kind, name, answering.name)

    def add_models_of_jobs(self) -> None:
        """Serve the library models that unfinished jobs need, since no request asks for them."""
        with suppress(StoreError):  # The job runners report a store that fails.
            active = self._jobs.active() if self._jobs.database.path.exists() else []
            for name in {job.model_name for job in active}:
                with suppress(MakewayError):
                    self.named(name)

    def wake_runners(self) -> None:
        for model in self.current_and_retired:
            model.runner.wake()

    def stop_runners(self) -> None:
        for model in self.current_and_retired:
            model.runner.close()

    def end_models(self) -> None:
        for model in self.current_and_retired:
            model.backend.close()


@cache
def _leave_out(name: str, why: str) -> None:
    """Warn that a model is unusable. The cache makes each warning appear only once."""
    log.warning("%r is left out of the library: %s", name, why)
