"""Declare the engine's settings.

Each setting is declared only here. Its flag, its environment variable and its Python keyword are
derived from the declaration, and `make generate` writes its reference and its type hint.

This module must not import pydantic, which would slow `makeway --help`.
"""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, ClassVar, Literal

from makeway.declared import option
from makeway.errors import RequestError

STEP_TOKENS = 512
DEFAULT_MAX_SEQS = 16
DRAFTED_STREAMS = 4
"""The most streams that a draft model follows at once."""
DRAFT_CONTEXT = 768
"""The most tokens of each stream that a draft model holds."""
MOST_GUESSES = 12
"""The most tokens that a draft model guesses ahead."""
DRAFT_CELLS = DRAFTED_STREAMS * (DRAFT_CONTEXT + MOST_GUESSES)
DRAFT_SLOTS = 2 * DRAFTED_STREAMS
ENCODED_BYTES = 64 * 2**20
"""The size of the cache of encoded images, which spares a later prompt the encoding."""
PATH_SETTINGS = {"chat_template", "cache_dir", "mmproj"}
"""The settings whose paths, in a configuration file, are relative to that file's folder."""
MODEL_NAME = r"\w[\w.:/-]{0,127}"

KVType = Literal["f16", "q8_0", "q4_0"]
Runtime = Literal["local", "started vLLM", "attached vLLM"]
_LOCAL: tuple[Runtime, ...] = ("local",)
_STARTED_VLLM: tuple[Runtime, ...] = ("started vLLM",)
_ATTACHED_VLLM: tuple[Runtime, ...] = ("attached vLLM",)
_EVERYWHERE = _LOCAL + _STARTED_VLLM + _ATTACHED_VLLM


def step_outputs(slots: int) -> int:
    """Return the most rows of logits in a step.

    llama.cpp needs at least one row for each slot, including the scratch slot.
    """
    return min(max(64, slots + 1), STEP_TOKENS)


def adapters_in(given: Any, folder: Path) -> list[str]:
    """Read a configuration file's `lora` (a table, a list or a string) as NAME=FILE strings.

    Paths are relative to `folder`.
    """
    if isinstance(given, dict):
        pairs = list(given.items())
    else:
        entries = given if isinstance(given, list) else [given]
        pairs = [(name, file) for name, _, file in (str(e).partition("=") for e in entries)]
    return [f"{name}={file and folder / Path(str(file)).expanduser()}" for name, file in pairs]


def draft_in(given: Any, folder: Path) -> Any:
    """Read a configuration file's `draft`. A path is relative to `folder`, and false means off."""
    if isinstance(given, bool):
        return "auto" if given else "off"
    is_name = isinstance(given, str) and given not in ("auto", "off", "")
    return str(folder / given) if is_name and os.path.exists(folder / given) else given


