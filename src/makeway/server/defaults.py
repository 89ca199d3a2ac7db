"""Wrap a back end, to give its requests a default system message and sampling, or an adapter."""

import hashlib
from dataclasses import dataclass, field, replace
from typing import Any

from makeway.models.library import Entry
from makeway.protocol.backend import Backend, Forwarding, ModelInfo, Sink
from makeway.protocol.conversation import Conversation, Message
from makeway.protocol.request import Request, Sampling
from makeway.protocol.validation import validated

OLLAMA_NAMES = {"num_predict": "max_tokens", "repeat_penalty": "repetition_penalty"}


@dataclass(frozen=True)
class Defaults:
    system: str | None = None
    sampling: Sampling = field(default_factory=Sampling)

    @staticmethod
    def of(entry: Entry) -> "Defaults":
        return Defaults(entry.system, validated(Sampling, from_ollama(entry.options)))

    def applied(self, request: Request) -> Request:
        """Return the request with these defaults wherever it has no value of its own."""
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
    """Return the sampling fields among Ollama's options, under makeway's names."""
    fields = {OLLAMA_NAMES.get(name, name): value for name, value in options.items()}
    # To Ollama, a smaller number means no limit, or no seed.
    for name, least in (("max_tokens", 1), ("seed", 0)):
        if isinstance(fields.get(name), int) and fields[name] < least:
            del fields[name]
    return {name: value for name, value in fields.items() if name in Sampling.model_fields}


class WithDefaults(Forwarding):
    def __init__(self, inner: Backend, defaults: Defaults) -> None:
        super().__init__(inner)
        self._defaults = defaults

    @property
    def info(self) -> ModelInfo:
        """The fingerprint covers the defaults, so a job never mixes answers to different ones."""
        info, defaults = self._inner.info, self._defaults
        given = [info.fingerprint, defaults.system, defaults.sampling.model_dump(exclude_none=True)]
        return replace(info, fingerprint=hashlib.sha256(ascii(given).encode()).hexdigest()[:16])

    def generate(self, request: Request, sink: Sink) -> None:
        self._inner.generate(self._defaults.applied(request), sink)

    def tokenize(self, request: Request) -> list[int]:
        return self._inner.tokenize(self._defaults.applied(request))


class WithAdapter(Forwarding):
    """A LoRA adapter, which clients and jobs see as a model. It runs in its base's process."""

    def __init__(self, base: Backend, name: str) -> None:
        super().__init__(base)
        self._name = name

    @property
    def info(self) -> ModelInfo:
        info = self._inner.info
        both = f"{info.fingerprint} {dict(info.adapters)[self._name]}".encode()
        fingerprint = hashlib.sha256(both).hexdigest()[:16]
        files = (*info.files, *(file for name, file in info.adapter_files if name == self._name))
        return replace(
            info, name=self._name, fingerprint=fingerprint, adapters=(), base=info.name, files=files
        )

    def generate(self, request: Request, sink: Sink) -> None:
        self._inner.generate(replace(request, adapter=self._name), sink)
