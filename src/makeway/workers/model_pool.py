"""Keep the models that share this machine, each in a child process that is started on demand.

When memory is short, idle models are unloaded, least recently used first.
"""

import logging
import threading
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from makeway import machine
from makeway.errors import MakewayError
from makeway.models.fit import USABLE, Fit, ModelFile
from makeway.protocol.settings import EngineSettings
from makeway.workers.child import ChildWorker
from makeway.workers.opener import open_local
from makeway.workers.supervisor import Supervisor
from makeway.workers.time_slicer import TimeSlicer

log = logging.getLogger("makeway.engine")


class ModelPool:
    def __init__(self, settings: EngineSettings, idle_unload: float | None) -> None:
        self._settings = settings
        self._models: list[Supervisor[ChildWorker]] = []
        self._paths: dict[Supervisor[ChildWorker], Path] = {}
        self._fits: dict[Supervisor[ChildWorker], Fit] = {}
        self._slicer = TimeSlicer(self._models, settings.batch_share)
        self._making_room = threading.Lock()
        self._closed = threading.Event()
        if idle_unload:
            threading.Thread(target=self._unload_idle, args=(idle_unload,), daemon=True).start()

    def add(
        self, name: str, path: Path, settings: EngineSettings | None = None
    ) -> Supervisor[ChildWorker]:
        """It is loaded on demand."""
        settings = settings or self._settings
        file = ModelFile(name, path, settings)
        model: Supervisor[ChildWorker] = Supervisor(
            file.info(file.fit(machine.available_memory())),
            # Read again each time, because a pull may have replaced the file.
            lambda: self._start(model, ModelFile(name, path, settings)),
            self._slicer.on_request,
        )
        self._paths[model] = path
        self._models.append(model)
        return model

    def find(self, path: Path) -> Supervisor[ChildWorker] | None:
        return next((model for model in self._models if self._paths[model] == path), None)

    def load_another(self, name: str, path: Path) -> Supervisor[ChildWorker]:
        # The template was meant for the first ones.
        model = self.add(name, path, replace(self._settings, chat_template=None))
        try:
            model.load()
        except MakewayError:
            model.close()
            self._models.remove(model)
            del self._paths[model]
            raise
        return model

    def close(self) -> None:
        self._closed.set()
        self._slicer.close()
        for model in self._models:
            model.close()

    def _start(self, model: Supervisor[ChildWorker], file: ModelFile) -> ChildWorker:
        with self._making_room:
            self._fits.pop(model, None)
            idle = sorted((m for m in self._models if m.is_idle), key=lambda m: m.last_used)
            wanted = file.fit(self._free() + sum(self._fits[other].total for other in idle))
            for other in idle:
                if wanted.total > USABLE * self._free() and other.unload():
                    log.info("Unloaded %s to make room for %s.", other.info.name, file.name)
            free = self._free()
            self._fits[model] = file.fit(free)
            return ChildWorker(partial(open_local, file, free))

    def _free(self) -> int:
        """The system counts mapped weights as free, and can't know what a loading model takes."""
        claimed = sum(
            fit.weights * fit.mmap if model.process else fit.total
            for model, fit in self._fits.items()
            if model.state != "unloaded"
        )
        return max(0, machine.available_memory() - claimed)

    def _unload_idle(self, seconds: float) -> None:
        while not self._closed.wait(min(1, seconds / 4)):
            for model in self._models:
                if time.monotonic() - model.last_used > seconds and model.unload():
                    log.info("Unloaded %s after %g idle seconds.", model.info.name, seconds)
