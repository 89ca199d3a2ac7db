"""Give a model's requests its adapter, and its system message and sampling where they have none."""

import hashlib
from dataclasses import dataclass, field, replace
from typing import Any

from makeway.models.library import Entry
from makeway.protocol.backend import Backend, ModelInfo, Sink
from makeway.protocol.conversation import Conversation, Message
from makeway.protocol.request import Request, Sampling
from makeway.protocol.validation import validated

_OLLAMA_NAMES = {"num_predict": "max_tokens", "repeat_penalty": "repetition_penalty"}


@dataclass(frozen=True)
class Defaults:
    system: str | None = None
    sampling: Sampling = field(default_factory=Sampling)

    @staticmethod
    def of(entry: Entry) -> "Defaults":
        return Defaults(entry.system, validated(Sampling, from_ollama(entry.options)))

    def applied(self, request: Request) -> Request:
        chat = request.prompt
        if (
            self.system
            and isinstance(chat, Conversation)
            and chat.messages[0].role not in ("system", "developer")
        ):
            chat = replace(
                chat, messages=[Message(role="system", content=self.system), *chat.messages]
            )
        return replace(request, prompt=chat, sampling=request.sampling.over(self.sampling))


NO_DEFAULTS = Defaults()


def from_ollama(options: dict[str, Any]) -> dict[str, Any]:
    """The sampling fields among Ollama's options. Its negative numbers mean no limit or no seed."""
    fields = {_OLLAMA_NAMES.get(name, name): value for name, value in options.items()}
    for name in ("max_tokens", "seed"):
        if isinstance(fields.get(name), int) and fields[name] < (name == "max_tokens"):
            del fields[name]
    return {name: value for name, value in fields.items() if name in Sampling.model_fields}


class WithDefaults:
    def __init__(self, backend: Backend, defaults: Defaults) -> None:
        self._backend, self._defaults = backend, defaults
        self.detokenize, self.cancel = backend.detokenize, backend.cancel
        self.stats, self.close = backend.stats, backend.close

    @property
    def info(self) -> ModelInfo:
        """With another fingerprint, so that a job never mixes answers to other defaults."""
        info, defaults = self._backend.info, self._defaults
        given = [info.fingerprint, defaults.system, defaults.sampling.model_dump(exclude_none=True)]
        return replace(info, fingerprint=hashlib.sha256(ascii(given).encode()).hexdigest()[:16])

    def generate(self, request: Request, sink: Sink) -> None:
        self._backend.generate(self._defaults.applied(request), sink)

    def tokenize(self, request: Request) -> list[int]:
        return self._backend.tokenize(self._defaults.applied(request))


class WithAdapter:
    """Another model to clients and jobs, in the process of its base."""

    def __init__(self, base: Backend, name: str) -> None:
        self._base, self._name = base, name
        self.tokenize, self.detokenize = base.tokenize, base.detokenize
        self.cancel, self.stats, self.close = base.cancel, base.stats, base.close

    @property
    def info(self) -> ModelInfo:
        info = self._base.info
        both = f"{info.fingerprint} {dict(info.adapters)[self._name]}".encode()
        own = hashlib.sha256(both).hexdigest()[:16]
        return replace(info, name=self._name, fingerprint=own, adapters=(), base=info.name)

    def generate(self, request: Request, sink: Sink) -> None:
        self._base.generate(replace(request, adapter=self._name), sink)
