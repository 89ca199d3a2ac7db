"""Choose the quantization of a model that suits this machine, by asking the planner about each.

The choice depends on the machine's size, and not on what is running just now, so that a name
means the same file every time.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace

from makeway.machine import Gpu
from makeway.models.fit import USEFUL_CONTEXT, Fit, fit
from makeway.models.footprint import Footprint
from makeway.models.gguf_files import quality
from makeway.protocol.settings import EngineSettings

_SHORT_CONTEXT = 8_192
_FOREIGN_TYPES = re.compile("IQ[123]_|TQ|NVFP4")
_SHARE_OF_OTHER_PROGRAMS, _MOST_FOR_OTHER_PROGRAMS = 0.3, 8 * 10**9
_SHARE_OF_THE_DESKTOP, _MOST_FOR_THE_DESKTOP = 0.08, 10**9
_WITHOUT_A_HEADER = Footprint("chat", 0, 1, [], 0, 0, False, companions=1_300 * 10**6)
"""A model whose header can't be read is given this much room for its context and buffers."""


def best_quant(
    sizes: Mapping[str, int], model: Footprint | None, memory: int, gpu: Gpu | None
) -> str:
    """Choose among quantizations, given their files' sizes and the footprint of any one of them."""
    model = model or _WITHOUT_A_HEADER
    free = _usually_free(memory)
    if gpu:
        gpu = replace(gpu, free=_usually_free_on(gpu))
    sizes = _worth_having(sizes, on_cpu=not gpu)
    plans = {
        quant: fit(model.with_weights(size), EngineSettings(), free, gpu)
        for quant, size in sizes.items()
    }

    def has_context(plan: Fit, tokens: int) -> bool:
        has_shorter_texts = model.kind != "chat" or plan.ctx == model.trained_ctx
        return plan.fits and (plan.ctx >= tokens or has_shorter_texts)

    def runs_whole(plan: Fit, tokens: int) -> bool:
        is_on_gpu = plan.gpu_layers > len(model.layers) and not plan.cpu_expert_layers
        return has_context(plan, tokens) and (is_on_gpu or not gpu)

    usual, coarsest = quality("Q4_K_M"), quality("IQ3_XXS")
    # Each wish is given up only if no file meets it.
    wishes: list[Callable[[tuple[float, int], Fit], bool]] = [
        lambda grade, plan: grade >= usual and runs_whole(plan, USEFUL_CONTEXT),
        lambda grade, plan: grade >= coarsest and runs_whole(plan, _SHORT_CONTEXT),
        # With a part on the CPU, every further byte costs speed.
        lambda grade, plan: grade <= usual and has_context(plan, _SHORT_CONTEXT),
    ]
    for wish in wishes:
        if fitting := [quant for quant, plan in plans.items() if wish(quality(quant), plan)]:
            return max(fitting, key=lambda quant: (quality(quant), sizes[quant]))
    return min(sizes, key=sizes.__getitem__)


def _worth_having(sizes: Mapping[str, int], *, on_cpu: bool) -> Mapping[str, int]:
    """Leave out each file that a smaller one beats, and on a CPU the types our kernels lack."""
    covered = {quant: size for quant, size in sizes.items() if not _FOREIGN_TYPES.search(quant)}
    offered = covered if on_cpu and covered else sizes
    return {
        quant: size
        for quant, size in offered.items()
        if not any(quality(other) > quality(quant) and offered[other] < size for other in offered)
    }


def _usually_free(memory: int) -> int:
    return memory - min(int(_SHARE_OF_OTHER_PROGRAMS * memory), _MOST_FOR_OTHER_PROGRAMS)


def _usually_free_on(gpu: Gpu) -> int:
    desktop = min(int(_SHARE_OF_THE_DESKTOP * gpu.total), _MOST_FOR_THE_DESKTOP)
    return gpu.total - (0 if gpu.shares_memory else desktop)
