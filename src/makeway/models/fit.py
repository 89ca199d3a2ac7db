"""Choose the sizes that the user left open, so that a model fits the machine."""

from dataclasses import dataclass, replace
from math import inf

from makeway.errors import RequestError
from makeway.machine import Gpu, readable_size, usable_cores
from makeway.models.cache import Cache
from makeway.models.footprint import Footprint
from makeway.models.offload import Offload, offload, room_for_every_layer, usable_memory
from makeway.protocol.settings import (
    DRAFT_CELLS,
    DRAFT_SLOTS,
    STEP_TOKENS,
    EngineSettings,
    step_outputs,
)

LLAMA_CPP = "llama.cpp"
"""Users see this as the name of the kernels wherever makeway's kernels are not in use."""
USABLE = 0.85
"""The part of the free memory that a model may take."""
USEFUL_CONTEXT = 16_384
"""Plans try to keep this much context, since an agent's first prompt has about 12,000 tokens."""

_LONGEST_DEFAULT_CTX, _LONGEST_DEFAULT_TEXT = 32_768, 2_048
_ROOMY_POOL, _SMALLEST_POOL = 16_384, 2_048
_KV_SHARES = {"f16": 1, "q8_0": 17 / 32, "q4_0": 9 / 32}
_FEWEST_SLOTS, _MOST_SLOTS = 3, 254
"""llama.cpp has 256 sequence ids, and the runner keeps two for itself."""
_PROCESSES = 190 * 10**6
"""Python and its libraries take this many bytes, in the server and the worker together."""
_VOCABULARY_ENTRY = 700
"""Each token takes this many bytes in the tokenizer, the grammar's trie and a step's logits."""
_TOKENIZER_ENTRY = 250
"""A draft model needs no grammar, so each token of its vocabulary takes only these bytes."""
_CPU_STEP = 192
_SMALLEST_HOST_BUDGET = 64 * 2**20


@dataclass(frozen=True)
class Fit:
    """The plan for running a model on this machine.

    Sizes are in bytes, and cover both the CPU and the GPU unless a field says otherwise.
    """

    free: int
    weights: int
    kv_pool: int
    buffers: int
    host_budget: int
    """The host memory for parked requests and for chats that a job pushed out of the KV pool.

    It is taken only when needed.
    """
    ctx: int
    kv_tokens: int
    slots: int
    small_window: bool
    """Whether layers with a sliding window keep only that window for each slot."""
    backups: int
    """The number of recurrent states that can be copied, so that a step can be aborted."""
    threads: int
    device: str
    in_main_memory: int
    mapped: int
    """The weights that are used from the mapped file, which the system counts as free memory."""
    mmap: bool
    repack: bool
    kernels: str | None
    """The instruction set of makeway's kernels, or `None` if llama.cpp's kernels are to run."""
    warnings: tuple[str, ...]
    gpu_layers: int = 0
    cpu_expert_layers: int = 0
    """The number of layers whose experts stay on the CPU, although a GPU is in use."""
    on_gpu: int = 0
    """The bytes that the GPU holds. Where memory is shared, `in_main_memory` includes them."""
    free_on_gpu: int = 0
    draft: int = 0
    """The bytes of the draft model's weights, KV pool and buffers."""

    @property
    def fits(self) -> bool:
        """Say whether main memory holds all that it must. Only then may weights be repacked."""
        return self.repack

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
    """Return the best plan for a model, given `free` bytes of main memory."""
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
    plans = [plan for plan in plans if not plan.backups or (plan.kernels and not plan.gpu_layers)]
    # Of equally good plans the first wins, because a small window means fewer slots and no sharing
    # of prefixes.
    return max(
        plans, key=lambda plan: (plan.fits, plan.gpu_layers, -plan.cpu_expert_layers, plan.ctx)
    )


