"""Keywords, for type checkers. `make generate` writes this file."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from pydantic import BaseModel

from makeway.protocol import ReasoningEffort


class Settings(TypedDict, total=False):
    ctx: int | None
    kv_tokens: int | None
    kv_type: Literal["f16", "q8_0", "q4_0"]
    max_seqs: int | None
    threads: int | None
    gpu_layers: int | None
    cpu_moe: bool
    no_mmap: bool
    kernels: Literal["auto", "off"]
    draft: str | os.PathLike[str]
    chat_template: str | os.PathLike[str] | None
    mmproj: str | os.PathLike[str] | None
    lora: Sequence[str]
    cache_dir: str | os.PathLike[str] | None
    cache_size: str
    timeout: float
    batch_share: float
    batch_wait: float
    backend: Literal["local", "vllm"] | None
    backend_url: str | None
    dtype: str | None
    gpu_memory_utilization: float | None
    backend_args: Sequence[str]


class BatchKeywords(TypedDict, total=False):
    limit: int | None
    sample: int | None
    fresh: bool
    where: str | Sequence[str] | Mapping[str, Any] | None
    system: str | None
    schema: dict[str, Any] | type[BaseModel] | str | os.PathLike[str] | None
    choices: Any
    examples: Any
    method: Literal["auto", "model", "classifier"]
    embedder: str | os.PathLike[str] | None
    agree: float | None
    image: str | None
    votes: int
    max_tokens: int | None
    temperature: float | None
    seed: int | None
    reasoning_effort: ReasoningEffort | None
    truncate: str | None
    column: str | None
    confidence: bool
    truth: str | Sequence[str] | Mapping[str, str] | None
    explode: str | None


class ExtractKeywords(TypedDict, total=False):
    limit: int | None
    sample: int | None
    fresh: bool
    where: str | Sequence[str] | Mapping[str, Any] | None
    column: str
    examples: Any
    locale: str | None
    confidence: bool
    truth: str | Sequence[str] | Mapping[str, str] | None


class EmbedKeywords(TypedDict, total=False):
    limit: int | None
    sample: int | None
    fresh: bool
    where: str | Sequence[str] | Mapping[str, Any] | None
    column: str
    group: float | None
    truncate: bool


class MatchKeywords(TypedDict, total=False):
    limit: int | None
    sample: int | None
    fresh: bool
    where: str | Sequence[str] | Mapping[str, Any] | None
    min_confidence: float


class ThemesKeywords(TypedDict, total=False):
    limit: int | None
    sample: int | None
    fresh: bool
    where: str | Sequence[str] | Mapping[str, Any] | None
    count: int | None
    embedder: str | os.PathLike[str] | None
