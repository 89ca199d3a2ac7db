"""List the models that a server has, and find the one that a request's name means.

No name makes it download or open anything.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import count

from makeway.errors import RequestError
from makeway.jobs.runner import JobRunner, Work
from makeway.jobs.store import Job, JobStore
from makeway.protocol.backend import Backend, ModelKind
from makeway.server.metrics import PrometheusMetrics


class ModelNotFound(RequestError):
    pass


@dataclass(frozen=True)
class Served:
    backend: Backend
    runner: JobRunner
    added_later: bool

    @property
    def name(self) -> str:
        return self.backend.info.name


class Catalog:
    def __init__(self, jobs: JobStore, work_for: Callable[[Backend, Job], Work]) -> None:
        self._jobs, self._work_for = jobs, work_for
        self.metrics = PrometheusMetrics()
        self.models: list[Served] = []

    def add(self, backend: Backend, *, later: bool = False) -> None:
        backend = self.metrics.observed(backend)
        runner = JobRunner(self._jobs, backend, partial(self._work_for, backend))
        self.models.append(Served(backend, runner, later))

    def free_name(self, name: str) -> str:
        taken = {model.name for model in self.models}
        names = (f"{name}-{number}" if number > 1 else name for number in count(1))
        return next(name for name in names if name not in taken)

    def find(self, name: str | None, kind: ModelKind | None) -> Served:
        if kind is None:
            kinds = {model.name: model.backend.info.kind for model in self.models}
            kind = kinds.get(name or "", "chat" if "chat" in kinds.values() else "embedding")
        models = [model for model in self.models if model.backend.info.kind == kind]
        for model in models:
            if not name or name == model.name:
                return model
        # A model that the owner adds for a chat must not break clients that send any name.
        usual = [model for model in models if not model.added_later] or models
        if len(usual) == 1:
            return usual[0]
        names = ", ".join(model.name for model in models)
        message = f"There is no {kind} model {name!r} here. Choose one of: {names}."
        missing = f"This server has no {kind} model. Its owner can name one to `makeway serve`."
        raise ModelNotFound(message if models else missing)

    def wake_runners(self) -> None:
        for model in self.models:
            model.runner.wake()

    def stop_runners(self) -> None:
        for model in self.models:
            model.runner.close()

    def end_models(self) -> None:
        for model in self.models:
            model.backend.close()