def fit_with_draft_model(
    model: Footprint,
    draft_model: Footprint,
    settings: EngineSettings,
    free: int,
    gpu: Gpu | None = None,
    kernels: str | None = None,
) -> Fit:
    """Return the best plan for a model and its draft model.

    A draft model that the user named always gets room. Any other draft model is used only if it
    leaves the chat model's plan unchanged.
    """
    pool = Cache(draft_model, 1, DRAFT_SLOTS, small_window=False).size(DRAFT_CELLS)
    logits = 4 * DRAFT_SLOTS * draft_model.vocabulary
    buffers = _CPU_STEP * draft_model.activations + logits
    size = draft_model.weights + pool + buffers + _TOKENIZER_ENTRY * draft_model.vocabulary
    room_left = max(0, free - int(size / USABLE))
    alone, both = (fit(model, settings, room, gpu, kernels) for room in (free, room_left))
    same_plan = replace(both, free=free, host_budget=alone.host_budget) == alone
    if settings.named_draft_model or (same_plan and both.fits and not both.gpu_layers):
        warnings = both.warnings
        if draft_model.weights > model.weights / 2:
            warnings += ("The draft model has over half the model's size, so it will hardly help.",)
        needed = both.in_main_memory + size
        return replace(both, free=free, draft=size, in_main_memory=needed, warnings=warnings)
    return alone


def _plan(
    cache: Cache, settings: EngineSettings, free: int, gpu: Gpu | None, kernels: str | None
) -> Fit:
    if gpu and settings.gpu_layers != 0:
        plan = _plan_with_gpu(cache, settings, free, gpu, kernels)
        # What an integrated GPU holds can't be paged out, so it can't run a model that is too big.
        may_overflow = gpu.displaces_programs or not gpu.shares_memory or settings.gpu_layers
        if plan.gpu_layers and (plan.fits or may_overflow):
            return plan
    return _plan_on_cpu(cache, settings, free, kernels)


def _plan_on_cpu(cache: Cache, settings: EngineSettings, free: int, kernels: str | None) -> Fit:
    model, buffers = cache.model, _buffers(cache.model)
    ctx, pool = _context_and_pool(cache, settings, USABLE * free - model.weights - buffers)
    kv_pool = cache.size(pool)
    needed = model.weights + kv_pool + buffers
    fits = needed <= USABLE * free
    # Our kernels reorder the weights in memory, which a mapped file doesn't allow. Weights that
    # llama.cpp repacks are read too, because they would otherwise be in memory twice.
    is_read = fits and bool(settings.no_mmap or kernels or model.repacked)
    return Fit(
        free=free,
        weights=model.weights,
        kv_pool=kv_pool,
        buffers=buffers,
        host_budget=_host_budget(kv_pool, free, needed),
        ctx=ctx,
        kv_tokens=pool,
        slots=cache.slots,
        small_window=cache.small_window,
        backups=cache.backups,
        threads=settings.threads or usable_cores(),
        device="cpu",
        in_main_memory=needed,
        mapped=0 if is_read else model.weights,
        mmap=not is_read,
        repack=fits,
        kernels=kernels if fits else None,
        warnings=_warnings(model, settings, ctx, None if fits else (needed, free)),
    )


