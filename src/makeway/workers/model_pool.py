"""Keep the models that share this machine, each in a child process that is started on demand.

When main memory or the GPU's is short, idle models are unloaded, least recently used first.
"""

import logging
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import inf
from pathlib import Path

from makeway import machine
from makeway.errors import MakewayError
from makeway.models.draft_models import with_draft_model
from makeway.models.fit import Fit
from makeway.models.footprint import Footprint
from makeway.models.model_file import ModelFile
from makeway.models.unloading import IdleModel, models_to_unload
from makeway.protocol.settings import EngineSettings
from makeway.workers.child import ChildWorker
from makeway.workers.opener import open_local
from makeway.workers.supervisor import Supervisor
from makeway.workers.time_slicer import TimeSlicer

_TICK = 0.2

log = logging.getLogger("makeway.engine")


@dataclass
class PooledModel:
    supervisor: Supervisor[ChildWorker]
    path: Path
    settings: EngineSettings
    footprint: Footprint
    idle_unload: float | None
    """The idle seconds after which the model is unloaded. With 0 or `None`, it stays loaded."""
    fit: Fit | None = None
    _keep_alive: float | None = None

    def keep_alive(self, seconds: float | None) -> None:
        """Use a client's limit in place of `idle_unload`, until the model is next unloaded."""
        self.supervisor.last_used = time.monotonic()
        self._keep_alive = seconds

    def unload(self) -> bool:
        """Unload the model unless it is at work, and return whether it is now unloaded."""
        is_gone = self.supervisor.state == "unloaded" or self.supervisor.unload()
        if is_gone:
            self._keep_alive = None
        return is_gone

    def drop_unnamed_draft_model(self) -> bool:
        """Call this after a failed start, which a damaged draft model may have caused.

        Return whether there was a draft model to drop.
        """
        if not (self.fit and self.fit.draft and self.settings.draft == "auto"):
            return False
        name = self.supervisor.info.name
        log.warning("%s did not load with its draft model, and is tried without.", name)
        self.settings = replace(self.settings, draft="off")
        return True

    @property
    def on_gpu(self) -> int:
        """Return the bytes that the model holds on the GPU, or will hold once it has loaded."""
        if not self.fit or self.supervisor.state == "unloaded":
            return 0
        return self.supervisor.info.gpu_bytes if self.supervisor.process else self.fit.on_gpu

    @property
    def seconds_left(self) -> float | None:
        """Return the seconds until the idle model is unloaded, or `None` if there is no limit."""
        limit = self.idle_unload or inf
        if self._keep_alive is not None:
            limit = max(self._keep_alive, _TICK)
        idle = time.monotonic() - self.supervisor.last_used if self.supervisor.is_idle else 0
        return None if limit == inf else max(0, limit - idle)


class ModelPool:
    def __init__(
        self, settings: EngineSettings, idle_unload: float | None, folders: Sequence[Path] = ()
    ) -> None:
        """Draft models are also looked for in `folders`."""
        self._settings, self._idle_unload, self._folders = settings, idle_unload, folders
        self._models: list[Supervisor[ChildWorker]] = []
        self.models: dict[object, PooledModel] = {}
        """The models, keyed by their supervisors."""
        self._slicer = TimeSlicer(self._models, settings.batch_share)
        self._making_room = threading.Lock()
        self._closed = threading.Event()
        threading.Thread(target=self._unload_idle, daemon=True).start()

    @property
    def settings_for_others(self) -> EngineSettings:
        """Return the settings for models that the owner didn't name at the start.

        They leave out the chat template, which was meant for the models that were named with it.
        """
        return replace(self._settings.for_others, chat_template=None)

    def add(
        self, name: str, path: Path, settings: EngineSettings | None = None
    ) -> Supervisor[ChildWorker]:
        """Add a model, which is loaded on demand."""
        settings = settings or self._settings
        file = ModelFile(name, path, settings)
        model: Supervisor[ChildWorker] = Supervisor(
            file.info(file.fit(machine.available_memory(), machine.find_gpu())),
            # Read again each time, because a pull may have replaced the file.
            lambda: self._start(model, ModelFile(name, path, self.models[model].settings)),
            self._slicer.on_request,
            before_end=ChildWorker.settle if settings.cache_dir else lambda _: None,
            fall_back=lambda: self.models[model].drop_unnamed_draft_model(),
        )
        self.models[model] = PooledModel(model, path, settings, file.footprint, self._idle_unload)
        self._models.append(model)
        return model

    def load_another(self, name: str, path: Path) -> Supervisor[ChildWorker]:
        model = self.add(name, path, self.settings_for_others)
        try:
            model.load()
        except MakewayError:
            self.remove(model)
            raise
        return model

    def remove(self, model: Supervisor[ChildWorker]) -> None:
        model.close()
        with self._making_room:
            self._models.remove(model)
            del self.models[model]

    def close(self) -> None:
        self._closed.set()
        self._slicer.close()
        for model in self._models:
            model.close()

    def _start(self, model: Supervisor[ChildWorker], file: ModelFile) -> ChildWorker:
        alone = file
        file = with_draft_model(alone, self._folders)
        # Other models make room only for a draft model that the user named.
        needed = file if file.settings.named_draft_model else alone
        with self._making_room:
            pooled = self.models[model]
            pooled.fit = None
            pooled.footprint = file.footprint
            gpu = self._make_room(needed)
            free, taken_on_gpu = self._free(), self._taken_on_gpu()
            pooled.fit = file.fit(free, gpu)
            return ChildWorker(partial(open_local, file, free, taken_on_gpu=taken_on_gpu))

    def _make_room(self, file: ModelFile) -> machine.Gpu | None:
        """Unload idle models as needed, and return the GPU with the memory that is then free."""
        free, taken_on_gpu = self._free(), self._taken_on_gpu()
        # With no model of ours on the GPU, nothing here depends on a fresh reading.
        gpu = machine.probe_gpu() if taken_on_gpu else machine.find_gpu()
        idle = [
            (each, IdleModel(each.footprint, each.fit.in_main_memory, each.on_gpu))
            for each in sorted(self.models.values(), key=lambda each: each.supervisor.last_used)
            if each.fit and each.supervisor.is_idle
        ]

        def gpu_with(freed: int) -> machine.Gpu | None:
            return replace(gpu, free=gpu.beside(taken_on_gpu).free + freed) if gpu else None

        def plan(freed: int, freed_on_gpu: int) -> Fit:
            return file.fit(free + freed, gpu_with(freed_on_gpu))

        for index in models_to_unload(file.footprint, [sizes for _, sizes in idle], plan):
            other = idle[index][0]
            if other.unload():
                log.info("Unloaded %s to make room for %s.", other.supervisor.info.name, file.name)
        return gpu_with(taken_on_gpu - self._taken_on_gpu())

    def _free(self) -> int:
        """Return the main memory that a new model may count on.

        The system counts mapped weights as free, and can't know what a loading model will take, so
        both are subtracted.
        """
        claimed = sum(
            model.info.mapped_bytes if model.process else fit.in_main_memory
            for model in self._models
            if model.state != "unloaded" and (fit := self.models[model].fit)
        )
        return max(0, machine.available_memory() - claimed)

    def _taken_on_gpu(self) -> int:
        return sum(self.models[model].on_gpu for model in self._models)

    def _unload_idle(self) -> None:
        while not self._closed.wait(_TICK):
            for model in list(self.models.values()):
                if model.seconds_left == 0 and model.unload():
                    log.info("Unloaded %s, which was idle.", model.supervisor.info.name)