@dataclass(frozen=True, kw_only=True)
class EngineSettings:
    """The settings of one engine. For a setting that is `None`, the machine and the model decide.

    The constructor does not check limits such as `ge`: `validation.validated` does. A setting has
    an effect only in its `runtimes`. `makeway fit` takes the settings that are marked `sizing`. A
    setting with `flag=False` has no command-line flag.
    """

    __pydantic_config__: ClassVar = {
        "extra": "forbid",
        "allow_inf_nan": False,
        "coerce_numbers_to_str": True,
    }

    ctx: int | None = option(
        "Longest request, prompt and answer together, in tokens. "
        "Default: the model's, at most 32,768 and the pool.",
        runtimes=_LOCAL + _STARTED_VLLM,
        sizing=True,
        ge=2,
        le=2**24,
    )
    kv_tokens: int | None = option(
        "Tokens in the KV pool that all requests share. "
        "Default: 16,384 or the context; less if that doesn't fit.",
        runtimes=_LOCAL,
        sizing=True,
        ge=2,
        le=2**24,
    )
    kv_type: KVType = option(
        "The type of the pool's cells. Smaller ones take less memory, and are less exact.",
        "f16",
        runtimes=_LOCAL,
        sizing=True,
    )
    max_seqs: int | None = option(
        f"Sequences in one step, at most 128. Default: {DEFAULT_MAX_SEQS}; "
        "on vLLM with a GPU, 128.",
        runtimes=_EVERYWHERE,
        sizing=True,
        ge=1,
        le=128,
    )
    threads: int | None = option(
        "Compute threads. Default: the usable physical cores.",
        runtimes=_LOCAL,
        sizing=True,
        ge=1,
        le=512,
    )
    gpu_layers: int | None = option(
        "Layers on the GPU; -1 is all. Default: as many as fit, if llama.cpp was built for a GPU.",
        runtimes=_LOCAL,
        sizing=True,
        ge=-1,
        le=10_000,
    )
    cpu_moe: bool = option(
        "Keep all of a model's experts on the CPU. Default: only those that don't fit the GPU.",
        False,
        runtimes=_LOCAL,
        sizing=True,
    )
    no_mmap: bool = option(
        "Read the weights instead of mapping them, on llama.cpp's kernels too.",
        False,
        runtimes=_LOCAL,
        sizing=True,
    )
    kernels: Literal["auto", "off"] = option(
        "With off, llama.cpp's CPU kernels run instead of ours.",
        "auto",
        runtimes=_LOCAL,
        sizing=True,
    )
    draft: str = option(
        "auto, off or MODEL: a much smaller model that guesses the first model's next tokens. "
        "With auto, one that is on this machine already.",
        "auto",
        runtimes=_LOCAL,
        sizing=True,
        min_length=1,
    )
    chat_template: Path | None = option(
        "A Jinja file to use instead of the model's template.", runtimes=_LOCAL + _STARTED_VLLM
    )
    mmproj: Path | None = option(
        "The projector that lets the first model see images. Default: the one beside it.",
        runtimes=_LOCAL,
        sizing=True,
    )
    lora: tuple[str, ...] = option(
        "NAME=FILE: serve this GGUF adapter of the first model as NAME. Repeat it.",
        (),
        runtimes=_LOCAL,
        sizing=True,
    )
    cache_dir: Path | None = option(
        "Keep long chats' KV cache in this folder, for after a restart.", runtimes=_LOCAL
    )
    cache_size: str = option(
        "The most that --cache-dir may hold, as 500MB or 10GB.", "10GB", runtimes=_LOCAL
    )
    timeout: float = option("Seconds that a request may take.", 600, runtimes=_EVERYWHERE, gt=0)
    batch_share: float = option(
        "Batch work's part of the time while chats stream.", 0.1, runtimes=_EVERYWHERE, ge=0, lt=1
    )
    batch_wait: float = option(
        "Seconds for which an idle engine gathers batch requests.",
        0,
        runtimes=_LOCAL,
        ge=0,
        le=3600,
    )
    backend: Literal["local", "vllm"] | None = option(
        "What runs the first model. Default: local.", runtimes=_EVERYWHERE
    )
    backend_url: str | None = option(
        "Attach to the vLLM that runs at this URL.",
        runtimes=_ATTACHED_VLLM,
        pattern=r"^https?://[^/\s]+",
    )
    dtype: str | None = option(
        "For vLLM: the type of the weights.", runtimes=_STARTED_VLLM, pattern=r"^\w+$"
    )
    gpu_memory_utilization: float | None = option(
        "For vLLM: its share of the GPU's memory.", runtimes=_STARTED_VLLM, gt=0, le=1
    )
    backend_args: tuple[str, ...] = option(
        "For vLLM: further arguments. On the command line they follow --.",
        (),
        runtimes=_STARTED_VLLM,
        flag=False,
    )

    def __post_init__(self) -> None:
        _ = self.cache_bytes, self.adapters  # Reading these properties validates their settings.
        if not self.uses_vllm and (wrong := self.without_effect()):
            raise RequestError(f"{wrong[0]} is only for vLLM. Choose that with --backend vllm.")

    @property
    def cache_bytes(self) -> int:
        size = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?(?:([KMGT])(I?))?B?", self.cache_size.upper())
        if not size:
            message = f"cache_size: Give a size such as 10GB, not {self.cache_size!r}."
            raise RequestError(message, "cache_size")
        number, prefix, is_binary = size.groups()
        power = " KMGT".index(prefix or " ")
        return int(float(number) * (1024 if is_binary else 1000) ** power)

    @property
    def adapters(self) -> dict[str, Path]:
        adapters: dict[str, Path] = {}
        for each in self.lora:
            name, _, file = each.partition("=")
            if not (file and re.fullmatch(MODEL_NAME, name)) or name in adapters:
                message = f"lora: Give NAME=FILE, with another name for each, not {each!r}."
                raise RequestError(message, "lora")
            adapters[name] = Path(file).expanduser()
        return adapters

    @property
    def for_others(self) -> EngineSettings:
        """The settings for a server's other models, without files that fit only the first model."""
        draft = "auto" if self.named_draft_model else self.draft
        return replace(self, mmproj=None, lora=(), draft=draft)

    @property
    def named_draft_model(self) -> str | None:
        return None if self.draft in ("auto", "off") else self.draft

    @property
    def runtime(self) -> Runtime:
        if self.backend_url and self.backend != "local":
            return "attached vLLM"
        return "started vLLM" if self.backend == "vllm" else "local"

    @property
    def uses_vllm(self) -> bool:
        return self.runtime != "local"

    @property
    def seqs_in_step(self) -> int:
        return self.max_seqs or DEFAULT_MAX_SEQS

    def time_limit(self, wanted: float | None) -> float:
        return min(wanted or self.timeout, self.timeout)

    def without_effect(self) -> list[str]:
        """Return the names of the changed settings that the chosen runtime ignores."""
        changed = (
            setting for setting in fields(self) if getattr(self, setting.name) != setting.default
        )
        return [
            setting.name for setting in changed if self.runtime not in setting.metadata["runtimes"]
        ]
