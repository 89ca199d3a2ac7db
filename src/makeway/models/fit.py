"""Choose the sizes that the user left open, so that a model fits the machine."""

from bisect import bisect_right
from dataclasses import dataclass, replace

from makeway.errors import RequestError
from makeway.machine import Gpu, readable_size, usable_cores
from makeway.models.footprint import Footprint, Layer
from makeway.protocol.settings import (
    DRAFT_CELLS,
    DRAFT_SLOTS,
    STEP_TOKENS,
    EngineSettings,
    step_outputs,
)

LLAMA_CPP = "llama.cpp"
"""What users are told where our kernels are not in use."""
USABLE = 0.85
"""The part of the free memory that a model may take."""

_LONGEST_DEFAULT_CTX, _LONGEST_DEFAULT_TEXT = 32_768, 2_048
_ROOMY_POOL, _SMALLEST_GPU_POOL, _SMALLEST_POOL = 16_384, 16_384, 2_048
"""An agent's first prompt has about 12,000 tokens."""
_KV_SHARES = {"f16": 1, "q8_0": 17 / 32, "q4_0": 9 / 32}
_FEWEST_SLOTS, _MOST_SLOTS = 3, 254
"""llama.cpp has 256 sequence ids, and the runner keeps two for itself."""
_PROCESSES = 190 * 10**6
"""Python and its libraries, in the server and in the model's process."""
_VOCABULARY_ENTRY = 700
"""Bytes for a token in the tokenizer, the grammar's trie and a step's logits."""
_TOKENIZER_ENTRY = 250
"""A draft model needs no grammar, so each token of its vocabulary takes only these bytes."""
_CPU_STEP = 192
_SMALLEST_HOST_BUDGET = 64 * 2**20


@dataclass(frozen=True)
class Fit:
    """Sizes are in bytes, wherever the layers are."""

    free: int
    weights: int
    kv_pool: int
    buffers: int
    host_budget: int
    """For parked requests and for chats that a job pushed out of the pool. Taken only if needed."""
    ctx: int
    kv_tokens: int
    slots: int
    small_window: bool
    """Whether layers with a sliding window keep only that, for each slot."""
    backups: int
    """There is room for copies of so many recurrent states, with which a step can be aborted."""
    threads: int
    device: str
    gpu_layers: int
    on_gpu: int
    """The part of the total that is in a GPU's own memory."""
    mmap: bool
    repack: bool
    kernels: str | None
    """The instruction set, if our own kernels are to run."""
    warnings: tuple[str, ...]
    draft: int = 0
    """A draft model takes this for its weights, its pool and its buffers."""

    @property
    def total(self) -> int:
        return self.weights + self.kv_pool + self.buffers + self.draft


def fit(
    model: Footprint,
    settings: EngineSettings,
    free: int,
    gpu: Gpu | None = None,
    kernels: str | None = None,
) -> Fit:
    if gpu and gpu.shares_memory:
        gpu = replace(gpu, free=min(gpu.free, free))
    # A slot costs little, unless it holds a whole recurrent state.
    seqs = settings.seqs_in_step
    slots = min(_MOST_SLOTS, seqs + 8 if model.state_bytes else 2 * seqs + 32)
    slots = _FEWEST_SLOTS if model.pool_for_each_slot else slots
    caches = [Cache(model, _KV_SHARES[settings.kv_type], slots, small_window=False)]
    if any(layer.window_bytes for layer in model.layers):
        fewer = range(min(slots, seqs + 2), _FEWEST_SLOTS - 1, -1)
        caches += [replace(caches[0], slots=count, small_window=True) for count in fewer]
    if model.state_bytes and kernels and slots + seqs <= _MOST_SLOTS:
        caches.insert(0, replace(caches[0], backups=seqs))
    plans = [_plan(cache, settings, free, gpu, kernels) for cache in caches]
    plans = [plan for plan in plans if plan.kernels or not plan.backups]
    # The first of the best, since a small window costs the sharing of prefixes, and slots.
    return max(plans, key=lambda plan: (plan.repack, plan.gpu_layers, plan.ctx))


