"""How an engine is set up. `None` leaves the choice to the machine and the model."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field


class EngineSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    ctx: int | None = Field(None, ge=2, le=2**24)
    kv_tokens: int | None = Field(None, ge=2, le=2**24)
    max_seqs: int = Field(16, ge=1, le=128)
    threads: int | None = Field(None, ge=1, le=512)
    gpu_layers: int | None = Field(None, ge=-1, le=10_000)
    no_mmap: bool = False
    chat_template: Path | None = None
    batch_share: float = Field(0.1, ge=0, lt=1)
    batch_wait: float = Field(0, ge=0, le=3600)
    timeout: float = Field(600, gt=0)
