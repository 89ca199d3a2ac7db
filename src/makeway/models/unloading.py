"""Decide which idle models to unload, so that another model has room."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from makeway.models.fit import USEFUL_CONTEXT, Fit
from makeway.models.footprint import Footprint

_LARGEST_HELPER = 1 / 4
"""An embedder or reranker with at most this share of a chat model's weights is its helper."""


class IdleModel(NamedTuple):
    footprint: Footprint
    in_main_memory: int
    on_gpu: int


def models_to_unload(
    model: Footprint, idle: Sequence[IdleModel], plan: Callable[[int, int], Fit]
) -> list[int]:
    """Return the indexes of as few idle models as will do, preferring those that come first.

    `plan` fits the new model, given how many more bytes are free in main memory and on the GPU.
    A chat model and its helper are used in turns, so neither unloads the other for a better plan.
    """

    def rating(unloaded: list[int]) -> tuple[int, ...]:
        in_main_memory = sum(idle[index].in_main_memory for index in unloaded)
        fit = plan(in_main_memory, sum(idle[index].on_gpu for index in unloaded))
        return fit.fits, fit.gpu_layers, -fit.cpu_expert_layers, min(fit.ctx, USEFUL_CONTEXT)

    everything = list(range(len(idle)))
    chosen = [index for index in everything if not _work_together(model, idle[index].footprint)]
    if not rating(chosen)[0]:
        if not rating(everything)[0]:
            return chosen  # The weights will be mapped, and run faster with every byte.
        chosen = everything
    best = rating(chosen)
    for index in chosen[::-1]:
        if rating(others := [each for each in chosen if each != index]) >= best:
            chosen = others
    return chosen


def _work_together(one: Footprint, other: Footprint) -> bool:
    helper, chat = sorted([one, other], key=lambda model: model.weights)
    is_small = helper.weights <= _LARGEST_HELPER * chat.weights
    return is_small and chat.kind == "chat" and helper.kind != "chat"
