"""The engines' keywords, for type checkers. `make generate` writes this file."""

import os
from collections.abc import Sequence
from typing import Literal, TypedDict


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