def fit_with_draft_model(
    model: Footprint,
    draft_model: Footprint,
    settings: EngineSettings,
    free: int,
    gpu: Gpu | None = None,
    kernels: str | None = None,
) -> Fit:
    """Make room for a draft model that was named. Any other gets only room that is left over."""
    pool = Cache(draft_model, 1, DRAFT_SLOTS, small_window=False).size(DRAFT_CELLS)
    logits = 4 * DRAFT_SLOTS * draft_model.vocabulary
    buffers = _CPU_STEP * draft_model.activations + logits
    size = draft_model.weights + pool + buffers + _TOKENIZER_ENTRY * draft_model.vocabulary
    room_left = max(0, free - int(size / USABLE))
    alone, both = (fit(model, settings, room, gpu, kernels) for room in (free, room_left))
    same_plan = replace(both, free=free, host_budget=alone.host_budget) == alone
    if settings.named_draft_model or (same_plan and both.repack and not both.gpu_layers):
        warnings = both.warnings
        if draft_model.weights > model.weights / 2:
            warnings += ("The draft model has over half the model's size, so it will hardly help.",)
        return replace(both, free=free, draft=size, warnings=warnings)
    return alone


@dataclass(frozen=True)
class Cache:
    """The sizes of one way to keep a model's keys, values and states."""

    model: Footprint
    share: float
    """Of the size in F16."""
    slots: int
    small_window: bool
    backups: int = 0

    def size(self, pool: int, layers: list[Layer] | None = None) -> int:
        layers, sequences = layers or self.model.layers, self.slots + 1
        copies = sequences if self.model.pool_for_each_slot else 1
        window = self.model.window * sequences // copies + STEP_TOKENS
        unkept = max(0, pool - -(-window // 256) * 256) * self.small_window
        cells = sum(pool * each.token_bytes - unkept * each.window_bytes for each in layers)
        # Wherever states can be shared, one backup is kept for undoing drafts.
        states = sequences + (0 if self.small_window else max(1, self.backups))
        return int(self.share * copies * cells) + states * sum(n.state_bytes for n in layers)

    def largest_pool(self, size: float) -> int:
        return 256 * bisect_right(range(256, 2**24, 256), size, key=self.size)


def _plan(
    cache: Cache, settings: EngineSettings, free: int, gpu: Gpu | None, kernels: str | None
) -> Fit:
    model, slots = cache.model, cache.slots
    buffers = _PROCESSES + model.vocabulary * _VOCABULARY_ENTRY + _CPU_STEP * model.activations
    buffers += model.companions
    every_layer, spare = len(model.layers) + 1, USABLE * free - model.weights - buffers
    ctx, pool = _context_and_pool(cache, settings, spare)
    layers, on_gpu, device = 0, 0, "cpu"
    if gpu and settings.gpu_layers != 0:
        scratch = STEP_TOKENS * model.activations + step_outputs(slots) * 4 * model.vocabulary
        room = USABLE * gpu.free - scratch - (buffers if gpu.shares_memory else model.companions)
        # All layers with a small pool are much faster than some with a large one.
        least = min(
            cache.size(_SMALLEST_GPU_POOL), spare + (-scratch if gpu.shares_memory else room)
        )
        experts = sum(layer.experts for layer in model.layers) * settings.cpu_moe
        gpu_spare = max(room - model.weights + experts, least)
        gpu_ctx, gpu_pool = _context_and_pool(cache, settings, gpu_spare)
        layers, taken = _offload(cache, settings, gpu_pool, room)
        if layers:
            ctx, pool, buffers = gpu_ctx, gpu_pool, buffers + scratch
            on_gpu = 0 if gpu.shares_memory else taken + scratch
            device = gpu.name + f" ({layers} of {every_layer} layers)" * (layers < every_layer)
    kv_pool = cache.size(pool)
    needed = model.weights + kv_pool + buffers - on_gpu
    fits = needed <= USABLE * free
    # Ours reorder the weights in memory. A mapped file doesn't allow that, and llama.cpp
    # must be able to send the CPU's layers to a GPU for large steps.
    kernels = kernels if fits and not layers else None
    return Fit(
        free=free,
        weights=model.weights,
        kv_pool=kv_pool,
        buffers=buffers,
        host_budget=max(_SMALLEST_HOST_BUDGET, min(2 * kv_pool, int(USABLE * free) - needed)),
        ctx=ctx,
        kv_tokens=pool,
        slots=slots,
        small_window=cache.small_window,
        backups=cache.backups,
        threads=settings.threads or usable_cores(),
        device=device,
        gpu_layers=layers,
        on_gpu=on_gpu,
        # Weights that are copied anyway would otherwise be in memory twice.
        mmap=not (fits and (settings.no_mmap or kernels or (model.repacked and not layers))),
        repack=fits,
        kernels=kernels,
        warnings=tuple(_warnings(model, settings, ctx, None if fits else (needed, free))),
    )


def _context_and_pool(cache: Cache, settings: EngineSettings, spare: float) -> tuple[int, int]:
    model = cache.model
    if model.kind != "chat":  # Its pool is one step, and positions past its own don't exist.
        ctx = min(settings.ctx or _LONGEST_DEFAULT_TEXT, model.trained_ctx or _LONGEST_DEFAULT_TEXT)
        return ctx, max(ctx, STEP_TOKENS)
    ctx = settings.ctx or min(model.trained_ctx or _LONGEST_DEFAULT_CTX, _LONGEST_DEFAULT_CTX)
    affordable = max(_SMALLEST_POOL, cache.largest_pool(spare))
    pool = settings.kv_tokens or max(settings.ctx or 0, min(max(ctx, _ROOMY_POOL), affordable))
    if settings.ctx and settings.ctx > pool:
        raise RequestError(
            f"A request of {settings.ctx} tokens (--ctx) can't fit in a pool of {pool} "
            "(--kv-tokens). Raise the pool, or leave one of them out.",
            "ctx",
        )
    return min(ctx, pool), pool


def _offload(cache: Cache, settings: EngineSettings, pool: int, room: float) -> tuple[int, int]:
    """How many layers go to the GPU, and their bytes. llama.cpp starts with the output's."""
    model = cache.model
    sizes = [model.weights - sum(layer.weights for layer in model.layers)]
    for layer in model.layers[::-1]:
        sizes.append(layer.weights - layer.experts * settings.cpu_moe + cache.size(pool, [layer]))
    if settings.gpu_layers is None:
        count = sum(sum(sizes[: n + 1]) <= room for n in range(len(sizes)))
    else:
        count = len(sizes) if settings.gpu_layers < 0 else min(settings.gpu_layers, len(sizes))
    return count, sum(sizes[:count])


def _warnings(
    model: Footprint, settings: EngineSettings, ctx: int, shortage: tuple[int, int] | None
) -> list[str]:
    warnings = []
    if shortage:
        needed, free = map(readable_size, shortage)
        warnings.append(
            f"The model needs {needed}, with {readable_size(model.weights)} of weights, and only "
            f"{free} is free, of which it may take {USABLE:.0%}. It runs from the mapped file, "
            "which can be very slow. Try a smaller quantization or --kv-tokens."
        )
    if ctx > model.trained_ctx > 0:
        warnings.append(f"The model was trained on only {model.trained_ctx} tokens of context.")
    if settings.threads and settings.threads > (cores := usable_cores()):
        warnings.append(f"{settings.threads} threads on {cores} usable cores can be very slow.")
    return warnings
