"""How an engine is set up. `None` leaves the choice to the machine and the model."""

from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

STEP_TOKENS = 512


def step_outputs(slots: int) -> int:
    """The most rows of logits in a step. llama.cpp wants one for each slot, and the scratch one."""
    return min(max(64, slots + 1), STEP_TOKENS)


class EngineSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    ctx: int | None = Field(None, ge=2, le=2**24)
    kv_tokens: int | None = Field(None, ge=2, le=2**24)
    max_seqs: int = Field(16, ge=1, le=128)
    threads: int | None = Field(None, ge=1, le=512)
    gpu_layers: int | None = Field(None, ge=-1, le=10_000)
    no_mmap: bool = False
    kernels: Literal["auto", "off"] = "auto"
    chat_template: Path | None = None
    batch_share: float = Field(0.1, ge=0, lt=1)
    batch_wait: float = Field(0, ge=0, le=3600)
    timeout: float = Field(600, gt=0)
    backend: Literal["local", "vllm"] | None = None
    backend_url: str | None = Field(None, pattern=r"^https?://[^/\s]+")
    dtype: str | None = Field(None, pattern=r"^\w+$")
    gpu_memory_utilization: float | None = Field(None, gt=0, le=1)
    backend_args: tuple[str, ...] = ()

    @property
    def uses_vllm(self) -> bool:
        return self.backend == "vllm" or self.backend_url is not None

    def time_limit(self, wanted: float | None) -> float:
        return min(wanted or self.timeout, self.timeout)

    def changed(self, *names: str) -> list[str]:
        """Those of these settings that are not at their defaults."""
        return [n for n in names if getattr(self, n) != EngineSettings.model_fields[n].default]

    @model_validator(mode="after")
    def _check_backend(self) -> Self:
        wrong = self.changed("backend_url", "dtype", "gpu_memory_utilization", "backend_args")
        if wrong and (self.backend == "local" or not self.uses_vllm):
            raise ValueError(f"{wrong[0]} is only for vLLM. Choose that with --backend vllm")
        return self
