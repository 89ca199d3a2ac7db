"""Decide which operations are safe on a model's kind of memory.

llama.cpp carries out unsafe operations too, and then aborts or gives wrong logits. Each kind of
memory is allowed only what passes `tests/llama/test_model_memory.py`. An unknown kind is allowed
the minimum.
"""

from dataclasses import dataclass

from makeway.core.plan import Undo
from makeway.llama.model import Model

_WITH_STATES = {
    *("mamba", "mamba2", "rwkv6", "rwkv6qwen2", "rwkv7", "arwkv7", "jamba", "falcon-h1", "plamo2"),
    *("granitehybrid", "lfm2", "lfm2moe", "lfm3", "zaya1", "nemotron_h", "nemotron_h_moe"),
    *("metis16", "qwen3next", "kimi-linear", "bailingmoe3", "kimi-k3", "qwen35", "qwen35moe"),
    *("clover_moe", "minimax-01", "inkling2"),
}
_WITH_INDEXERS = {"deepseek32", "glm-dsa", "hy_v4", "mistral-large4", "dots3note", "minimax-m3"}
_UNSHARED = {"qwen4exp", "kimi-k31", "glm5-next", "deepseek4", "deepseek41"}
"""These architectures pool or compress their cells, in a way that belongs to one sequence."""
_UNBATCHED = {"plamo2"}
"""llama.cpp stores these architectures' states at a wrong offset in a step of several sequences."""


@dataclass(frozen=True)
class Operations:
    """These fields have the same meanings as in `Capabilities`."""

    cut_limit: int = 0
    can_share: bool = False
    can_save: bool = False
    can_abort: bool = False
    can_batch: bool = True
    undo: Undo = None


def operations(
    model: Model, cells: int, *, small_window: bool, has_backups: bool = False
) -> Operations:
    """Return the operations that are safe for this model.

    `has_backups` says whether there is room for a copy of each recurrent state in a step. A
    `small_window` cache can't share, because shared cells would never be freed for the next window.
    """
    if model.architecture in _UNSHARED:
        return Operations(can_save=True)
    if model.recurrent:
        is_known = model.architecture in _WITH_STATES
        can_share = is_known and not small_window
        # On llama.cpp's kernels an abort corrupts even the states of sequences outside the step.
        can_abort = can_share and has_backups and bool(model.kernels)
        can_batch = model.architecture not in _UNBATCHED
        return Operations(
            cut_limit=0,
            can_share=can_share,
            can_save=is_known,
            can_abort=can_abort,
            can_batch=can_batch,
            undo="span" if can_share else None,
        )
    has_indexer = model.metadata(f"{model.architecture}.attention.indexer.top_k") not in (None, "0")
    if has_indexer and model.architecture not in _WITH_INDEXERS:
        return Operations()
    cut_limit = model.window - 1 if model.window else cells
    return Operations(
        cut_limit=cut_limit,
        can_share=not small_window,
        can_save=True,
        can_abort=model.on_cpu,
        undo="tokens",
    )
