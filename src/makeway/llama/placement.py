"""Tell llama.cpp which device holds each of a model's weights."""

import ctypes
from typing import Any

from makeway.llama import devices, kernels
from makeway.llama.library import api

_EMBEDDINGS = r"^token_embd\.weight$"


def place(
    params: Any, instruction_set: str | None, gpu_layers: int, cpu_expert_layers: int
) -> list[object]:
    """Set up a model's parameters, and return what they point to, which must outlive the model.

    The last `gpu_layers` go to the GPUs, without the experts of the first `cpu_expert_layers`.
    Our kernels then compute those experts, and with no layer on a GPU they compute everything.
    """
    ours = kernels.device(instruction_set) if instruction_set else None
    gpus = devices.gpu_devices() if gpu_layers else []
    shares = {gpu.handle: max(1, gpu.properties.free) for gpu in gpus}
    moved = None
    if gpus and cpu_expert_layers:
        numbers = "|".join(map(str, range(cpu_expert_layers)))
        moved = rf"^blk\.({numbers})\.ffn_\w+_(ch)?exps"
    if ours:
        shares[ours] = 0 if gpus else 1
        params.load_mode = api.LLAMA_LOAD_MODE_NONE
    if ours and not gpus:
        # llama.cpp would keep the embeddings apart, and hold them twice if they are the output too.
        gpu_layers, moved = -1, _EMBEDDINGS
    listed = (ctypes.c_void_p * (len(shares) + 1))(*shares)
    split = (ctypes.c_float * api.llama_max_devices())(*shares.values())
    params.devices, params.tensor_split = ctypes.addressof(listed), split
    params.n_gpu_layers = gpu_layers
    if not moved:
        return [listed, split]
    pattern = ctypes.create_string_buffer(moved.encode())
    memory = devices.buffer_type_of(ours or devices.cpu_device())
    overrides = (ctypes.c_void_p * 4)(ctypes.addressof(pattern), memory)
    params.tensor_buft_overrides = ctypes.addressof(overrides)
    return [listed, split, pattern, overrides]