def _plan_with_gpu(
    cache: Cache, settings: EngineSettings, free: int, gpu: Gpu, kernels: str | None
) -> Fit:
    model = cache.model
    scratch = _gpu_scratch(cache, settings)
    buffers = _buffers(model) + scratch
    room = usable_memory(gpu) - scratch - model.companions
    limit = max(USABLE * free, usable_memory(gpu) if gpu.displaces_programs else 0)
    without_pool = model.weights + buffers
    spare_on_gpu = room - room_for_every_layer(model, settings, gpu)
    if gpu.shares_memory:
        spare = min(cache.size(USEFUL_CONTEXT), limit - without_pool)
        # Other programs are displaced only for a pool of up to the useful context.
        spare = max(spare, USABLE * free - without_pool)
        # No layer is moved off the GPU to make the pool larger.
        if spare_on_gpu >= cache.size(_SMALLEST_POOL):
            spare = min(spare, spare_on_gpu)
        else:
            spare = min(spare, cache.size(USEFUL_CONTEXT))
    else:
        spare_on_both = limit + usable_memory(gpu) - without_pool
        least_pool = min(settings.ctx or USEFUL_CONTEXT, USEFUL_CONTEXT)
        spare = max(spare_on_gpu, min(cache.size(least_pool), spare_on_both))
    ctx, pool = _context_and_pool(cache, settings, spare)
    kv_pool = cache.size(pool)
    total = without_pool + kv_pool
    moved = offload(cache, settings, gpu, pool, room)
    on_gpu = moved.size + scratch + model.companions
    needed = total if gpu.shares_memory else total - on_gpu
    weights_in_main_memory = model.weights if gpu.shares_memory else model.weights - moved.weights
    fits = needed <= limit
    has_every_layer = moved.layers > len(model.layers)
    # llama.cpp sends the CPU's dense layers to the GPU for large steps, which beats our kernels.
    computes_experts = has_every_layer and moved.cpu_expert_layers and model.experts_suit_kernels
    kernels = kernels if fits and computes_experts else None
    is_read = fits and bool(settings.no_mmap or kernels)
    warnings = _warnings(model, settings, ctx, None if fits else (needed, free))
    if on_gpu > gpu.free:
        warnings += (
            f"--gpu-layers puts {readable_size(on_gpu)} on the GPU, which has only "
            f"{readable_size(gpu.free)} free. Leave it out, and makeway takes what fits.",
        )
    return replace(
        _plan_on_cpu(cache, settings, free, None),
        kv_pool=kv_pool,
        buffers=buffers,
        host_budget=_host_budget(kv_pool, free, needed),
        ctx=ctx,
        kv_tokens=pool,
        device=_device_name(gpu, moved, len(model.layers)),
        gpu_layers=moved.layers,
        cpu_expert_layers=moved.cpu_expert_layers,
        on_gpu=on_gpu,
        free_on_gpu=gpu.free,
        in_main_memory=needed,
        mapped=0 if is_read else weights_in_main_memory,
        mmap=not is_read,
        repack=fits,
        kernels=kernels,
        warnings=warnings,
    )


def _buffers(model: Footprint) -> int:
    size = _PROCESSES + model.vocabulary * _VOCABULARY_ENTRY + _CPU_STEP * model.activations
    return size + model.companions


def _gpu_scratch(cache: Cache, settings: EngineSettings) -> int:
    """Return the bytes in which a GPU computes a step. An encoder's step is its whole pool."""
    model = cache.model
    if model.kind != "chat":
        return _context_and_pool(cache, settings, 0)[1] * model.activations
    mask = 2 * STEP_TOKENS * _context_and_pool(cache, settings, inf)[1]
    return STEP_TOKENS * model.activations + mask + step_outputs(cache.slots) * 4 * model.vocabulary


def _host_budget(kv_pool: int, free: int, needed: int) -> int:
    return max(_SMALLEST_HOST_BUDGET, min(2 * kv_pool, int(USABLE * free) - needed))


def _device_name(gpu: Gpu, moved: Offload, layers: int) -> str:
    if moved.layers <= layers:
        return f"{gpu.name} ({moved.layers} of {layers + 1} layers)"
    if moved.cpu_expert_layers:
        return f"{gpu.name} (experts of {moved.cpu_expert_layers} layers on the CPU)"
    return gpu.name


def _context_and_pool(cache: Cache, settings: EngineSettings, spare: float) -> tuple[int, int]:
    """Return the tokens of the context and of the KV pool, given `spare` bytes for the pool."""
    model = cache.model
    # An encoder's pool is one step, and it has no positions past its trained context.
    if model.kind != "chat":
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


def _warnings(
    model: Footprint, settings: EngineSettings, ctx: int, shortage: tuple[int, int] | None
) -> tuple[str, ...]:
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
    return tuple(warnings)
