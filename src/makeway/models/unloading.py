"""Decide which idle models to unload, so that another model has room."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from makeway.models.fit import USEFUL_CONTEXT, Fit
from makeway.models.footprint import Footprint

_LARGEST_HELPER = 1 / 2
"""An embedder or reranker with at most this share of a chat model's weights is its helper."""
_KEPT_SHARE, _KEPT_CONTEXT = 3 / 4, 8_192
"""Beside its helper, a model must keep this share of its context, or this many tokens."""


class IdleModel(NamedTuple):
    footprint: Footprint
    in_main_memory: int
    on_gpu: int


def models_to_unload(
    model: Footprint, idle: Sequence[IdleModel], plan: Callable[[int, int], Fit]
) -> list[int]:
    """Return the indexes of as few idle models as will do, preferring those that come first.

    `plan` fits the new model, given how many more bytes are free in main memory and on the GPU.
    A chat model and its helper are used alternately, so they unload each other only if memory is
    too short for both, or if much of the context would be lost.
    """

    def without(unloaded: list[int]) -> Fit:
        in_main_memory = sum(idle[index].in_main_memory for index in unloaded)
        return plan(in_main_memory, sum(idle[index].on_gpu for index in unloaded))

    def rating(unloaded: list[int]) -> tuple[int, ...]:
        fit = without(unloaded)
        return fit.fits, fit.gpu_layers, -fit.cpu_expert_layers, min(fit.ctx, USEFUL_CONTEXT)

    everything = list(range(len(idle)))
    chosen = [index for index in everything if not _work_together(model, idle[index].footprint)]
    beside_helpers, alone = without(chosen), without(everything)
    if not alone.fits:
        return chosen  # The weights will be mapped, and every freed byte makes them faster.
    if not beside_helpers.fits or beside_helpers.ctx < min(_KEPT_SHARE * alone.ctx, _KEPT_CONTEXT):
        chosen = everything
    best = rating(chosen)
    for index in chosen[::-1]:
        others = [other for other in chosen if other != index]
        if rating(others) >= best:
            chosen = others
    return chosen


def _work_together(one: Footprint, other: Footprint) -> bool:
    helper, chat = sorted([one, other], key=lambda model: model.weights)
    is_small = helper.weights <= _LARGEST_HELPER * chat.weights
    return is_small and chat.kind == "chat" and helper.kind != "chat"
