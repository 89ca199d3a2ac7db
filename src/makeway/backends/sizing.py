"""Choose the sizes that the user left open."""

from dataclasses import dataclass

from makeway.errors import RequestError
from makeway.protocol.settings import EngineSettings

_LONGEST_DEFAULT_CTX = 32_768
_ROOMY_POOL = 16_384
_SMALLEST_DEFAULT_POOL = 2_048
_SMALLEST_HOST_BUDGET = 256 * 2**20


@dataclass(frozen=True)
class Sizes:
    ctx: int
    kv_tokens: int
    host_budget: int
    """Bytes for parked requests and for chats that a job pushed out of the pool."""


def choose_sizes(settings: EngineSettings, trained_ctx: int, token_bytes: int, spare: int) -> Sizes:
    """`spare` is the memory that is free once the weights are in."""
    ctx = settings.ctx or min(trained_ctx, _LONGEST_DEFAULT_CTX)
    affordable = max(_SMALLEST_DEFAULT_POOL, spare // 2 // max(1, token_bytes) // 256 * 256)
    pool = settings.kv_tokens or max(settings.ctx or 0, min(max(ctx, _ROOMY_POOL), affordable))
    if settings.ctx and settings.ctx > pool:
        raise RequestError(
            f"A request of {settings.ctx} tokens (--ctx) can't fit in a pool of {pool} "
            "(--kv-tokens). Raise the pool, or leave one of them out.",
            "ctx",
        )
    host_budget = max(_SMALLEST_HOST_BUDGET, min(2 * pool * token_bytes, spare // 4))
    return Sizes(min(ctx, pool), pool, host_budget)
